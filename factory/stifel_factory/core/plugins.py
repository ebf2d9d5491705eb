"""A user's own code. It comes in only where the user names it, and never from a stored file."""

import dis
import hashlib
import importlib
import inspect
import sys
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from stifel_factory.core.errors import UsageError
from stifel_factory.core.sources import is_users_file, module_digests

USER_MODULES: set[str] = set()
"""The modules that the user asked to import, both as typed and by module name."""


def import_user_module(name: str) -> ModuleType:
    """Import a module that the user named, from the environment or the current folder."""
    path = Path(name)
    if path.suffix == ".py" and not path.is_file():
        raise UsageError(f"Cannot import {name}: there is no such file.")
    folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))
    USER_MODULES.update((name, module))
    importlib.invalidate_caches()  # the file may be newer than Python's listing of its folder
    try:
        imported = importlib.import_module(module)
    except Exception as error:
        raise UsageError(f"Cannot import {name}: {type(error).__name__}: {error}") from error
    if path.suffix == ".py" and Path(getattr(imported, "__file__", "")).resolve() != path.resolve():
        raise UsageError(
            f"Cannot import {name}: another module is named {module}. Rename the file."
        )
    return imported


def is_own(thing: object) -> bool:
    """Whether a class or a function comes with this package."""
    return getattr(thing, "__module__", "").startswith("stifel_factory.")


def user_module_of(thing: object) -> str | None:
    """The name of the module behind a class, a function or a module, if the code is a user's."""
    if isinstance(thing, ModuleType):
        name = thing.__name__
    elif isinstance(thing, type | FunctionType) or hasattr(type(thing), "cache_info"):
        name = thing.__module__
    else:
        return None
    path = getattr(sys.modules.get(name), "__file__", None)
    bases = thing.__mro__ if isinstance(thing, type) else ()
    is_plugin = name in USER_MODULES or any(map(is_own, bases))  # it may be installed
    return name if is_users_file(path) or (is_plugin and not is_own(thing)) else None


def code_digest(*things: object) -> str:
    """A digest of the user's code behind classes, functions or instances, as it was loaded.

    It covers the modules that define them and the user's modules that those import, apart from
    comments, docstrings and layout. Of a script or a notebook it covers only what the things use.
    It is empty if they are all built in.
    """
    modules: set[str] = set()
    seen: set[int] = set()
    parts = [part for thing in things for part in _walk(thing, modules, seen, given=True)]
    parts += sorted(module_digests(modules).values())
    return hashlib.sha256(repr(parts).encode()).hexdigest() if parts else ""


def _walk(thing: Any, modules: set[str], seen: set[int], given: bool = False) -> Iterator[object]:
    """Add the modules that `thing` comes from, and yield the values and bytecode outside them."""
    if isinstance(thing, str | bytes | int | float | range):
        yield hex(thing) if isinstance(thing, int) else thing  # repr refuses long numbers
        return
    if id(thing) in seen or thing is None:
        return
    inner: list[object] = []
    if isinstance(thing, list | dict | type | FunctionType):  # those that may contain themselves
        seen.add(id(thing))
    if isinstance(thing, tuple | list):
        inner = list(thing)
    elif isinstance(thing, set | frozenset):
        inner = sorted(thing, key=repr)
    elif isinstance(thing, dict):
        inner = [*thing, *thing.values()]
    elif isinstance(thing, CodeType):
        inner = [thing.co_code, thing.co_names, thing.co_consts]
    elif isinstance(thing, partial):
        yield from _walk(thing.func, modules, seen, given)
        inner = [thing.args, thing.keywords]
    elif isinstance(thing, type | FunctionType | ModuleType):
        module = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
        if module == "__main__" or not getattr(sys.modules.get(module), "__spec__", None):
            inner = _members(thing)
        elif user_module_of(thing) or (given and not is_own(thing)):
            modules.add(module)
        if isinstance(thing, FunctionType):
            inner.append(getattr(thing, "__wrapped__", None))
    else:
        yield from _walk(_code_behind(thing), modules, seen, given)
    for member in inner:
        yield from _walk(member, modules, seen)


def _code_behind(thing: object) -> object:
    """The function inside a wrapper, or else the object's class."""
    if isinstance(thing, MethodType | classmethod | staticmethod):
        return thing.__func__
    if isinstance(thing, property | cached_property):
        return thing.fget if isinstance(thing, property) else thing.func
    return inspect.getattr_static(thing, "__wrapped__", type(thing))


def _members(thing: object) -> list[object]:
    """What a class or a function of a script or a notebook consists of."""
    if isinstance(thing, type):
        # Python and libraries add attributes with two underscores, and ABCMeta adds its cache.
        own = {
            name: value
            for name, value in vars(thing).items()
            if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        fields = vars(thing).get("__pydantic_fields__", {})
        return [thing.__bases__, *own, *own.values(), *(f.default for f in fields.values())]
    if isinstance(thing, FunctionType):
        used = [thing.__globals__.get(name) for name in _global_names(thing.__code__)]
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *used, *cells]
    return []


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _global_names(instruction.argval)

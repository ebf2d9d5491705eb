"""The source text of a user's modules as Python loaded it, which a later edit does not change."""

import ast
import hashlib
import inspect
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import invalidate_caches
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[1]) + os.sep)


def is_users_file(path: str | None) -> bool:
    """Whether this is Python source outside the standard library and the installed packages."""
    if not path or not path.endswith(".py") or path.startswith(_LIBRARY_FOLDERS):
        return False
    if "site-packages" in path or "dist-packages" in path:
        return False
    folders = (folder for folder in sys.path if folder and path.startswith(f"{folder}{os.sep}"))
    return not any(path in _installed_files(folder) for folder in folders)


@cache
def _installed_files(folder: str) -> set[str]:
    """The files that pip has put into this folder, as it does with --target."""
    records = Path(folder).glob("*.dist-info/RECORD")
    lines = (line for record in records for line in record.read_text("utf-8").splitlines())
    return {os.path.join(folder, line.partition(",")[0]) for line in lines}


def module_digests(names: Iterable[str]) -> dict[str, str]:
    """A digest of each of these modules, and of each module of the user's that they import."""
    digests: dict[str, str] = {}
    due = list(names)
    # A plugin may be installed, and its own package is then the user's code too.
    installed = tuple(f"{getattr(_find(name), 'parent', '') or name}." for name in due)
    while due:
        name = due.pop()
        spec = None if name in digests or name == "__main__" else _find(name)
        if spec is None or not (spec.origin or "").endswith(".py"):
            continue
        if is_users_file(spec.origin) or f"{name}.".startswith(installed):
            digests[name], imports = _analyse(_loaded_source(spec), spec.parent)
            due += imports
    return digests


def forget_user_modules() -> None:
    """Make the next import of each of the user's modules read its file again."""
    specs = _loaded_specs()
    # Compiled code cannot be loaded twice.
    compiled = {
        name.partition(".")[0]
        for name, spec in specs.items()
        if isinstance(spec.loader, ExtensionFileLoader)
    }
    for name, spec in specs.items():
        package, _, last = name.rpartition(".")
        if is_users_file(spec.origin) and name.partition(".")[0] not in compiled:
            sys.modules.pop(name, None)
            if package in sys.modules:  # one without an __init__.py stays, and would hand it out
                vars(sys.modules[package]).pop(last, None)
    invalidate_caches()


def _loaded_specs() -> dict[str, ModuleSpec]:
    # Anything may sit in sys.modules, and asking a lazy module for an attribute would load it.
    specs = {
        name: inspect.getattr_static(module, "__spec__", None)
        for name, module in list(sys.modules.items())
        if name != "__main__"
    }
    return {name: spec for name, spec in specs.items() if isinstance(spec, ModuleSpec)}


def _loaded_source(spec: ModuleSpec) -> bytes:
    """It is kept on the spec, because a reload makes a new one."""
    if "loaded_source" not in vars(spec):
        with suppress(OSError):
            vars(spec)["loaded_source"] = Path(spec.origin or "").read_bytes()
    return bytes(vars(spec).get("loaded_source", b""))


def _find(name: str) -> ModuleSpec | None:
    """The spec of a module, which may be one that a function imports later. Runs no code."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    package, _, last = name.rpartition(".")
    if not package:
        return find_spec(name)
    folders = getattr(_find(package), "submodule_search_locations", None)
    spec = PathFinder.find_spec(last, list(folders)) if folders else None
    if spec:
        spec.name = name
    return spec


@cache
def _analyse(source: bytes, package: str | None) -> tuple[str, list[str]]:
    """A module's digest, and the names that it may import."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return hashlib.sha256(source).hexdigest(), []
    imports: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                imports += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    imports += [name.rpartition(".")[0] for name in imports if "." in name]
    return hashlib.sha256("\0".join(_syntax(tree)).encode()).hexdigest(), imports


def _syntax(tree: ast.AST) -> Iterator[str]:
    """The tree without docstrings. Unlike `ast.dump`, it is the same in each Python version."""
    due: list[object] = [tree]
    while due:
        node = due.pop()
        if isinstance(node, list):
            kept = [part for part in node if not _is_docstring(part)]
            due += kept
            yield f"[{len(kept)}]"
        elif isinstance(node, ast.AST):
            fields = {name: v for name, v in ast.iter_fields(node) if v is not None and v != []}
            due += fields.values()
            yield f"{type(node).__name__}({','.join(fields)})"
        else:
            yield hex(node) if isinstance(node, int) else ascii(node)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


class _SourceRecorder:
    """Asks Python's own finder, and notes the source of a user's module as it is imported."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and is_users_file(spec.origin):
            _loaded_source(spec)
            # Python trusts cached bytecode after an edit that keeps the size and the second.
            with suppress(OSError):
                if spec.cached and os.path.getmtime(spec.cached) <= os.path.getmtime(spec.origin):
                    os.remove(spec.cached)
        return spec


def record_sources() -> None:
    """From now on, note each source as it is imported. Those imported so far are read now."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _SourceRecorder)
    for spec in _loaded_specs().values():
        if is_users_file(spec.origin):
            _loaded_source(spec)

"""Commands whose flags are made from the fields of an options class, which declares each once."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_origin

import click

from stifel_factory.cli import common
from stifel_factory.core.errors import UsageError, shorten

if TYPE_CHECKING:
    from stifel_factory.core.options import Options


class CommandWithOptions(click.Command):
    """The class is loaded only for this command, which keeps `factory --help` quick."""

    def __init__(self, *args: Any, options: "Callable[[], type[Options]]", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._load_options = options

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        own = super().get_params(ctx)
        arguments = [param for param in own if isinstance(param, click.Argument)]
        return [*arguments, *self._flags, *(param for param in own if param not in arguments)]

    @cached_property
    def _flags(self) -> list[click.Option]:
        return list(_flags_of(self._load_options()))


def _flags_of(kind: "type[Options]") -> Iterator[click.Option]:
    """A flag that is not given has the value None, so that the field's default applies."""
    from stifel_factory.core.options import Flag

    # A class's own fields come before those of its bases.
    owners = [base for base in kind.mro() if hasattr(base, "model_fields")]
    owners = owners[:1] + owners[:0:-1]
    for name in dict.fromkeys(
        n for owner in owners for n in vars(owner).get("__annotations__", ())
    ):
        if not (field := kind.model_fields.get(name)):
            continue
        flag = next((mark for mark in field.metadata if isinstance(mark, Flag)), Flag(""))
        switch, how = flag.name or f"--{name.replace('_', '-')}", dict[str, Any](default=None)
        if field.annotation is bool:
            how["is_flag"] = True
        elif field.annotation == bool | None:
            switch += f"/--no-{switch[2:]}"
        elif flag.takes_json:
            how = {"multiple": True, "callback": _parse_json_pairs}
        elif get_origin(field.annotation) is dict:
            how = {"multiple": True, "callback": lambda *given: common.parse_pairs(*given) or None}
        elif get_origin(field.annotation) is tuple:
            how = {"multiple": True, "callback": lambda context, option, values: values or None}
        elif flag.escapes:
            how["callback"] = lambda context, option, text: text and text.replace("\\n", "\n")
        text = " ".join((field.description or "").split())
        yield click.Option([switch, name], metavar=flag.metavar or None, help=text, **how)


def _parse_json_pairs(
    context: click.Context, option: click.Parameter, pairs: Sequence[str]
) -> dict[str, Any] | None:
    """A bare word needs no quotes, which a shell would take off anyway."""
    values = {}
    for name, text in common.parse_pairs(context, option, pairs).items():
        try:
            values[name] = json.loads(text)
        except (ValueError, RecursionError):
            if not re.fullmatch(r"(?!(?:True|False|None)$)[A-Za-z][\w-]*", text):
                raise UsageError(
                    f"In {option.opts[0]} {name}, {shorten(text)!r} is not JSON."
                ) from None
            values[name] = text
    return values or None

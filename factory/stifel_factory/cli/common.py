"""Options and output that the commands share."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import click

from stifel_factory.core.errors import UsageError
from stifel_factory.core.escaping import printable

Command = TypeVar("Command", bound=Callable[..., Any])


def _load_plugins(context: click.Context, option: click.Parameter, modules: Sequence[str]) -> None:
    for module in modules:
        from stifel_factory.core.plugins import import_user_module

        import_user_module(module)


def parse_pairs(
    context: click.Context, option: click.Parameter, pairs: Sequence[str]
) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise UsageError(f"{option.opts[0]} takes KEY=VALUE, not {pair!r}.")
        if values.setdefault(name, value) != value:
            hint = "; join a list with commas" if "--set" in option.opts else ""
            raise UsageError(f"{option.opts[0]} gives {name} twice{hint}.")
    return values


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
plugin_option = click.option(
    "--plugin",
    metavar="MODULE",
    multiple=True,
    expose_value=False,
    callback=_load_plugins,
    help="Import your own module, with a generator, an attack or a network.",
)
device_option = click.option(
    "--device", metavar="NAME", help="cuda, cuda:1, mps or cpu. Default: the first that works."
)
pubkey_option = click.option(
    "--pubkey", metavar="FILE", help="Require that the dataset is signed with this key."
)
key_option = click.option("--key", metavar="FILE", help="Sign the dataset with this private key.")


def set_option(help: str) -> Callable[[Command], Command]:
    return click.option(
        "--set", "values", metavar="KEY=VALUE", multiple=True, callback=parse_pairs, help=help
    )


def tls_options(command: Command) -> Command:
    command = click.option(
        "--insecure", is_flag=True, help="Allow a scheduler on another host without TLS."
    )(command)
    for flag, meaning in (
        ("--tls-key", "the private key"),
        ("--tls-cert", "the certificate"),
        ("--tls-ca-file", "the certificate to trust"),
    ):
        command = click.option(flag, metavar="FILE", help=f"For tls://: {meaning}.")(command)
    return command


def placement_options(
    help: str = "Local processes; 1 runs without Dask. Default: one a core, or 1 for a small job.",
) -> Callable[[Command], Command]:
    workers = click.option("--workers", type=int, metavar="N", help=help)
    scheduler = click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="A running Dask scheduler. Its workers must see the dataset, at this path or on S3.",
    )
    return lambda command: workers(scheduler(tls_options(command)))


def report(as_json: bool, result: Mapping[str, Any], lines: Iterable[str]) -> None:
    click.echo(json.dumps(result, default=str) if as_json else printable("\n".join(lines)))


def note(text: str) -> None:
    """On standard error. All that a command prints goes through here or through `report`."""
    click.echo(printable(text), err=True)


def one_line(value: object) -> str:
    return printable(str(value)).replace("\n", "\\n")


def table(rows: Sequence[Sequence[object]], numeric: bool = False) -> list[str]:
    """Aligned columns; with `numeric`, all but the first are set to the right."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if numeric and position else cell.ljust(width)
            for position, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

import click

from stifel_factory.cli import common
from stifel_factory.core.errors import shorten


@click.command("inspect")
@click.argument("path", metavar="DIR")
@common.plugin_option
@common.json_option
def command(path: str, as_json: bool) -> None:
    """Show a dataset's recipe, range, size, digest and first rows."""
    from stifel_factory.core.progress import format_bytes
    from stifel_factory.core.recipe import Recipe
    from stifel_factory.jobs.summary import summarise

    facts = summarise(path)
    size = format_bytes(facts["bytes"]) if facts["storage"] == "stored" else "virtual"
    shards = common.count(facts["shards"], "shard")
    lines = common.table(
        [
            ("recipe", Recipe(**facts["recipe"])),
            ("range", f"{shorten(facts['start'])}:{shorten(facts['stop'])}"),
            ("size", f"{common.count(facts['rows'], 'row')} in {shards}, {size}"),
            ("digest", facts["digest"]),
            ("signed by", facts["public_key"] or "nobody"),
        ]
    )
    first_rows = facts["first_rows"]
    cells = [[shorten(value, 40) for value in row.values()] for row in first_rows]
    lines += ["", *common.table([list(first_rows[0]), *cells])]
    common.report(as_json, facts, lines)

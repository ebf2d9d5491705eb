import textwrap
from typing import Any

import click

from stifel_factory.cli import common
from stifel_factory.core.errors import shorten


@click.command("inspect")
@click.argument("path", metavar="DIR")
@click.option("--all", "every_shard", is_flag=True, help="Count in every shard, not in up to 12.")
@common.plugin_option
@common.json_option
def command(path: str, every_shard: bool, as_json: bool) -> None:
    """Show a dataset's recipe, range, size, digest, class counts and first rows."""
    from stifel_factory.core.progress import format_bytes
    from stifel_factory.core.recipe import Recipe
    from stifel_factory.jobs.inspection import summarise

    metadata = summarise(path, every_shard)
    size = format_bytes(metadata["bytes"]) if metadata["storage"] == "stored" else "virtual"
    shards = common.count(metadata["shards"], "shard")
    lines = common.table(
        [
            ("recipe", Recipe(**metadata["recipe"])),
            ("range", f"{shorten(metadata['start'])}:{shorten(metadata['stop'])}"),
            ("size", f"{common.count(metadata['rows'], 'row')} in {shards}, {size}"),
            ("digest", metadata["digest"]),
            ("signed by", metadata["public_key"] or "nobody"),
        ]
    )
    lines += _class_lines(metadata)
    first_rows = metadata["first_rows"]
    cells = [[shorten(value, 40) for value in row.values()] for row in first_rows]
    lines += ["", *common.table([list(first_rows[0]), *cells])]
    common.report(as_json, metadata, lines)


def _class_lines(metadata: dict[str, Any]) -> list[str]:
    lines = []
    if 0 < metadata["counted_rows"] < metadata["rows"]:
        lines += ["", f"In a sample of {metadata['counted_rows']:,} rows (--all counts every row):"]
    for column, counts in metadata["counts"].items():
        listed = "  ".join(f"{common.one_line(value)}\0{n:,}" for value, n in counts.items())
        wrapped = textwrap.fill(f"{column}:  {listed}", 100, subsequent_indent="  ")
        lines += ["", wrapped.replace("\0", " ")]  # a value and its count stay on one line
    if seen := metadata["seen_in_training"]:
        shares = ", ".join(f"{share:.2%} of {split}" for split, share in seen.items())
        lines += ["", f"seen in training: {shares}"]
    if twins := metadata["twins_in_training"]:
        shares = ", ".join(f"{share:.2%} of {split}" for split, share in twins.items())
        lines.append(f"unseen, but a twin (b+a for a+b) is in training: {shares}")
    return lines

"""What one would write without the factory: python benchmarks/peers.py PEER START ROWS FOLDER."""

import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

SHARD_ROWS = 100_000


def shards(start: int, rows: int, folder: Path) -> Iterator[tuple[int, Path]]:
    folder.mkdir(parents=True)
    for ordinal in range(rows // SHARD_ROWS):
        yield start + ordinal * SHARD_ROWS, folder / f"{ordinal:08}.parquet"


def polars(start: int, rows: int, folder: Path) -> None:
    os.environ["POLARS_MAX_THREADS"] = "2"
    import polars as pl

    for first, path in shards(start, rows, folder):
        n = pl.int_range(first, first + SHARD_ROWS, dtype=pl.Int64).cast(pl.Int128)
        b = 2 * n * (n + 1)
        columns = {"a": 2 * n + 1, "b": b, "c": b + 1}
        pl.select(**{name: x.cast(pl.String) for name, x in columns.items()}).write_parquet(path)


def duckdb(start: int, rows: int, folder: Path) -> None:
    import duckdb

    database = duckdb.connect(config={"threads": 2})
    for first, path in shards(start, rows, folder):
        database.execute(
            "COPY (SELECT (2*n + 1)::VARCHAR AS a, (2*n*(n + 1))::VARCHAR AS b,"
            " (2*n*(n + 1) + 1)::VARCHAR AS c"
            f" FROM (SELECT range::HUGEINT AS n FROM range({first}, {first + SHARD_ROWS})))"
            f" TO '{path}' (FORMAT parquet, COMPRESSION zstd)"
        )


def loop(start: int, rows: int, folder: Path) -> None:
    """The study's method: Python integers, strings, and a SHA-256 of each shard's content."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    for first, path in shards(start, rows, folder):
        columns: dict[str, list[str]] = {"a": [], "b": [], "c": []}
        digest = hashlib.sha256()
        for n in range(first, first + SHARD_ROWS):
            even_leg = 2 * n * (n + 1)
            a, b, c = str(2 * n + 1), str(even_leg), str(even_leg + 1)
            columns["a"].append(a)
            columns["b"].append(b)
            columns["c"].append(c)
            digest.update(f"{a},{b},{c}\n".encode())
        pq.write_table(pa.table(columns, metadata={"sha256": digest.hexdigest()}), path)


if __name__ == "__main__":
    peer, start, rows, folder = sys.argv[1:]
    {"polars": polars, "duckdb": duckdb, "loop": loop}[peer](int(start), int(rows), Path(folder))

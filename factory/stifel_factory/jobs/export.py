"""`export` writes a dataset to a file or a folder, one checked shard at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from stifel_factory.core.errors import UsageError
from stifel_factory.core.files import PathLike, local_path
from stifel_factory.core.progress import Progress
from stifel_factory.dataset import Dataset
from stifel_factory.jobs.output import is_standard_output, is_stream, open_output
from stifel_factory.jobs.split_folder import split_folder_writer
from stifel_factory.jobs.table_file import TABLE_FORMATS, Write, choose_format, table_writer
from stifel_factory.tasks.base.task import Task

FORMATS = ("txt", *TABLE_FORMATS)


def export(
    path: PathLike, file: PathLike, *, split: str | None = None, format: str | None = None
) -> int:
    """Write a dataset to `file`, or to standard output for "-", and return the number of rows.

    With format="parquet", a name that does not end in .parquet is a folder with files for each
    split. A .txt file has no column for the split, so where there are several, `split` must name
    one or be "all".
    """
    format = choose_format(file, format or ("txt" if is_standard_output(file) else None), FORMATS)
    dataset, rows = Dataset(path), 0
    chosen = None if split == "all" else split
    tables = dataset.tables(chosen)
    if format == "parquet" and _is_for_a_folder(file):
        writer = split_folder_writer(file, dataset.manifest, chosen)
    elif format in TABLE_FORMATS:
        writer = table_writer(file, format)
    else:
        writer = _line_writer(file, dataset.task)
        tables = tables if split else _refuse_mixed_splits(tables, dataset)
    with writer as write, Progress("export", dataset.shard_count, "shards") as progress:
        for table in tables:
            write(table)
            rows += table.num_rows
            progress.advance(1)
    return rows


def _is_for_a_folder(file: PathLike) -> bool:
    path = local_path(file)
    return path.is_dir() or not (path.suffix.lower() == ".parquet" or is_stream(file))


def _refuse_mixed_splits(tables: Iterator[pa.Table], dataset: Dataset) -> Iterator[pa.Table]:
    splits: set[str] = set()
    for table in tables:
        if "split" in table.column_names:
            splits.update(pc.unique(table["split"]).to_pylist())
        if len(splits) > 1:
            raise UsageError(
                f"{dataset.folder} has several splits, and this format cannot tell them apart. "
                "Name one, as in --split train, or give --split all."
            )
        yield table


@contextmanager
def _line_writer(file: PathLike, task: Task) -> Iterator[Write]:
    def write(table: pa.Table) -> None:
        out.write(_lines(pl.DataFrame(table), task).encode())

    with open_output(file) as out:
        yield write


def _lines(frame: pl.DataFrame, task: Task) -> str:
    columns, between = task.as_text(frame.columns)
    line = pl.concat_str(columns, separator=between)
    if frame.select(line.str.contains("[\r\n]").any()).item():
        raise UsageError("A row holds a line break, so it is not one line. Export to .jsonl.")
    return str(frame.select((line + "\n").str.join()).item())

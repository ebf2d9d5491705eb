"""The whole file is read and checked first; then the ordinary build stores its rows."""

import csv
import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa

from stifel_factory.core.errors import DataError, UsageError, shorten, unknown
from stifel_factory.core.files import PathLike, explain_os_errors, local_path
from stifel_factory.core.ranges import SHARD_ROWS, RowRange
from stifel_factory.jobs.build import BuildResult, build_into
from stifel_factory.jobs.importing.columns import Columns, Kind
from stifel_factory.jobs.importing.records import read_examples
from stifel_factory.jobs.importing.source import BadLineError, Cells, Source
from stifel_factory.jobs.runner import Placement
from stifel_factory.shards.digest import content_digest
from stifel_factory.shards.folder import Folder
from stifel_factory.tasks.base.importer import Importer
from stifel_factory.tasks.base.task import tasks
from stifel_factory.tasks.imported import IMPORTED

_MISTAKES_SHOWN = 10


@dataclass(frozen=True)
class ImportResult(BuildResult):
    task: str
    wrong: int
    """Answers or labels that the file had wrong."""
    wrong_examples: list[dict[str, object]]
    skipped: int = 0
    """Lines that were taken for titles or comments."""


@dataclass
class _Mistakes:
    drop: bool
    examined: int = 0
    count: int = 0
    examples: list[dict[str, object]] = field(default_factory=list)


def import_file(
    file: PathLike,
    out: PathLike,
    *,
    task: str | None = None,
    columns: Mapping[str, str] | None = None,
    split: str | None = None,
    drop_wrong: bool = False,
    reversed_answers: bool = False,
    key: PathLike | None = None,
) -> ImportResult:
    """Make a dataset of a user's triples or corpus. Wrong answers are corrected or dropped.

    `columns` gives the file's names for the task's columns, as in {"prompt": "question"}.
    """
    path, folder, mistakes = local_path(file), Folder(out), _Mistakes(drop_wrong)
    if not path.is_file():
        raise UsageError(f"There is no file {file}.")
    if isinstance(columns, str):
        raise UsageError('columns is a dictionary, such as {"prompt": "question"}.')
    naming = Columns(_kinds(task), columns or {})
    source = Source(path, verbatim=naming.kinds[0].verbatim)
    with tempfile.TemporaryDirectory(prefix="stifel-") as scratch:
        spool, advice = Path(scratch, "rows.arrow"), _forms()
        try:
            examples = read_examples(source, naming)
            if (first := next(examples, None)) is None:
                raise DataError(
                    f"{file} holds no triples and no examples{_start(source)}. {advice}"
                )
            importer = naming.choose(first)(reversed_answers, split)
            checked = _rows(chain([first], examples), naming, importer, mistakes)
            rows, hashed = _write_spool(spool, checked)
        except csv.Error as error:
            raise DataError(f"{file} is not readable as CSV: {error}.") from None
        except BadLineError as error:
            place = f"{error.unit or source.unit} {error.number}"
            advice = importer.advice if mistakes.examined else advice
            raise DataError(f"{file}, {place}: {error}. {advice}") from None
        try:
            importer.finish()
        except ValueError as error:
            raise DataError(f"{file}: {error}") from None
        if not rows:
            raise DataError(f"Every {importer.checked} in {file} is wrong. Leave --drop-wrong out.")
        source.note_skipped()
        generator = IMPORTED[importer.task].configure({"source": hashed}).reading(spool)
        built = build_into(folder, generator, RowRange(1, rows + 1), Placement(1), key_path=key)
    return ImportResult(
        **vars(built),
        task=importer.task,
        wrong=mistakes.count,
        wrong_examples=mistakes.examples,
        skipped=sum(skipped.count for skipped in source.skipped.values()),
    )


def importers() -> dict[str, Kind]:
    return {name: task.importer for name, task in tasks().items() if task.importer}


def _kinds(task: str | None) -> list[Kind]:
    if task is None:
        return [kind for kind in importers().values() if not kind.verbatim]
    if task not in importers():
        raise unknown("task to import", task, importers())
    return [importers()[task]]


def _start(source: Source) -> str:
    lines = source.sample(";") if source.unit == "line" else []
    return f" (it begins {shorten(lines[0][1])!r})" if lines else ""


def _forms() -> str:
    forms = "".join(f"\n  {kind.forms}" for kind in importers().values())
    return f"These are read from text, CSV, JSON or Parquet (--columns names other keys):{forms}"


def _rows(
    examples: Iterator[Cells], naming: Columns, importer: Importer, mistakes: _Mistakes
) -> Iterator[dict[str, str | bool]]:
    for cells in examples:
        record = naming.record(type(importer), cells)
        try:
            row, mistake = importer.convert(record)
        except ValueError as error:
            raise BadLineError(cells.number, error) from None
        mistakes.examined += 1
        if mistake:
            mistakes.count += 1
            if mistakes.count <= _MISTAKES_SHOWN:
                mistakes.examples.append({"line": cells.number, "detail": mistake})
        if not (mistake and mistakes.drop):
            yield row


def _write_spool(spool: Path, rows: Iterator[dict[str, str | bool]]) -> tuple[int, str]:
    """The number of rows, and a hash of them."""
    count, digest, writer = 0, hashlib.sha256(), None
    while batch := list(islice(rows, SHARD_ROWS)):
        table = pa.Table.from_pylist(batch)
        with explain_os_errors(spool.parent):
            writer = writer or pa.ipc.new_file(spool, table.schema)
            writer.write_table(table)
        digest.update(content_digest(table).encode())
        count += len(batch)
    if writer:
        writer.close()
    return count, digest.hexdigest()

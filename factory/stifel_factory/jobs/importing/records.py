"""A file of any supported shape, as numbered records of named cells."""

import csv
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from stifel_factory.core.errors import shorten
from stifel_factory.core.progress import log
from stifel_factory.jobs.importing.numbers import unquote
from stifel_factory.jobs.importing.text import BadLineError, Line, read_lines
from stifel_factory.tasks.triples import SIDES

Record = tuple[int, dict[str, Any]]

_SAMPLE_LINES = 50
_DELIMITERS = "\t;|, "  # a comma or a space may be inside a number, so they come last
_CORPUS_COLUMNS = ("prompt", "answer")
_NUMBER_LIKE = re.compile(r"[-+−]?[0-9][0-9.,'’_\s]*(?:[eE][-+]?[0-9]+)?")
_EXAMPLE_LIKE = re.compile(
    r"[\s\"'(−-]*(?:[0-9][0-9,.eE\s)]*[-+*/×÷−–·=]|(?i:true|false|not)\b[\s()]*"
    r"(?i:true|false|not|n?and|[xn]?or|=))"
)


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def read_records(path: Path) -> Iterator[Record]:
    if is_parquet(path):
        return _parquet_records(path)
    pieces = [text.strip() for _, text in islice(read_lines(path, ";"), _SAMPLE_LINES)]
    if any(text.startswith("{") or re.match(r"\[\s*[\"0-9{\[]", text) for text in pieces[:3]):
        return _json_records(read_lines(path))
    has_header = any(re.search(r"(?i)\b(prompt|answer)\b", text) for text in pieces[:5])
    if any("=" in text and _EXAMPLE_LIKE.match(text) for text in pieces) and not (
        has_header and _find_header(list(islice(read_lines(path), _SAMPLE_LINES)))
    ):
        return _example_records(read_lines(path, ";"))
    return _table_records(path)


def _skip(line: Line) -> None:
    log.info("Line %d is taken for a title and skipped: %r", line[0], shorten(line[1].strip()))


def _example_records(lines: Iterator[Line]) -> Iterator[Record]:
    begun = False
    for number, text in lines:
        if not (begun := begun or bool(_EXAMPLE_LIKE.match(text))):
            _skip((number, text))
            continue
        prompt, equals, answer = unquote(text.strip().rstrip(",")).partition("=")
        if not equals:
            raise BadLineError(number, f"{shorten(text.strip())!r} has no equals sign")
        yield number, {"prompt": prompt, "answer": answer}


def _json_records(lines: Iterator[Line]) -> Iterator[Record]:
    for number, text in lines:
        try:
            # Numbers stay text: a float must be seen as one, and an integer may be of any length.
            value = json.loads(text.strip().rstrip(","), parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            raise BadLineError(number, "it is not JSON; give one whole object a line") from None
        if isinstance(value, list) and len(value) == len(SIDES):
            value = dict(zip(SIDES, value, strict=True))
        if not isinstance(value, dict):
            raise BadLineError(number, "it is not a JSON object; give one object a line")
        yield number, dict(zip(_column_names(number, list(value)), value.values(), strict=True))


def _parquet_records(path: Path) -> Iterator[Record]:
    number = 0
    try:
        file = pq.ParquetFile(path, page_checksum_verification=True)
        names = _column_names(1, file.schema_arrow.names)
        for name, field in zip(names, file.schema_arrow, strict=True):
            if name in (*SIDES, "answer") and pa.types.is_floating(field.type):
                cause = f"the column {field.name} holds floats, which may have lost digits"
                raise BadLineError(1, f"{cause}. Save it as strings or integers")
        for batch in file.iter_batches():
            for row in batch.rename_columns(names).to_pylist():
                yield (number := number + 1), row
    except (pa.ArrowException, OSError) as error:
        raise BadLineError(number + 1, f"the Parquet file is damaged ({shorten(error)})") from None


def _table_records(path: Path) -> Iterator[Record]:
    sample = list(islice(read_lines(path), _SAMPLE_LINES))
    delimiter, header = _find_header(sample) or (_delimiter_without_header(sample), None)
    names, begun = header or list(SIDES), False
    for number, text in read_lines(path):
        cells = _cells(text, delimiter)
        if not cells:
            continue
        if header and _folded(cells) == header:  # also where files were joined
            begun = True
            continue
        # A line with two numbers is data, and is refused rather than skipped if it is bad.
        if not (begun := begun or _count_numbers(cells) >= 2):
            _skip((number, text))
        elif len(cells) > len(names):
            raise BadLineError(
                number,
                f"it has {len(cells)} cells for the columns {shorten(', '.join(names))}. "
                "Name a, b and c in a header, and quote numbers that hold the delimiter",
            )
        else:
            yield number, dict(zip(names, cells + [""] * len(names), strict=False))


def _find_header(sample: list[Line]) -> tuple[str, list[str]] | None:
    for number, text in sample:
        for delimiter in _DELIMITERS:
            names = _folded(_cells(text, delimiter))
            found = [set(wanted) & set(names) for wanted in (SIDES, _CORPUS_COLUMNS)]
            # A title such as "triples a b c" is not a header: the rows would not fit it.
            if any(len(columns) >= 2 for columns in found) and _fits(
                sample, number, delimiter, names
            ):
                return delimiter, _column_names(number, names)
    return None


def _fits(sample: list[Line], header_number: int, delimiter: str, names: list[str]) -> bool:
    later = [_cells(text, delimiter) for number, text in sample if number > header_number]
    if any(set(SIDES) <= set(_folded(cells)) and _folded(cells) != names for cells in later):
        return False
    needed = max(i for i, name in enumerate(names) if name in (*SIDES, *_CORPUS_COLUMNS)) + 1
    return not later or any(len(cells) >= needed for cells in later)


def _delimiter_without_header(sample: list[Line]) -> str:
    def fitting_lines(delimiter: str) -> tuple[int, int]:
        rows = [_cells(text, delimiter) for _, text in sample]
        whole = sum(len(cells) == _count_numbers(cells) == len(SIDES) for cells in rows)
        return whole, sum(_count_numbers(cells) >= 2 for cells in rows)

    return max(_DELIMITERS, key=fitting_lines)


def _cells(text: str, delimiter: str) -> list[str]:
    text = text.strip(" ")
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1]
    if '"' in text or delimiter == " ":
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    else:
        cells = text.split(delimiter)
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER_LIKE.fullmatch(unquote(cell))) for cell in cells)


def _folded(names: list[str]) -> list[str]:
    return [unquote(name).casefold() for name in names]


def _column_names(number: int, given: list[str]) -> list[str]:
    names = _folded(given)
    wanted = _CORPUS_COLUMNS if set(_CORPUS_COLUMNS) & set(names) else SIDES
    for name in wanted:
        if names.count(name) != 1:
            fault = "is missing" if name not in names else "comes twice"
            raise BadLineError(
                number, f"the column {name} {fault}. Give a, b and c, or prompt and answer"
            )
    return names

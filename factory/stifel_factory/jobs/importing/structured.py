"""Files that name their own cells: JSON lines, whole JSON documents and Parquet."""

import json
import re
from collections.abc import Iterator
from itertools import chain, filterfalse, islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from stifel_factory.core.errors import shorten
from stifel_factory.jobs.importing.columns import Columns, folded
from stifel_factory.jobs.importing.source import BadLineError, Cells, Source, is_comment
from stifel_factory.tasks.base.splits import SPLIT_NAMES

MAX_DOCUMENT_BYTES = 100 * 10**6

# Numbers stay text: a float must be seen as one, and an integer may be of any length.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_OPENING = re.compile(r'\s*+(?:\{|\[\s*+(?:["0-9{\[]|$))')
_BETWEEN_VALUES = re.compile(r"[\s,]*")
_PEEK = 4096


def is_json(source: Source) -> bool:
    with source.open() as file:
        lines = (line for line in iter(lambda: file.readline(_PEEK), "") if line.strip())
        first, *later = list(islice(filterfalse(is_comment, lines), 3)) or [""]
    if any(line.startswith('{"') for line in later):  # what stands above it is then refused
        return True
    # Not an example such as [3,1,2]=[1,2,3].
    return bool(_OPENING.match(first)) and not re.search(r"=|\S\t", first.partition('"')[0])


def read_json(source: Source, columns: Columns) -> Iterator[Cells]:
    try:
        first = next(text for _, text in source.lines() if not is_comment(text))
        value = _DECODER.decode(first.strip().rstrip(","))
        by_line = next(_examples(value, columns), None) is value
    except (ValueError, RecursionError):
        by_line = False
    return _json_lines(source, columns) if by_line else _json_document(source, columns)


def read_parquet(source: Source, columns: Columns) -> Iterator[Cells]:
    source.unit, number = "row", 0
    try:
        for batch in pq.ParquetFile(source.path, page_checksum_verification=True).iter_batches():
            for row in batch.to_pylist():
                yield _cells(number := number + 1, row, columns)
    except (pa.ArrowException, OSError) as error:
        raise BadLineError(number + 1, f"the Parquet file is damaged ({shorten(error)})") from None


def _json_lines(source: Source, columns: Columns) -> Iterator[Cells]:
    for number, text in source.lines():
        if source.skips_comment(number, text):
            continue
        try:
            value = _DECODER.decode(text.strip().rstrip(","))
        except (ValueError, RecursionError):
            raise BadLineError(number, "it is not JSON; give one whole object a line") from None
        yield _cells(number, value, columns)


def _json_document(source: Source, columns: Columns) -> Iterator[Cells]:
    """One value or several, laid out in any way."""
    if source.path.stat().st_size > MAX_DOCUMENT_BYTES:
        limit = f"a JSON document has at most {MAX_DOCUMENT_BYTES // 10**6} MB"
        raise BadLineError(1, f"{limit}. Save it as JSONL, with one example a line")
    with source.open() as file:
        text = file.read()
    source.unit = "example"
    examples = chain.from_iterable(_examples(value, columns) for value in _values(text))
    try:
        for number, example in enumerate(examples, 1):
            yield _cells(number, example, columns)
    except json.JSONDecodeError as error:
        raise BadLineError(error.lineno, f"it is not JSON ({error.msg})", "line") from None
    except RecursionError:
        raise BadLineError(1, "it is nested too deeply", "line") from None


def _values(text: str) -> Iterator[Any]:
    place = 0
    while (gap := _BETWEEN_VALUES.match(text, place)) and gap.end() < len(text):
        value, place = _DECODER.raw_decode(text, gap.end())
        yield value


def _examples(value: Any, columns: Columns) -> Iterator[Any]:
    """The value itself if it is one example, or else those that lie in it."""
    if _is_list_of_examples(value):
        yield from value
    elif not isinstance(value, dict):
        yield value
    elif cells := _example_cells(value, columns):
        if all(isinstance(cell, list) for cell in cells):  # a list for each column
            lists = {key: cell for key, cell in value.items() if isinstance(cell, list)}
            if len(set(map(len, cells))) > 1:
                raise BadLineError(1, "its lists differ in length", "line")
            lists = {key: cell for key, cell in lists.items() if len(cell) == len(cells[0])}
            yield from (
                dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)
            )
        else:
            yield value
    elif nested := {key: part for key, part in value.items() if _holds_examples(part)}:
        yield from _nested_examples(nested, columns)
    else:
        yield value


def _nested_examples(nested: dict[str, Any], columns: Columns) -> Iterator[Any]:
    by_split = set(folded(nested)) <= set(SPLIT_NAMES)
    if len(nested) > 1 and not by_split:
        cause = f"it has several lists ({shorten(', '.join(nested))}). Save the examples alone"
        raise BadLineError(1, cause, "line")
    for key, part in nested.items():
        for example in _examples(part, columns):
            yield {"split": key} | _named(1, example, columns) if by_split else example


def _is_list_of_examples(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict | list)


def _holds_examples(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_examples, value.values()))
    return _is_list_of_examples(value)


def _example_cells(value: dict[str, Any], columns: Columns) -> list[Any]:
    """The cells that make an example, if the object has them."""
    named = _named(1, value, columns)
    by_name = dict(zip(names := folded(named), named.values(), strict=True))
    kinds = [kind for kind in columns.kinds if columns.is_complete(kind, names)]
    return [by_name[name] for name in columns.found(kinds[0], names)] if kinds else []


def _cells(number: int, example: Any, columns: Columns) -> Cells:
    named = _named(number, example, columns)
    return Cells(number, tuple(named), list(named.values()))


def _named(number: int, example: Any, columns: Columns) -> dict[str, Any]:
    """An array's length tells its columns. A key such as meta.gold reaches into an object."""
    if isinstance(example, list):
        for kind in columns.kinds:
            if len(kind.columns) == len(example):
                return dict(zip(kind.columns, example, strict=True))
    if not isinstance(example, dict):
        raise BadLineError(number, f"{shorten(example)} is not a JSON object")
    named = example
    for key in columns.chosen.values():
        if "." in key:
            inner: Any = example
            for step in key.split("."):
                inside = inner.items() if isinstance(inner, dict) else ()
                inner = next((cell for name, cell in inside if name.casefold() == step), None)
            named = named if inner is None else named | {key: inner}
    return named

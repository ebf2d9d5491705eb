"""Tells the shape of a file from its content, and yields its examples."""

import re
from collections.abc import Iterator
from itertools import dropwhile, groupby
from operator import itemgetter

from stifel_factory.core.errors import shorten
from stifel_factory.core.progress import log
from stifel_factory.jobs.importing import structured, tables
from stifel_factory.jobs.importing.columns import Columns, Kind
from stifel_factory.jobs.importing.source import (
    BadLineError,
    Cells,
    NumberedLine,
    Source,
    is_comment,
)

_WRAPPER = "$"


def read_examples(source: Source, columns: Columns) -> Iterator[Cells]:
    if source.magic == b"PAR1":
        return structured.read_parquet(source, columns)
    if structured.is_json(source):
        return structured.read_json(source, columns)
    pieces = source.sample(";")
    texts = (text for _, text in pieces if not is_comment(text))
    by_line = next((k for text in texts for k in columns.kinds if k.is_example(text)), None)
    # Among examples, a whole line may be too long to read, and a quote need not be closed.
    sample = _rejoined(pieces) if by_line or source.verbatim else tables.sample_rows(source)
    header = tables.find_header(columns, sample)
    if header and not (by_line and _is_title(header, by_line, pieces, columns)):
        return (tables.read_verbatim_table if source.verbatim else tables.read_table)(
            source, header
        )
    if columns.chosen:
        raise BadLineError(1, f"no header names {shorten(' and '.join(columns.chosen.values()))}")
    if source.verbatim:
        tables.refuse_unknown_header(sample)
    if by_line:
        return _line_examples(source, by_line)
    for kind in columns.kinds:
        if kind.bare_numbers:
            return tables.read_table(source, tables.layout_without_header(kind, sample))
    return iter(())


def _rejoined(pieces: list[NumberedLine]) -> list[NumberedLine]:
    by_line = groupby(pieces, itemgetter(0))
    return [(number, ";".join(text for _, text in parts)) for number, parts in by_line]


def _is_title(
    header: tables.TableLayout, kind: Kind, pieces: list[NumberedLine], columns: Columns
) -> bool:
    """Whether what looks like a header stands above lines of examples, not above a table."""
    if not header.is_certain:
        return True
    if kind.verbatim or columns.chosen or set(header.columns) == set(kind.columns):
        return False
    try:
        record = kind.read_example(next(text for _, text in pieces if kind.is_example(text)))
        return all(map(str.strip, record.values())) and not kind().convert(record).mistake
    except ValueError:
        return False


def _line_examples(source: Source, kind: Kind) -> Iterator[Cells]:
    begun = False
    for number, text in _verbatim_lines(source, kind) if kind.verbatim else source.lines(";"):
        if source.skips_comment(number, text):
            continue
        # Before the first example, a line with words that is not itself one is a title.
        begun = begun or kind.is_example(text) or _is_figures(text)
        if not begun:
            source.skip_title(number, text)
            continue
        try:
            record = kind.read_example(text)
        except ValueError as error:
            raise BadLineError(number, error) from None
        yield Cells(number, tuple(record), list(record.values()))


def _is_figures(text: str) -> bool:
    return bool(re.search(r"\d", text)) and not re.search(r"[^\W\d]", text)


def _verbatim_lines(source: Source, kind: Kind) -> Iterator[NumberedLine]:
    """A semicolon or a marker may be part of the text, unless the file's layout shows otherwise."""

    def after_titles(sample: list[NumberedLine]) -> list[NumberedLine]:
        lines = ((number, text.strip()) for number, text in sample if not is_comment(text))
        return list(dropwhile(lambda line: not kind.is_example(line[1]), lines))

    pieces = after_titles(source.sample(";"))
    joined = all(kind.is_example(text) for _, text in pieces) and (
        pieces[0][0] == pieces[-1][0]
        or all(text.endswith(";") for _, text in after_titles(source.sample()))
    )
    ending = ";" if joined else ""
    texts = [text for _, text in (pieces if joined else after_titles(source.sample()))]
    if wrapped := all(text[0] == text[-1] == _WRAPPER for text in texts):
        log.warning("Each example is wrapped in %s, which is taken for a marker.", _WRAPPER)
    for number, text in source.lines(ending):
        yield number, text.strip().strip(_WRAPPER) if wrapped else text

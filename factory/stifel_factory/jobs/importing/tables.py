"""Delimited text: finds its delimiter and header, and yields its rows."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from stifel_factory.core.errors import shorten
from stifel_factory.core.escaping import without_formula_guard
from stifel_factory.core.progress import log
from stifel_factory.jobs.importing.columns import Columns, Kind, folded
from stifel_factory.jobs.importing.source import (
    SAMPLE_LINES,
    BadLineError,
    Cells,
    NumberedLine,
    Source,
    is_comment,
    require_short,
)
from stifel_factory.tasks.base.importer import unquote

_DELIMITERS = "\t;|, "  # a comma or a space may be inside a number, so they come last
_NUMBER_LIKE = re.compile(r"[-+−]?[0-9][0-9.,'’_\s]*+(?:[eE][-+]?[0-9]+)?")
_OPEN_QUOTE = re.compile(r'(?:^|[\t;|,]) *+"(?:[^"]|"")*+$')
_MAX_LINES_A_CELL = 100


class TableLayout(NamedTuple):
    header_line: int
    """0 for a table without a header."""
    delimiter: str
    names: list[str]
    """Empty where the header's last cells are."""
    columns: list[str]
    """The names that make an example."""
    is_certain: bool = False
    """Whether the header could not as well be a title above lines of examples."""

    @property
    def needed(self) -> int:
        """The cells that a row has at least."""
        return max(place for place, name in enumerate(self.names, 1) if name in self.columns)


def find_header(columns: Columns, sample: list[NumberedLine]) -> TableLayout | None:
    rows = {d: [(at, _filled(_cells(text, d))) for at, text in sample] for d in _DELIMITERS}
    for number, text in sample:
        for delimiter in _DELIMITERS:
            # NumPy writes its header as a comment.
            names = folded(_cells(text.lstrip("# ") if is_comment(text) else text, delimiter))
            kind = max(columns.kinds, key=lambda kind: _naming(columns, kind, names))
            found = columns.found(kind, names)
            if not found:
                continue
            later = [cells for at, cells in rows[delimiter] if at > number]
            complete, named = columns.is_complete(kind, names), len(_filled(names))
            even = bool(later) and named > 1 and len(later[0]) == named
            certain = complete and (even or (delimiter != " " and len(found) > 1))
            layout = TableLayout(number, delimiter, names, found, certain)
            own = len(found) > 1 and set(found) <= {*kind.columns, *columns.chosen.values()}
            if not (own or (certain and delimiter != " ")):  # words such as input may be a title's
                continue
            if _fits(layout, later) and not _is_title_of_numbers(layout, columns, kind, later):
                return layout
    return None


def refuse_unknown_header(sample: list[NumberedLine]) -> None:
    """Text is not checked, so a table that was read as lines of examples would go unnoticed."""
    for delimiter in _DELIMITERS.strip(" ") if len(sample) > 1 else ():
        first, second = (folded(_cells(text, delimiter)) for _, text in sample[:2])
        words = [all(cell.isidentifier() for cell in row if cell) for row in (first, second)]
        if len(first) == len(second) > 1 and words == [True, False]:
            raise BadLineError(
                sample[0][0],
                f"it seems to be a header ({shorten(', '.join(first))}). Say which column is "
                "which with --columns, or, if it is an example, put a header above it",
            )


def layout_without_header(kind: Kind, sample: list[NumberedLine]) -> TableLayout:
    names = list(kind.columns)

    def fitting_lines(delimiter: str) -> tuple[int, int]:
        rows = [_filled(_cells(text, delimiter)) for _, text in sample]
        whole = sum(len(cells) == _count_numbers(cells) == len(names) for cells in rows)
        return whole, sum(_count_numbers(cells) >= 2 for cells in rows)

    return TableLayout(0, max(_DELIMITERS, key=fitting_lines), names, names)


def sample_rows(source: Source) -> list[NumberedLine]:
    return list(islice(_whole_rows(source), SAMPLE_LINES))


def read_table(source: Source, layout: TableLayout) -> Iterator[Cells]:
    """Forgives what people do to a table of numbers."""
    names, header_line, begun = tuple(layout.names), layout.header_line, False
    header, needed = _filled(layout.names), layout.needed
    for number, text in _whole_rows(source):
        cells = _cells(text, layout.delimiter)
        filled = _filled(cells)
        if not filled or (number == header_line and is_comment(text)):
            continue
        if header_line and folded(filled) == header:  # also where files were joined
            begun = True
            continue
        if source.skips_comment(number, text):
            continue
        # What looks like data is refused rather than skipped if it is bad.
        enough = 3 if number < header_line else 2
        begun = begun or 0 < header_line < number or _count_numbers(filled) >= enough
        if not begun:
            source.skip_title(number, text)
        # One more delimiter may end a line. Beyond that, a number has probably been split.
        elif len(filled) > len(names) or (len(cells) > len(names) + 1 and len(filled) > needed):
            raise _uneven(number, cells, layout)
        else:
            if cells[0].strip().casefold() in ("total", "sum"):
                log.warning("Line %d may be a total, but is read as an example.", number)
            yield Cells(number, names, cells + [""] * len(names))


def read_verbatim_table(source: Source, layout: TableLayout) -> Iterator[Cells]:
    """Every cell as the CSV standard has it, with its spaces and line breaks."""
    names = tuple(layout.names)
    with source.open(newline="") as file:
        for number, text in enumerate(islice(file, layout.header_line - 1), 1):
            if text.strip():
                source.skip_title(number, text)
        file.readline()
        reader = csv.reader(file, delimiter=layout.delimiter, strict=True)
        number = layout.header_line + 1
        try:
            for cells in reader:
                if len(_filled(cells)) > len(names):
                    raise _uneven(number, cells, layout)
                if _filled(cells) and folded(cells) != layout.names:
                    values = [*map(without_formula_guard, cells), *[""] * len(names)]
                    yield Cells(number, names, values)
                number = layout.header_line + reader.line_num + 1
        except csv.Error as error:
            raise BadLineError(number, f"it is not CSV: {error}") from None


def _uneven(number: int, cells: list[str], layout: TableLayout) -> BadLineError:
    return BadLineError(
        number,
        f"it has {len(cells)} cells for the columns {shorten(', '.join(layout.names))}. "
        "Name the columns in a header, and quote cells that hold the delimiter",
    )


def _whole_rows(source: Source) -> Iterator[NumberedLine]:
    """Lines, joined where a quoted cell runs over several."""
    lines = source.lines()
    for number, text in lines:
        more = islice(lines, _MAX_LINES_A_CELL)
        while text.count('"') % 2 and _OPEN_QUOTE.search(text):
            if (following := next(more, None)) is None:
                raise BadLineError(number, "a quote is not closed")
            text += "\\n" + following[1]  # visible in a message, and never part of a number
            require_short(number, text)
        yield number, text


def _naming(columns: Columns, kind: Kind, names: list[str]) -> tuple[bool, bool, int]:
    """How well a line names the columns of `kind`."""
    own = set(kind.columns) <= set(names)
    return own, columns.is_complete(kind, names), len(columns.found(kind, names))


def _fits(layout: TableLayout, later: list[list[str]]) -> bool:
    """A title such as "triples a b c" is not a header: the rows would not fit it."""
    columns, header = set(layout.columns), _filled(layout.names)
    if any(columns <= set(names) and names != header for names in map(folded, later)):
        return False
    return not later or any(len(cells) >= layout.needed for cells in later)


def _is_title_of_numbers(
    layout: TableLayout, columns: Columns, kind: Kind, later: list[list[str]]
) -> bool:
    """Above rows of bare numbers, words such as input and result do not make a corpus."""
    if columns.chosen or kind.bare_numbers or set(layout.columns) == set(kind.columns):
        return False
    widths = [len(other.columns) for other in columns.kinds if other.bare_numbers]
    return bool(later) and len(later[0]) in widths and _count_numbers(later[0]) == len(later[0])


def _cells(text: str, delimiter: str) -> list[str]:
    text = text.strip(" ")
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1]
    if '"' in text or delimiter == " ":
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    return text.split(delimiter)


def _filled(cells: list[str]) -> list[str]:
    """Without the empty cells at the end."""
    stop = len(cells)
    while stop and not cells[stop - 1].strip():
        stop -= 1
    return cells[:stop]


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER_LIKE.fullmatch(unquote(cell))) for cell in cells)

"""A user's file as numbered lines, and an account of the lines that are passed over."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from stifel_factory.core.encoding import encoding_of
from stifel_factory.core.errors import shorten
from stifel_factory.core.progress import log
from stifel_factory.core.ranges import require_readable_length

NumberedLine = tuple[int, str]

MAX_LINE_CHARACTERS = 100_000
SAMPLE_LINES = 50

_BYTE_ORDER_MARK = "\ufeff"
_INVISIBLE = dict.fromkeys(map(ord, f"{_BYTE_ORDER_MARK}\u200b\u200e\u200f\x1a"))
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")
# As in `1. `, `1) ` or `1: `. A dash counts only before a tuple, a tab before an example.
_LINE_NUMBER = re.compile(
    r" {0,9}(\d{1,9})"
    r"(?:[.):]\s++|\s*+[-–]\s*+(?=[(\[][^=,]*+,[^=]*+$)|\t(?=[\w($][^\t=]*+=[^\t]))"
)


class Cells(NamedTuple):
    """One example, as the file has it."""

    number: int
    names: tuple[str, ...]
    values: Sequence[Any]


class BadLineError(ValueError):
    def __init__(self, number: int, cause: object, unit: str | None = None) -> None:
        super().__init__(cause)
        self.number, self.unit = number, unit


@dataclass
class _Skipped:
    count: int = 0
    first: NumberedLine = (0, "")


@dataclass
class Source:
    path: Path
    verbatim: bool
    """Whether invisible characters are kept."""
    unit: str = "line"
    """What the numbers of its examples count."""
    skipped: dict[str, _Skipped] = field(default_factory=dict)

    @cached_property
    def magic(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(4)

    def open(self, newline: str | None = None) -> TextIO:
        file = self.path.open(encoding=self._encoding, newline=newline)
        if file.read(1) != _BYTE_ORDER_MARK:
            file.seek(0)
        return file

    def lines(self, also_ending_at: str = "") -> Iterator[NumberedLine]:
        """Those that are not blank, without their numbering."""
        numbered = self._is_numbered
        for number, text in self._raw_lines(also_ending_at):
            found = _LINE_NUMBER.match(text) if numbered else None
            yield number, text[found.end() :] if found else text

    def sample(self, also_ending_at: str = "") -> list[NumberedLine]:
        return list(islice(self.lines(also_ending_at), SAMPLE_LINES))

    def skips_comment(self, number: int, text: str) -> bool:
        if found := is_comment(text):
            self._skip("comment", number, text)
        return found

    def skip_title(self, number: int, text: str) -> None:
        try:
            require_readable_length(max(map(len, re.findall(r"\d+", text)), default=0))
        except ValueError as error:
            raise BadLineError(number, error) from None
        self._skip("title", number, text)

    def note_skipped(self) -> None:
        for kind, skipped in self.skipped.items():
            number, text = skipped.first
            which = f"Line {number} is taken for a {kind} and skipped"
            if skipped.count > 1:
                which = (
                    f"{skipped.count:,} lines are taken for {kind}s and skipped, from line {number}"
                )
            log.warning("%s: %r", which, shorten(text.strip()))

    def _skip(self, kind: str, number: int, text: str) -> None:
        self.skipped.setdefault(kind, _Skipped(first=(number, text))).count += 1

    @cached_property
    def _encoding(self) -> str:
        if self.magic.startswith(_ARCHIVES):
            raise BadLineError(1, "it is a workbook or an archive. Save or unpack it as CSV first")
        try:
            return encoding_of(self.path)
        except ValueError:
            raise BadLineError(1, "it is not text") from None

    @cached_property
    def _is_numbered(self) -> bool:
        """Whether the lines after any titles begin with numbers that count up."""
        sample = (text for _, text in islice(self._raw_lines(";"), SAMPLE_LINES))
        found = [_LINE_NUMBER.match(text) for text in sample if not is_comment(text)]
        numbers = [int(match[1]) for match in found if match]
        unbroken = all(found[len(found) - len(numbers) :])
        return bool(numbers) and unbroken and all(x < y for x, y in pairwise(numbers))

    def _raw_lines(self, also_ending_at: str) -> Iterator[NumberedLine]:
        """One long line of `;`-joined examples is streamed."""
        with self.open() as file:
            number, held = 1, ""
            for piece in iter(partial(file.readline, MAX_LINE_CHARACTERS), ""):
                text, ended = held + piece, piece.endswith("\n")
                whole = not also_ending_at or is_comment(text)
                parts = [text] if whole else text.split(also_ending_at)
                held = "" if ended else parts.pop()
                require_short(number, held)
                yield from self._kept(number, parts)
                number += ended
            yield from self._kept(number, [held])

    def _kept(self, number: int, parts: list[str]) -> Iterator[NumberedLine]:
        for part in parts:
            visible = part if part.isascii() and "\x1a" not in part else part.translate(_INVISIBLE)
            if visible.strip():
                text = part.lstrip(_BYTE_ORDER_MARK) if self.verbatim else visible
                yield number, text.rstrip("\n")


def is_comment(text: str) -> bool:
    """Not #NUM! or ####, which a spreadsheet writes in place of a number."""
    return text.lstrip()[:2].rstrip() == "#"


def require_short(number: int, text: str) -> None:
    if len(text) >= MAX_LINE_CHARACTERS:
        raise BadLineError(number, f"it has over {MAX_LINE_CHARACTERS:,} characters, the limit")

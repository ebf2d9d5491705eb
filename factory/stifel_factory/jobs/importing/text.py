"""Numbered lines of a text file, in whatever encoding and line ending it was saved."""

import codecs
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from stifel_factory.core.errors import shorten
from stifel_factory.core.progress import log

Line = tuple[int, str]

MAX_LINE_CHARACTERS = 100_000

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a"))


class BadLineError(ValueError):
    def __init__(self, number: int, cause: object) -> None:
        super().__init__(cause)
        self.number = number


def is_comment(text: str) -> bool:
    """Not #NUM! or ####, which a spreadsheet writes in place of a number."""
    return text.lstrip()[:2].rstrip() == "#"


def skip_title(number: int, text: str) -> None:
    log.info("Line %d is taken for a title and skipped: %r", number, shorten(text.strip()))


def read_lines(path: Path, also_ending_at: str = "") -> Iterator[Line]:
    """Lines that are not blank. One long line of `;`-joined examples is streamed."""
    with path.open(encoding=encoding_of(path), errors="replace") as file:
        number, held = 1, ""
        for piece in iter(partial(file.readline, MAX_LINE_CHARACTERS), ""):
            text, ended = held + piece, piece.endswith("\n")
            parts = (
                text.split(also_ending_at) if also_ending_at and not is_comment(text) else [text]
            )
            held = "" if ended else parts.pop()
            if len(held) >= MAX_LINE_CHARACTERS:
                raise BadLineError(number, f"it has over {MAX_LINE_CHARACTERS:,} characters")
            yield from _kept(number, parts)
            number += ended
        yield from _kept(number, [held])


def _kept(number: int, parts: list[str]) -> Iterator[Line]:
    for part in parts:
        text = part if part.isascii() and "\x1a" not in part else part.translate(_INVISIBLE)
        if text.strip():
            yield number, text.rstrip("\n")


def encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(2**20)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise BadLineError(1, "it is a workbook or an archive. Save or unpack it as CSV first")
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if head.count(0) > len(head) // 4:  # UTF-16 without its mark
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"

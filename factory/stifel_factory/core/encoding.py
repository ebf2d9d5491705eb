"""Reading a user's text file, whatever encoding it was saved in."""

import json
import re
from pathlib import Path
from typing import TextIO

from stifel_factory.core.errors import shorten

_SURROGATE = re.compile("[\ud800-\udfff]")
_WINDOWS_1252 = {0xDC00 + b: bytes([b]).decode("cp1252", "replace") for b in range(128, 256)}


def open_text(path: Path, encoding: str | None = None, newline: str | None = None) -> TextIO:
    """Open a file as `encoding`, or as the UTF-8, UTF-16 or UTF-32 that its first bytes show.

    A byte that is not valid there is read as a surrogate, which only matters where it is used.
    """
    with path.open("rb") as file:
        encoding = encoding or json.detect_encoding(file.read(4))
    return path.open(encoding=encoding, errors="surrogateescape", newline=newline)


def read_text(path: Path) -> str:
    """Read a file of settings, in which only comments and titles go beyond ASCII."""
    with open_text(path) as file:
        return as_windows_1252(file.read())


def as_windows_1252(text: str) -> str:
    """Read the bytes that were not Unicode as Windows does, for text where a slip is harmless."""
    return text.translate(_WINDOWS_1252)


def require_unicode(text: str) -> str:
    """Return text whose characters are data. Raises ValueError if one could not be decoded."""
    if not text.isascii() and _SURROGATE.search(text):
        raise ValueError(
            f"{shorten(text)!r} holds half of a character, or is not Unicode. Name the file's "
            "encoding, as in --encoding cp1252"
        )
    return text

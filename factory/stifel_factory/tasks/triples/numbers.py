"""Reads whole numbers as people and spreadsheets write them, and refuses ambiguous ones."""

import re

from stifel_factory.core.errors import shorten
from stifel_factory.core.ranges import require_readable_length
from stifel_factory.tasks.base.importer import unquote

_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?P<mark>[,.'’_\s])(?:[0-9]{2,3}(?P=mark))*[0-9]{3}")
_SCIENTIFIC = re.compile(r"[0-9]+(?:[.,][0-9]*)?[eE][+-]?[0-9]+")
_DECIMAL = re.compile(r"[0-9,]*\.[0-9]*|[0-9.]*,[0-9]+")
_AS_TEXT = "Save the numbers as text, from the original data"


def read_whole_number(cell: str) -> int:
    """Read a side of a triple. Raises ValueError with the cause."""
    text = unquote(cell).removeprefix("+")
    require_readable_length(len(text) // 2)  # half may be separators
    if not (text.isascii() and text.isdigit()):
        text = _ungroup(text)
    require_readable_length(len(text))
    if (number := int(text)) < 1:
        raise ValueError(f"{shorten(text)} is below 1, and a side must be positive")
    return number


def _ungroup(text: str) -> str:
    shown = shorten(text)
    if not text:
        raise ValueError("a number is missing")
    if text[0] in "-−":
        raise ValueError(f"{shown} is below 1, and a side must be positive")
    if grouped := _GROUPED.fullmatch(text):
        _, *groups = text.split(grouped["mark"])
        if grouped["mark"] == "." and len(groups) == 1:
            raise ValueError(
                f"{shown} is ambiguous: a fraction, or {text.replace('.', '')} with a thousands "
                "separator. Save the file without separators"
            )
        sizes = {len(group) for group in groups[:-1]}
        if sizes <= {3} or (sizes == {2} and grouped["mark"] == ","):  # the second as in India
            return text.replace(grouped["mark"], "")
    if _SCIENTIFIC.fullmatch(text):
        raise ValueError(
            f"{shown} is in scientific notation, so a spreadsheet or a float has dropped its "
            f"digits. {_AS_TEXT}"
        )
    if _DECIMAL.fullmatch(text):
        raise ValueError(f"{shown} is a float, which may have lost digits. {_AS_TEXT}")
    raise ValueError(f"{shown!r} is not a whole number")

"""When two answers of a text task are the same: by their result, and numbers by their value."""

import re
from fractions import Fraction

from stifel_factory.core.ranges import MAX_NUMBER_DIGITS
from stifel_factory.tasks.text.markup import BOX

_RESULT_LINE = re.compile(r"(?:(?:^|\s)####|\nThe (?:final )?answer is:?) *+([^#\n]+?)\.?\s*\Z")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
# A zero in front makes it a string of digits, as in a reversed number or a row of bits.
_WHOLE = r"(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)"
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?)\$?(?:(?P<decimal>{_WHOLE}(?:\.\d+)?|\.\d+)"
    rf"|(?:(?P<whole>{_WHOLE}) )?(?P<fraction>{_WHOLE}/[1-9]\d*))",
    re.ASCII,
)


def result_of(answer: str) -> str:
    """Return the result that a worked answer marks, as in `#### 63`, or else the whole answer."""
    marked = _RESULT_LINE.search(answer[-MAX_NUMBER_DIGITS:])
    if marked and any(map(str.isalnum, marked[1])):  # and so no row of a maze
        answer = marked[1]
    boxes: list[str] = BOX.findall(answer)
    return (boxes[-1] if boxes else answer).strip()


def as_number(text: str) -> Fraction | None:
    """Return the value of a whole number, a decimal or a fraction, or None for other text."""
    if len(text) > MAX_NUMBER_DIGITS:
        return None
    if not (found := _NUMBER.fullmatch(_LATEX_FRACTION.sub(r"\1/\2", text).replace("−", "-"))):
        return None
    parts = filter(None, found.group("decimal", "whole", "fraction"))
    size = sum((Fraction(part.replace(",", "")) for part in parts), Fraction())
    return -size if found["sign"] == "-" else size


def are_equal(first: str, second: str) -> bool:
    if first == second:
        return True
    value = as_number(first)
    return value is not None and value == as_number(second)


def is_right(answer: str, truth: str, prompt: str) -> bool:
    """Whether an answer equals the truth, and does not just copy a fraction of the prompt."""
    is_copied = "/" in answer + truth and answer in prompt and truth not in prompt
    return answer == truth or (are_equal(answer, truth) and not is_copied)

"""Whole-number arithmetic: + - * and a division that truncates towards zero."""

import operator
import re
from itertools import pairwise

from stifel_factory.core.errors import shorten
from stifel_factory.core.ranges import require_readable_length
from stifel_factory.tasks.expressions.language import Expression, Language, Node, Operator

_TYPESET = str.maketrans({"×": "*", "·": "*", "÷": "/", "−": "-", "–": "-"})
_TOKEN = re.compile(r"[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|\S")


def _split(text: str) -> list[str]:
    tokens = [token.replace(",", "") or token for token in _TOKEN.findall(text.translate(_TYPESET))]
    for before, after in pairwise(tokens):
        if before.isdigit() and after.isdigit():  # tidying would join them
            raise ValueError(
                f"an operator is missing between {shorten(before)} and {shorten(after)}"
            )
    return tokens


def _read_number(text: str) -> int:
    require_readable_length(len(text))
    if text.isdigit() and text.isascii():
        return int(text)
    if re.fullmatch(r"-?[0-9.]+[eE][+-]?[0-9]+", text):
        raise ValueError(f"{shorten(text)} is in scientific notation, which has dropped digits")
    if not re.fullmatch(r"-?[0-9]+", text):
        raise ValueError(f"{shorten(text)!r} is not a whole number")
    return int(text)


def _divide(dividend: int, divisor: int) -> int:
    if divisor == 0:
        raise ValueError("it divides by zero")
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


LANGUAGE = Language(
    binary={
        "+": Operator(1, operator.add),
        "-": Operator(1, operator.sub),
        "*": Operator(2, operator.mul),
        "/": Operator(2, _divide),
    },
    prefix={"-": operator.neg},
    split=_split,
    read_value=_read_number,
    format_value=str,
    space="",
)


def trace(expression: Expression) -> list[str]:
    """Return equal expressions that lead to the value, such as partial products."""
    match expression:
        case Node("*", (int() as left, int() as right)):
            factors = [(left, part) for part in _place_values(right)]
            if len(factors) < 2:
                factors = [(part, right) for part in _place_values(left)]
            if len(factors) < 2:
                return []
            return [
                "+".join(f"{x}*{y}" for x, y in factors),
                "+".join(str(x * y) for x, y in factors),
            ]
        case Node("/", (int() as dividend, int() as divisor)):
            steps, quotient = [], 0
            for part in _place_values(dividend // divisor):
                quotient += part
                steps.append(f"{quotient}+{dividend - quotient * divisor}/{divisor}")
            return steps
    return LANGUAGE.steps(expression)


def _place_values(number: int) -> list[int]:
    """Split a number by place value: 307 gives [300, 7]."""
    text = str(number)
    return [int(digit + "0" * (len(text) - i)) for i, digit in enumerate(text, 1) if digit != "0"]

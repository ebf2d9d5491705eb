"""The lines of arithmetic as a network sees them: as stored, or rewritten as a scratchpad."""

import string
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stifel_factory.tasks.arithmetic import language as arithmetic
from stifel_factory.tasks.arithmetic.longhand import LonghandFormat
from stifel_factory.tasks.expressions.language import Expression, Node, reformat_numbers
from stifel_factory.tasks.expressions.lines import ExpressionFormat


class ArithmeticFormat(ExpressionFormat):
    language = arithmetic.LANGUAGE
    alphabet = string.digits
    longhand = LonghandFormat

    @classmethod
    def measure(cls, prompts: pa.Array, scratchpad: bool) -> dict[str, Any]:
        operands = pc.split_pattern_regex(prompts, r"\D+").flatten()
        padded = scratchpad or pc.any(pc.match_substring_regex(operands, r"^0\d")).as_py()
        return {"operand_digits": pc.max(pc.binary_length(operands)).as_py() if padded else 0}

    def prompts(self, asked: pa.Array) -> pa.Array:
        return pad_operands(asked, self.operand_digits)

    def rewrite(self, expression: Expression, value: int, trace: bool) -> str:
        return ArithmeticScratchpad(self.operand_digits, trace).answer(expression, value)


@dataclass(frozen=True)
class ArithmeticScratchpad:
    """Results have fixed widths and their units first, which is the way that carries run."""

    digits: int
    trace: bool

    def answer(self, expression: Expression, value: int) -> str:
        width = self.digits
        match expression:
            case Node("*", (int() as x, int() as y)):
                parts = (_backwards(x * int(d), width + 1) for d in _backwards(y, width))
                steps, width = "+".join(parts) + "=", 2 * width
            case Node("/", (int() as x, int() as y)):
                steps = self._multiples(x, y) + "=" if self.trace else ""
            case Node(_, (int(), int())):
                steps, width = "", width + 1
            case _:
                inner = arithmetic.LANGUAGE.steps(expression) if self.trace else []
                steps = "".join(reformat_numbers(s, lambda d: d.zfill(width)) + "=" for s in inner)
        return steps * self.trace + "-" * (value < 0) + _backwards(abs(value), width)

    def _multiples(self, dividend: int, divisor: int) -> str:
        """Trial quotients, each with its multiple of the divisor and whether that still fits."""
        trials, quotient = [], 0
        for power in range(self.digits - len(str(divisor)), -1, -1):
            for _ in range(9):
                trial = quotient + 10**power
                trials.append(
                    _backwards(trial, self.digits) + self._compared(trial * divisor, dividend)
                )
                if trial * divisor > dividend:
                    break
                quotient = trial
        return "".join(trials)

    def _compared(self, multiple: int, dividend: int) -> str:
        """After each digit, whether the multiple is the larger so far. Whole numbers compared at
        once get memorised, and fail on unseen pairs."""
        return "".join(
            digit + "<>"[multiple % 10**places > dividend % 10**places]
            for places, digit in enumerate(_backwards(multiple, self.digits + 1), 1)
        )


def pad_operands(prompts: pa.Array, digits: int) -> pa.Array:
    """Every number with as many leading zeros as make it `digits` long, and no more."""
    if digits > 1:
        prompts = pc.replace_substring_regex(prompts, r"(\d+)", "0" * (digits - 1) + r"\1")
    return pc.replace_substring_regex(prompts, rf"0*(\d{{{max(digits, 1)},}})", r"\1")


def _backwards(number: int, width: int) -> str:
    return str(number).zfill(width)[::-1]

"""Arithmetic as it is done on paper, in columns: the text of a line, and each token's coordinates.

Every number is written units first, and the last number of a line is its result.

    57+8    75+80=560                     the sum
    8-57    80-75=159=-940                the difference modulo 1,000; if negative, its complement
    57*32   75*23=411=411+171=281=4281    for each digit of 32, its product with 57 and the running
                                          sum, whose lowest digit is then final; last, the result

A token has coordinates on up to four axes: its place in an operand, the step of the working, its
column in that step, and its place in a product's result. They follow from the operator and the
operands' lengths alone.
"""

import re
import string
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stifel_factory.core.errors import UsageError, shorten
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.arithmetic.language import LANGUAGE
from stifel_factory.tasks.expressions.lines import ExpressionFormat
from stifel_factory.tasks.text.lines import ABSENT, Coordinates

_PROMPT = re.compile(r"^(?P<left>[0-9]+)(?P<operator>[-+*])(?P<right>[0-9]+)=$")
_AXES = {"+": 1, "-": 3, "*": 4}


class Shape(NamedTuple):
    """All of a prompt that its layout may depend on."""

    operator: str
    left: int
    right: int
    axes: int

    @property
    def longest_number(self) -> int:
        return self.left + self.right if self.operator == "*" else max(self.left, self.right) + 1

    @property
    def longest_answer(self) -> int:
        if self.operator == "*":
            return 2 * self.right * (self.left + 2) + self.longest_number
        return self.longest_number if self.operator == "+" else 2 * self.longest_number + 2

    def coordinates(self) -> Coordinates:
        return _coordinates(self)


class LonghandFormat(ExpressionFormat):
    language = LANGUAGE
    alphabet = string.digits

    operators: str
    padded: bool
    """Whether the operands of a sum or difference have one width, and a sum one digit more."""

    @classmethod
    def fit_longhand(cls, prompts: pa.Array, recipe: Recipe, padded: bool) -> Self:
        parts = pc.extract_regex(prompts, _PROMPT.pattern)
        if parts.null_count:
            odd = prompts.filter(parts.is_null())[0].as_py()
            raise UsageError(
                "Longhand is written for one +, - or * between two numbers without a sign, and "
                f"this corpus has {shorten(odd)!r}. Build one such as "
                "`factory build math --set operators=+- --set lengths=1:6`, or use --preset tuned."
            )
        operators = "".join(sorted(parts.field("operator").unique().to_pylist()))
        rewriting = {"scratchpad": True, "trace": True, "reversed": True}
        return cls(task=recipe.task, operators=operators, padded=padded, **rewriting)

    @property
    def axes(self) -> int:
        return max(_AXES[operator] for operator in self.operators)

    def unscorable_reason(self, prompt: str) -> str | None:
        if self.layout(prompt):
            return None
        return f"the model takes only one {' or '.join(self.operators)} between unsigned numbers"

    def layout(self, prompt: str) -> Shape | None:
        if (found := _PROMPT.match(prompt)) and found["operator"] in self.operators:
            return Shape(found["operator"], len(found["left"]), len(found["right"]), self.axes)
        return None

    def prompts(self, asked: pa.Array) -> pa.Array:
        return pa.array(list(map(self._prompt, asked.to_pylist())), pa.string())

    def answers(self, rows: pa.Table) -> pa.Array:
        lines = map(self._working, rows["prompt"].to_pylist(), rows["answer"].to_pylist())
        return pa.array(list(lines), pa.string())

    def _prompt(self, asked: str) -> str:
        if not (found := _PROMPT.match(asked)):
            return asked
        left, right = (found[side].lstrip("0") or "0" for side in ("left", "right"))
        width = max(len(left), len(right)) if self.padded and found["operator"] != "*" else 0
        return f"{left.zfill(width)[::-1]}{found['operator']}{right.zfill(width)[::-1]}="

    def _working(self, asked: str, stored: str) -> str:
        """It ends in the stored result, even if that is not the arithmetical one."""
        try:
            result = int(stored.rpartition("=")[2])
        except ValueError:
            raise UsageError(
                f"Longhand ends in a whole number, and {shorten(asked + stored)!r} does not."
            ) from None
        if not (found := _PROMPT.match(asked)):
            return stored
        left, right = int(found["left"]), int(found["right"])
        if found["operator"] == "*":
            return _long_multiplication(left, right, result)
        width = len(str(max(left, right))) + 1
        if result < 0:
            return f"{_units_first(result % 10**width, width)}={_units_first(result, width)}"
        return _units_first(result, width if self.padded or found["operator"] == "-" else 0)


def _long_multiplication(left: int, right: int, result: int) -> str:
    width, total, steps = len(str(left)) + 1, 0, []
    for digit in _units_first(right, 0):
        partial = left * int(digit)
        total = total // 10 + partial
        steps.append(f"{_units_first(partial, width)}={_units_first(total, width)}")
    return f"{'+'.join(steps)}={_units_first(result, width + len(steps) - 1)}"


def _units_first(number: int, width: int) -> str:
    return "-" * (number < 0) + str(abs(number)).zfill(width)[::-1]


@lru_cache(64)
def _coordinates(shape: Shape) -> Coordinates:
    """The symbol before a result has place 0, so each token is one short of what it predicts."""
    n, m, no = shape.left, shape.right, ABSENT
    line = [(no,) * 4, *((place, no, no, no) for place in range(1, n + 2))]  # up to the operator
    if shape.operator == "+":
        line += [(place, no, no, no) for place in (*range(1, m + 1), *range(max(n, m) + 2))]
    elif shape.operator == "-":
        line += [(place, 0, no, no) for place in range(1, m + 1)]
        line += [(place, 1, place, no) for place in range(max(n, m) + 3)]
        line += [(no, 2, column, no) for column in range(max(n, m) + 2)]
    else:
        # No step copies the final digits along: far from its partial product, such a copy would
        # have surroundings that no short line has.
        line += [(no, step, no, no) for step in range(1, m + 1)]
        for step in range(1, m + 1):
            columns = range(step - 1, step + n + 1)
            final = columns[1:] if step == m else [step]
            line += [(place, step, column, no) for place, column in enumerate(columns)]
            # A step behind, where the next partial product does not see it.
            line += [(no, step - 1, c, c if c in final else no) for c in columns]
        line += [(no, no, no, place) for place in range(n + m + 1)]
    return np.array(line, np.int32)[:, : shape.axes]

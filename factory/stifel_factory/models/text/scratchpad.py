"""Lines rewritten so that each symbol of the answer follows easily from those before it.

`answer` makes training targets and is never used to predict. `prompt` only arranges what was
asked: it evaluates nothing.
"""

from dataclasses import dataclass

from stifel_factory.tasks import arithmetic, boolean
from stifel_factory.tasks.expressions import Expression, Node, respell_numbers

BLANK = "_"

_SHORT = {"AND": "&", "OR": "|", "XOR": "^", "NAND": "n", "NOR": "r", "NOT": "!"}
_TRUTH = "FT"


@dataclass(frozen=True)
class ArithmeticScratchpad:
    """Results have fixed widths and their units first, which is the way that carries run."""

    digits: int
    trace: bool

    def answer(self, expression: Expression) -> str:
        value, width = arithmetic.LANGUAGE.value(expression), self.digits
        match expression:
            case Node("*", (int() as x, int() as y)):
                parts = (_backwards(x * int(d), width + 1) for d in _backwards(y, width))
                steps, width = "+".join(parts) + "=", 2 * width
            case Node("/", (int() as x, int() as y)):
                steps = self._multiples(x, y) + "="
            case Node(_, (int(), int())):
                steps, width = "", width + 1
            case _:
                inner = arithmetic.LANGUAGE.steps(expression)
                steps = "".join(respell_numbers(s, lambda d: d.zfill(width)) + "=" for s in inner)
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


@dataclass(frozen=True)
class BooleanScratchpad:
    """One symbol a word. With a `height`, every expression is padded to a full tree of it."""

    height: int
    trace: bool

    def prompt(self, expression: Expression) -> str:
        if not self.height:
            return _shorten(boolean.LANGUAGE.spell(expression)) + "="
        if height_of(expression) > self.height:
            raise ValueError(
                f"it is nested deeper than the {self.height - 1} levels of the training"
            )
        return _padded(expression, self.height) + "="

    def answer(self, expression: Expression) -> str:
        if not self.trace:
            steps = ""
        elif self.height:
            steps = _values_upwards(expression, self.height)[:-1]
        else:
            steps = "".join(_shorten(step) + "=" for step in boolean.LANGUAGE.steps(expression))
        return steps + _TRUTH[boolean.LANGUAGE.value(expression)]

    @staticmethod
    def read(written: str) -> str:
        return {"T": "True", "F": "False"}.get(written[-1:], written)


def height_of(expression: Expression) -> int:
    return 1 + max(map(height_of, expression.operands)) if isinstance(expression, Node) else 0


def _backwards(number: int, width: int) -> str:
    return str(number).zfill(width)[::-1]


def _shorten(text: str) -> str:
    words = boolean.LANGUAGE.split(text)
    return "".join(_SHORT.get(word, word[0]) for word in words)


def _sides(expression: Expression | None) -> tuple[Expression | None, str, Expression | None]:
    """As a node with two sides. NOT has no left one, and a lone value is handed down the right."""
    if not isinstance(expression, Node):
        return None, BLANK, expression
    left = expression.operands[0] if len(expression.operands) == 2 else None
    return left, _SHORT[expression.operator], expression.operands[-1]


def _padded(expression: Expression | None, height: int) -> str:
    if height == 0:
        return _TRUTH[expression] if isinstance(expression, int) else BLANK
    left, operator, right = _sides(expression)
    return _padded(left, height - 1) + operator + _padded(right, height - 1)


def _values_upwards(expression: Expression | None, height: int) -> str:
    """The value of each inner node of the full tree, after those of its two sides."""
    if height == 0:
        return ""
    left, _, right = _sides(expression)
    value = BLANK if expression is None else _TRUTH[boolean.LANGUAGE.value(expression)]
    return _values_upwards(left, height - 1) + _values_upwards(right, height - 1) + value

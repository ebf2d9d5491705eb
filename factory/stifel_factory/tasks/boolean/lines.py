"""Boolean lines as a network sees them. A scratchpad has one symbol a word."""

from functools import lru_cache

import pyarrow as pa

from stifel_factory.tasks.boolean.language import LANGUAGE
from stifel_factory.tasks.expressions.language import Expression
from stifel_factory.tasks.expressions.lines import CACHED_LINES, ExpressionFormat

_SHORT = {"AND": "&", "OR": "|", "XOR": "^", "NAND": "n", "NOR": "r", "NOT": "!"}
_TRUTH = "FT"


class BooleanFormat(ExpressionFormat):
    language = LANGUAGE

    def prompts(self, asked: pa.Array) -> pa.Array:
        if not self.scratchpad:
            return asked
        return pa.array(list(map(_shorten, asked.to_pylist())), pa.string())

    def rewrite(self, expression: Expression, value: int, trace: bool) -> str:
        """Write a step for each level of parentheses."""
        levels = LANGUAGE.steps(expression) if trace else []
        return "".join(_shorten(level) + "=" for level in levels) + _TRUTH[value]

    def read(self, written: str) -> str:
        if not self.scratchpad:
            return super().read(written)
        final = written.rpartition("=")[2]
        return {"T": "True", "F": "False"}.get(final[-1:], final)


@lru_cache(CACHED_LINES)
def _shorten(text: str) -> str:
    return "".join(_SHORT.get(word, word[0]) for word in LANGUAGE.split(text))

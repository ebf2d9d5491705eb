"""The line format of expressions, which a model may rewrite to make them easier to learn."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import pyarrow as pa

from stifel_factory.core.errors import shorten
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.expressions.language import Expression, Language, reverse_numbers
from stifel_factory.tasks.text.lines import LineFormat

CACHED_LINES = 2**18  # a line is rewritten once, not in every epoch


class ExpressionFormat(LineFormat):
    language: ClassVar[Language]
    tidies_spacing = True

    operand_digits: int = 0
    """Operands are padded to this width; 0 for none."""
    reversed: bool = False
    """Whether the model writes numbers units first."""

    @classmethod
    def fit(
        cls, prompts: pa.Array, sample: pa.Table, recipe: Recipe, scratchpad: bool, trace: bool
    ) -> tuple[Self, list[str]]:
        notes = []
        to_rewrite = _pairs(sample) if scratchpad else []
        for prompt, answer in to_rewrite:
            line = shorten(prompt + answer)
            try:
                expression, value = cls.language.parse(prompt), cls.language.final_value(answer)
            except ValueError as error:
                scratchpad = False
                notes = [f"Lines are learned as stored: {line} cannot be rewritten, as {error}."]
                break
            if trace and not cls._leads_to(expression, value):
                trace = False
                notes = [f"Training without a trace: no steps lead to the stored answer of {line}."]
        fitted = cls(
            task=recipe.task,
            reversed=scratchpad or is_reversed(recipe),
            scratchpad=scratchpad,
            trace=scratchpad and trace,
            **cls.measure(prompts, scratchpad),
        )
        return fitted, notes

    @classmethod
    def measure(cls, prompts: pa.Array, scratchpad: bool) -> dict[str, Any]:
        """Return the fields that depend on the training prompts."""
        return {}

    def rewrite(self, expression: Expression, value: int, trace: bool) -> str:
        """Return the scratchpad's answer, which ends in `value`."""
        raise NotImplementedError

    def answers(self, rows: pa.Table) -> pa.Array:
        if self.scratchpad:
            return pa.array([self._rewritten(*pair) for pair in _pairs(rows)], pa.string())
        return reverse_each(rows["answer"]) if self.reversed else super().answers(rows)

    def read(self, written: str) -> str:
        """Return the result that the model wrote, in its standard form if it is a value."""
        final = written.rpartition("=")[2].rstrip()
        final = reverse_numbers(final) if self.reversed else final
        try:
            return self.language.format(self.language.final_value(final))
        except ValueError:
            return final

    @cached_property
    def _rewritten(self) -> Callable[[str, str], str]:
        @lru_cache(CACHED_LINES)
        def rewritten(prompt: str, answer: str) -> str:
            try:
                expression, value = self.language.parse(prompt), self.language.final_value(answer)
            except ValueError:  # a row unlike those that the format was fitted to
                return reverse_numbers(answer)
            return self.rewrite(expression, value, self.trace and self._leads_to(expression, value))

        return rewritten

    @classmethod
    def _leads_to(cls, expression: Expression, value: int) -> bool:
        try:
            return cls.language.value(expression) == value
        except ValueError:
            return False


def is_reversed(recipe: Recipe) -> bool:
    """Whether a corpus stores the numbers of its answers units first."""
    return recipe.options.get("reverse") is True


def reverse_each(answers: pa.ChunkedArray) -> pa.Array:
    return pa.array(list(map(reverse_numbers, answers.to_pylist())), pa.string())


def _pairs(rows: pa.Table) -> list[tuple[str, str]]:
    return list(zip(rows["prompt"].to_pylist(), rows["answer"].to_pylist(), strict=True))

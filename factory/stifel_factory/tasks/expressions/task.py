"""A corpus task whose prompts are expressions, so that answers are compared by their value."""

from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from stifel_factory.core.errors import shorten
from stifel_factory.core.randomness import Bits
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.splits import COLUMNS
from stifel_factory.tasks.base.task import Row, RowFault
from stifel_factory.tasks.expressions.language import Language, group_of
from stifel_factory.tasks.expressions.lines import is_reversed, reverse_each
from stifel_factory.tasks.expressions.twins import twin_hashes
from stifel_factory.tasks.text.scores import Value
from stifel_factory.tasks.text.task import CorpusTask


class ExpressionTask(CorpusTask):
    columns = COLUMNS
    has_twins = True
    reading = "line"
    language: ClassVar[Language]

    def check(self, row: Row) -> bool | RowFault:
        expression = self.language.parse(row["prompt"])
        value, group = self.language.value(expression), group_of(expression)
        if not row["prompt"].endswith("="):
            return RowFault("its prompt does not end in =")
        if not self.language.comes_to(row["answer"], value):
            return RowFault(f"its answer does not come to {shorten(self.language.format(value))}")
        if row["group"] != group:
            return RowFault(
                f"its group must be the outermost operator, {group}. Put a grouping of your own "
                "into another column, for `eval --by`, or write your own check"
            )
        return super().check(row)

    def standardise(self, batch: pa.Table, recipe: Recipe) -> pa.Table:
        if not is_reversed(recipe):
            return batch
        place = batch.column_names.index("answer")
        return batch.set_column(place, "answer", reverse_each(batch["answer"]))

    def prompt_keys(self, batch: pa.Table) -> pa.ChunkedArray:
        """007+1 and 7+1 are one expression."""
        return pc.replace_substring_regex(batch["prompt"], r"\b0+(\d)", r"\1")

    def twin_hashes(self, prompt_keys: pa.ChunkedArray) -> Bits:
        return twin_hashes(self.language, prompt_keys)

    def read_input(self, text: str) -> str:
        self.language.solve(text)  # refuses what has no answer
        return self.language.prompt(text)

    def read_answer(self, text: str) -> Value:
        """What it ends in, after any steps. A plugin may store answers that are no values."""
        try:
            return self.language.final_value(text)
        except ValueError:
            return text.rpartition("=")[2].strip()

    def format(self, value: Value) -> str:
        return value if isinstance(value, str) else self.language.format(value)

    def join(self, prompt: str, answer: str) -> str:
        return prompt + self.language.space + answer

    def solve(self, prompt: str, recipe: Recipe | None) -> Value:
        return self.language.solve(prompt)

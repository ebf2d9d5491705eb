"""The base class for a task of one's own: write one example, and it does the rest."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field

from stifel_factory.core.errors import DataError, shorten
from stifel_factory.core.randomness import Rng, permuted, random_bits
from stifel_factory.core.ranges import RowRange
from stifel_factory.tasks.base.generator import Generator
from stifel_factory.tasks.base.splits import (
    DISJOINT_SHARES,
    Shares,
    read_shares,
    split_of_expression,
)
from stifel_factory.tasks.base.task import Row

Example = Sequence[str | int]

_DEFAULT_SIZE = 100_000


class TextGenerator(Generator):
    """Subclass it, declare the options as fields, write `example`, and `register` the class."""

    task = "text"
    not_for_suites = ("splits",)

    # No row depends on it, so it is not part of the recipe, and a larger one widens a dataset.
    size: int | None = Field(None, ge=1, exclude=True)
    """The number of rows, where no --range is given."""
    splits: Annotated[Shares, BeforeValidator(read_shares)] = DISJOINT_SHARES
    """Percentages of train, validation and test. No prompt is in two of them."""

    def example(self, index: int, rng: Rng) -> Example:
        """Row `index`: a prompt, its answer and, if you like, a group. Draw only from `rng`."""
        raise NotImplementedError(f"{type(self).__name__} must define example(index, rng)")

    def solve(self, prompt: str) -> str | int | None:
        """Optional: the answer, worked out from the prompt alone. It checks `example`."""
        return None

    def default_size(self) -> int:
        return _DEFAULT_SIZE

    def nth(self, index: int, count: int) -> int:
        """A number below `count`. Each comes once in the first `count` rows, in a random order."""
        return permuted((index - 1) % count, count, self.seed)

    def rows(self, start: int, stop: int) -> dict[str, Sequence[str]]:
        drawn = enumerate(random_bits(self.seed, "example", start, stop).tolist(), start)
        examples = [self._texts(self.example(index, Rng(word))) for index, word in drawn]
        if len(set(map(len, examples))) > 1:
            raise DataError(f"The generator {self.name} must give a group for all rows or none.")
        names = ("prompt", "answer", "group")
        columns: dict[str, Sequence[str]] = dict(
            zip(names, zip(*examples, strict=True), strict=False)
        )
        return columns | {"split": list(map(self._split, columns["prompt"]))}

    def check(self, index: int, row: Row) -> bool:
        solved = self.solve(row["prompt"])
        right = solved is None or str(solved).strip() == row["answer"].strip()
        return bool(right and row["split"] == self._split(row["prompt"]))

    def default_range(self) -> RowRange:
        return RowRange(1, 1 + (self.size or self.default_size()))

    def _split(self, prompt: str) -> str:
        return split_of_expression(prompt, self.splits, self.seed)

    def _texts(self, example: Example) -> tuple[str, ...]:
        fits = isinstance(example, tuple | list) and len(example) in (2, 3)
        if not (fits and all(isinstance(part, str | int) for part in example)):
            raise DataError(
                f"The generator {self.name} gave the example {shorten(repr(example))}. Return "
                "(prompt, answer) or (prompt, answer, group), each as text or an integer."
            )
        return tuple(map(str, example))

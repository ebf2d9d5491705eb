"""The set of problems that a model was trained on."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from stifel_factory.core.randomness import Bits
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.grading import Flags
from stifel_factory.tasks.base.sources import problems_of
from stifel_factory.tasks.base.task import IMPORTED_KEY, ProblemHashes


class ProblemSet:
    """Problems as sorted 64-bit hashes: of their inputs, and of any keys and twins."""

    def __init__(self, parts: Iterable[Bits] = ()) -> None:
        self.hashes: Bits = np.unique(np.concatenate([np.zeros(0, np.uint64), *parts]))

    @classmethod
    def of(cls, tables: Iterable[pa.Table], recipe: Recipe) -> "ProblemSet":
        problems = (problems_of(rows, recipe) for rows in tables if rows.num_rows)
        return cls(np.unique(part) for each in problems for part in each if part is not None)

    def has(self, problems: ProblemHashes) -> Flags:
        """Return for each row whether the set has its inputs or its key."""
        crossed = None if problems.bare_keys is None else problems.bare_keys ^ IMPORTED_KEY
        found = self._contains(problems.inputs) | self._contains(problems.keys)
        return found | self._contains(crossed)

    def has_twin_of(self, problems: ProblemHashes) -> Flags:
        return self._contains(problems.twins) & ~self.has(problems)

    def _contains(self, hashes: Bits | None) -> Flags:
        if hashes is None:
            return np.array(False)
        return self.hashes.searchsorted(hashes) < self.hashes.searchsorted(hashes, "right")

"""The scores of several samples a row: pass@k, and the majority's accuracy."""

import math
from collections import Counter
from collections.abc import Hashable

import numpy as np

from stifel_factory.tasks.base.grading import Grades
from stifel_factory.tasks.text.values import as_number


class SampleTotals:
    def __init__(self, samples: int) -> None:
        self._samples = samples
        self._rows_by_right: Counter[int] = Counter()  # by how many of a row's samples are right
        self._majority = 0.0

    def add(self, grades: Grades) -> None:
        """Add whole rows, each with its samples side by side."""
        right, has_answer, answers = (
            column.reshape(-1, self._samples)
            for column in (grades.right, ~grades.unreadable, grades.answers)
        )
        self._rows_by_right.update(right.sum(axis=1).tolist())
        for row, voters in enumerate(has_answer):
            votes = list(map(_vote, answers[row, voters].tolist()))
            if counts := Counter(votes):
                most = max(counts.values())
                # Tied answers share the credit, as if one of them were drawn.
                self._majority += np.mean(right[row, voters][[counts[v] == most for v in votes]])

    def pass_at_k(self) -> dict[str, float]:
        """Return for each k the chance that k random samples of a row hold a right one.

        This is unbiased, whereas 1 - (1 - accuracy)^k is too high.
        """
        samples, rows = self._samples, self._rows_by_right.total()

        def pass_at(k: int) -> float:
            draws = math.comb(samples, k)
            misses = (n * math.comb(samples - c, k) for c, n in self._rows_by_right.items())
            return (rows * draws - sum(misses)) / (rows * draws)

        return {str(k): pass_at(k) for k in range(1, samples + 1)}

    def majority(self) -> float:
        return float(self._majority / self._rows_by_right.total())


def _vote(answer: str | float) -> Hashable:
    """Equal numbers vote together, however they are written."""
    number = as_number(answer) if isinstance(answer, str) else None
    return answer if number is None else number

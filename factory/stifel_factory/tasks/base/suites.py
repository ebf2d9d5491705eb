"""A suite: fixed test rows of one difficulty, which are generated when they are needed."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.scores import Scores

Listed = str | int | Iterable[str | int]
"""Values as a list, or as text with commas."""

_ROWS = 1000
_MAX_ROWS = 10_000


@dataclass(frozen=True, kw_only=True)
class SuiteRequest:
    """The arguments of `evaluate` that stand in place of a dataset."""

    scale: Listed | None = None
    attacks: str | None = None
    scale_of_c: bool = False
    lengths: Listed | None = None
    grid: bool = False
    generator: str | None = None
    options: Mapping[str, object] | None = None
    """Of that generator."""
    rows: int | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.row_count <= _MAX_ROWS:
            raise UsageError(f"--rows must be from 1 to {_MAX_ROWS:,}.")

    @property
    def row_count(self) -> int:
        return _ROWS if self.rows is None else self.rows


class Suite:
    axis: str
    """The key that its scores stand under, such as `scales`."""
    name: str
    recipe: Recipe
    label: str | None = None
    """What its rows are labelled by, if not by the task's target."""

    def rows(self) -> pa.Table:
        raise NotImplementedError

    def most_digits(self) -> int:
        """Of a number in it, if that is known beforehand."""
        return 0

    def complete(self, scores: Scores, score: Callable[[pa.Table], Scores]) -> Scores:
        """Add what only the suite knows. `score` puts further rows to the model."""
        return scores


def listed(values: Listed) -> list[str]:
    parts = str(values).split(",") if isinstance(values, str | int | float) else values
    return list(dict.fromkeys(str(part).strip() for part in parts))

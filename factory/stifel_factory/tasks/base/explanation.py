"""What `explain` asks of a task, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.tasks.base.scores import Json

SCALE = "1e50"
DEGREE = 3

_MAX_DEGREE = 5
_SMALLEST_EXPONENT, _LARGEST_EXPONENT = 6, 200


@dataclass(frozen=True)
class ExplainOptions:
    label: str | None
    scale: int
    degree: int
    examples: Callable[[], pa.Table]
    """Labelled rows, for a label that the task cannot compute."""
    audit: Callable[[int], Json]
    """Audits the model on inputs of up to so many digits."""

    def __post_init__(self) -> None:
        if not 1 <= self.degree <= _MAX_DEGREE:
            raise UsageError(f"--degree must be from 1 to {_MAX_DEGREE}.")
        if not 10**_SMALLEST_EXPONENT <= self.scale <= 10**_LARGEST_EXPONENT:
            raise UsageError(
                f"--scale must be from 1e{_SMALLEST_EXPONENT} to 1e{_LARGEST_EXPONENT}."
            )


class Explanation(NamedTuple):
    metadata: Json
    lines: list[str]

"""A predictor gives answers: it is a trained model, a shortcut rule or a user's function.

What only some predictors can do is a protocol here, which callers ask for with `isinstance`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Answers = NDArray[Any]

LOSS_ROWS = 500
"""The rows of each partial sum of a loss. Equal pieces give an equal total on any workers."""


@dataclass(frozen=True)
class Unscorable:
    """Stands in for the answer to a row that cannot be put to the model. It is not a wrong one."""

    reason: str
    """Rows are counted by it, so it names the limit and not the row."""


class FailedRequest(Unscorable):
    """Stands in for a reply that a server did not give. No accuracy is reported beside one."""


class Loss(NamedTuple):
    """A model's cross entropy on stored answers, as sums."""

    nats: float = 0.0
    tokens: int = 0
    rows: int = 0

    @staticmethod
    def total(parts: Iterable["Loss"]) -> "Loss":
        return Loss(*map(sum, zip(Loss(), *parts, strict=True)))

    @staticmethod
    def in_pieces(loss: Callable[[pa.Table], "Loss"], rows: pa.Table) -> "Loss":
        return Loss.total(loss(rows.slice(i, LOSS_ROWS)) for i in range(0, len(rows), LOSS_ROWS))


class Predictor:
    def answer(self, batch: pa.Table) -> Answers:
        """Return for each row of inputs a probability, a number, a reply, or Unscorable."""
        raise NotImplementedError


@runtime_checkable
class MultiLabel(Protocol):
    """A predictor that can decide several labels."""

    def for_label(self, label: str) -> Predictor: ...


@runtime_checkable
class LengthLimited(Protocol):
    """A network that must be told how long it may write."""

    def answer_within(self, rows: pa.Table) -> Answers:
        """Answer standardised rows. It takes only their length from the stored answers."""


@runtime_checkable
class Prompted(Protocol):
    """Someone else's language model, which is slow and may be shown solved examples."""

    def answer_counting(
        self, batch: pa.Table, advance: Callable[[int], None], samples: int = 1
    ) -> Answers:
        """Return so many replies for each row, side by side, and tell `advance` as they come."""

    def usage(self) -> dict[str, int] | None:
        """Return the tokens of all its prompts and replies so far, if they are known."""

    def with_examples(self, rows: Callable[[int], pa.Table]) -> Predictor:
        """Return a predictor that takes its examples from so many standardised `rows`."""

    def metadata(self) -> dict[str, Any]:
        """Return which model it is, and how it is asked."""


@runtime_checkable
class HasLoss(Protocol):
    """A predictor that gives each stored answer a probability."""

    def cross_entropy(self, batch: pa.Table) -> Loss: ...


@runtime_checkable
class Sampler(Protocol):
    """A predictor that can draw lines at random."""

    def sample(self, count: int, seed: int) -> list[str]: ...


@runtime_checkable
class Inspectable(Protocol):
    """A predictor with insides that a report can show, such as a formula."""

    def artifacts(self) -> dict[str, Any]: ...


def answer_where_possible(
    reasons: Sequence[str | None], answer: Callable[[NDArray[np.intp]], Answers | list[str]]
) -> Answers:
    """Call `answer` with the numbers of the rows that have no reason to be Unscorable."""
    answers = np.array([reason and Unscorable(reason) for reason in reasons], object)
    if len(rows := np.flatnonzero([reason is None for reason in reasons])):
        answers[rows] = answer(rows)
    return answers

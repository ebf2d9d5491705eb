"""Whatever gives answers: a trained model, a shortcut rule or a user's function."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stifel_factory.core.errors import UsageError

Answers = NDArray[Any]


@dataclass(frozen=True)
class Unscorable:
    """Stands in for the answer to a row that cannot be put to the model. It is not a wrong one."""

    reason: str
    """Rows are counted by it, so it names the limit and not the row."""


class FailedRequest(Unscorable):
    """Stands in for a reply that a server did not give. No accuracy is reported beside one."""


class Loss(NamedTuple):
    """A language model's, on stored answers."""

    nats: float = 0.0
    tokens: int = 0
    rows: int = 0


class Predictor:
    needs_answer_length = False
    """Then scoring shows it standardised rows whole, and not only their inputs. A stored answer
    tells it how long it must be let write, and nothing else."""

    def answer(self, batch: pa.Table) -> Answers:
        """For each row of inputs: a probability, a number, the text of an answer, or Unscorable."""
        raise NotImplementedError

    def answer_counting(self, batch: pa.Table, advance: Callable[[int], None]) -> Answers:
        """A slow one tells `advance` of its rows as they are done."""
        answers = self.answer(batch)
        advance(batch.num_rows)
        return answers

    def for_label(self, label: str) -> "Predictor":
        """One that can decide several labels gives the predictor of this one."""
        return self

    def with_examples(self, rows: Callable[[int], pa.Table]) -> "Predictor":
        """One that is shown solved examples takes them from so many standardised `rows`."""
        return self

    def metadata(self) -> dict[str, Any] | None:
        """For someone else's language model: which it is, and how it is asked."""
        return None

    def cross_entropy(self, batch: pa.Table) -> Loss:
        return Loss()

    def cross_entropies(self, batch: pa.Table, size: int) -> Iterable[Loss]:
        """Of each `size` rows. Sums of the same pieces come out the same on any workers."""
        return (self.cross_entropy(batch[i : i + size]) for i in range(0, batch.num_rows, size))

    def sample(self, count: int, seed: int) -> list[str]:
        raise UsageError("Only a model that writes text, such as a gpt, can be sampled.")

    def artifacts(self) -> dict[str, Any]:
        """What a report can show of its insides."""
        return {}


def answer_where_possible(
    reasons: Sequence[str | None], answer: Callable[[NDArray[np.intp]], Answers | list[str]]
) -> Answers:
    """`answer` is given the numbers of the rows that have no obstacle. The rest are Unscorable."""
    answers = np.array([reason and Unscorable(reason) for reason in reasons], object)
    if len(rows := np.flatnonzero([reason is None for reason in reasons])):
        answers[rows] = answer(rows)
    return answers

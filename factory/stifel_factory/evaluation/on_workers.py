"""A model that answers on workers. The rows are read and the answers are counted here."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.evaluation.model import Model
from stifel_factory.jobs.ordered import Workers
from stifel_factory.tasks.base.predictor import Answers, Loss, Predictor
from stifel_factory.tasks.base.task import Task, find_task

_PIECES_A_THREAD = 10  # so that none waits long for the slowest


class OnWorkers(Predictor):
    def __init__(self, workers: Workers, model: Model, task: Task, label: str | None) -> None:
        if model.load_again is None:
            raise UsageError(
                "A language model takes no --workers or --scheduler. Raise --batch-size instead."
            )
        self._workers, self._remote = workers, _Remote(model.load_again, task.name, label)
        self.needs_answer_length = self._has_loss = (
            model.trained_on is not None and task.answers_in_text
        )

    def answer(self, batch: pa.Table) -> Answers:
        size = math.ceil(batch.num_rows / (_PIECES_A_THREAD * self._workers.threads))
        return np.concatenate(list(self._each("answer", batch, size)))

    def cross_entropies(self, batch: pa.Table, size: int) -> Iterable[Loss]:
        return self._each("cross_entropy", batch, size) if self._has_loss else ()

    def _each(self, method: str, batch: pa.Table, size: int) -> Iterator[Any]:
        # Copies, because a slice would travel with the whole table.
        rows = np.arange(batch.num_rows)
        pieces = ((method, batch.take(rows[start : start + size])) for start in rows[::size])
        return self._workers.map(self._remote, pieces)


@dataclass(frozen=True)
class _Remote:
    """A worker keeps it between calls, and so loads the model once."""

    load: Callable[[], Model]
    task: str
    label: str | None

    @cached_property
    def _predictor(self) -> Predictor:
        return self.load().predictor(find_task(self.task), self.label)

    def __call__(self, piece: tuple[str, pa.Table]) -> Any:
        return getattr(self._predictor, piece[0])(piece[1])

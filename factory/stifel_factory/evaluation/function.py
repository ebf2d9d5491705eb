"""A user's function as a predictor."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from stifel_factory.core.errors import DataError, shorten
from stifel_factory.tasks.base.predictor import (
    Answers,
    Predictor,
    Unscorable,
    answer_where_possible,
)
from stifel_factory.tasks.base.task import Task


class FunctionPredictor(Predictor):
    """It is given a list of strings for each input, and is shown no label and no attack."""

    def __init__(self, function: Callable[..., Any], task: Task) -> None:
        self._function, self._task = function, task

    def answer(self, batch: pa.Table) -> Answers:
        name = getattr(self._function, "__name__", "The function")
        try:
            returned = self._function(*(column.to_pylist() for column in batch.columns))
            if hasattr(returned, "detach"):  # a torch tensor
                returned = returned.detach().tolist()
            values = list(returned)
            answers = self._task.read_returned([v for v in values if not isinstance(v, Unscorable)])
        except Exception as error:
            raise DataError(
                f"{name} failed: {type(error).__name__}: {shorten(error, 200)}"
            ) from error
        reasons = [value.reason if isinstance(value, Unscorable) else None for value in values]
        if (count := len(answers) + len(values) - reasons.count(None)) != batch.num_rows:
            raise DataError(f"{name} gave {count:,} answers for {batch.num_rows:,} rows.")
        return answer_where_possible(reasons, lambda rows: answers) if any(reasons) else answers

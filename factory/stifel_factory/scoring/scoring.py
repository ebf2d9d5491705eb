"""Puts rows to a predictor, and its answers to the task's scorer and to a file."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from stifel_factory.core.progress import Progress
from stifel_factory.tasks.base.predictor import Answers, Loss, Predictor
from stifel_factory.tasks.base.scores import Flags, Scores
from stifel_factory.tasks.base.task import ScoringContext, Task

_BATCH_ROWS = 10_000
_LOSS_ROWS = 500


@dataclass(frozen=True)
class Scoring:
    task: Task
    predictor: Predictor
    context: ScoringContext
    write: Callable[[pa.Table], None] | None = None
    """Is given each row with its prediction."""

    def with_examples(self, rows: Callable[[int], pa.Table]) -> "Scoring":
        return replace(self, predictor=self.predictor.with_examples(rows))

    def score(self, tables: Iterable[pa.Table], title: str, expected_rows: int) -> Scores:
        task, scorer, loss = self.task, self.task.scorer(self.context), Loss()
        with Progress(title, expected_rows) as progress:
            for batch in _batches(tables):
                rows = task.standardise(batch, self.context.recipe)
                shown = rows if self.predictor.needs_answer_length else batch.select(task.inputs)
                answers = self.predictor.answer_counting(shown, progress.advance)
                scorable, right = scorer.add(batch, answers)
                for more in self.predictor.cross_entropies(rows.filter(scorable), _LOSS_ROWS):
                    loss = Loss(*map(operator.add, loss, more))
                if self.write:
                    self.write(self._with_predictions(batch, answers, scorable, right))
        return replace(
            scorer.scores(),
            cross_entropy=loss.nats / loss.tokens if loss.tokens else None,
            cross_entropy_rows=loss.rows or None,
            reading=self.context.reading,
            language_model=self.predictor.metadata(),
        )

    def _with_predictions(
        self, batch: pa.Table, answers: Answers, scorable: Flags, right: Flags
    ) -> pa.Table:
        """Both new columns are null in an unscorable row."""
        if self.task.answers_in_text or self.context.reading:
            predictions = pa.array(list(map(str, answers)), pa.string(), mask=~scorable)
        else:
            predictions = pa.array(np.where(scorable, answers, 0).astype(float), mask=~scorable)
        added = {"prediction": predictions, "correct": pa.array(right, mask=~scorable)}
        own = {f"row_{n}" if n in added else n: batch[n] for n in batch.column_names}
        return pa.table(own | added)


def _batches(tables: Iterable[pa.Table]) -> Iterable[pa.Table]:
    for table in tables:
        for start in range(0, table.num_rows, _BATCH_ROWS):
            yield table.slice(start, _BATCH_ROWS)

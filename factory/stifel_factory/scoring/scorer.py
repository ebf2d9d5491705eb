"""The one path from a predictor and rows to scores: ask, extract, grade and aggregate."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from stifel_factory.core.recipe import Recipe
from stifel_factory.scoring.grading import grader_for
from stifel_factory.scoring.totals import Seen, Totals, unfinished
from stifel_factory.tasks.base.grading import Flags, Grades, ScoringContext
from stifel_factory.tasks.base.predictor import (
    Answers,
    HasLoss,
    LengthLimited,
    Loss,
    Predictor,
    Prompted,
    Unscorable,
)
from stifel_factory.tasks.base.replies import Reading, Worked
from stifel_factory.tasks.base.scores import Accuracy, Scores
from stifel_factory.tasks.base.task import ScoredTask

_BATCH_ROWS = 10_000


@dataclass(frozen=True)
class Scorer:
    task: ScoredTask
    recipe: Recipe
    """The recipe of the rows that are scored."""
    label: str | None = None
    reading: Reading | None = None
    seen: Seen = None
    by: Sequence[str] = ()
    with_loss: bool = False
    write: Callable[[pa.Table], None] | None = None
    """Is given each batch of rows with its predictions."""
    samples: int = 1
    """The replies that a language model gives to each row."""

    def require_grader(self) -> None:
        """Refuse rows whose generator has a `score` that is not loaded."""
        grader_for(self.task, self._context)

    def score(
        self,
        predictor: Predictor,
        tables: Iterable[pa.Table],
        advance: Callable[[int], None] = lambda rows: None,
    ) -> Scores:
        """Score the predictor on rows as they are stored."""
        grader = grader_for(self.task, self._context)
        aggregator, loss = self.task.aggregator(self._context), Loss()
        prompted = predictor if isinstance(predictor, Prompted) else None
        totals = Totals(self.recipe, self.seen, self.by, bool(prompted), self.samples)
        for stored in _batches(tables, _BATCH_ROWS // self.samples):
            totals.require_columns(stored)
            rows = self.task.standardise(stored, self.recipe)
            if prompted and self.samples > 1:
                inputs = rows.select(self.task.inputs)
                replies = prompted.answer_counting(inputs, advance, self.samples)
                replies = _whole_rows(replies, self.samples)
                repeated = np.arange(len(rows)).repeat(self.samples)
                rows, stored = rows.take(repeated), stored.take(repeated)
            else:
                replies = ask(predictor, self.task, rows, advance)
            scorable = scorable_flags(replies)
            totals.add_unscorable(replies[~scorable].tolist())
            grades = Grades(np.zeros(0), np.zeros(0))
            if scorable.any():
                rows = rows if scorable.all() else rows.filter(scorable)
                grades = grader(rows, replies[scorable])
                totals.add(rows, replies[scorable], grades)
                aggregator.add(rows, replies[scorable], grades)
                if self.with_loss and isinstance(predictor, HasLoss):
                    loss = Loss.total([loss, predictor.cross_entropy(rows)])
            if self.write:
                added = self._prediction_columns(replies, scorable, grades, bool(prompted))
                if not grader.gives_partial_credit:
                    del added["score"]
                if isinstance(predictor, LengthLimited):  # a network that was trained here
                    working = [r.working if isinstance(r, Worked) else None for r in replies]
                    added["working"] = pa.array(working, pa.string())
                self.write(_with_columns(stored, added))
        shared = totals.scores()
        if shared.failure:  # no part of a failed evaluation is a score either
            aggregator, blank = self.task.aggregator(self._context), Accuracy.of(0, 0)
            shared = replace(shared, seen=blank, unseen=blank, twins=None, by=None)
        return aggregator.scores(
            replace(
                shared,
                cross_entropy=loss.nats / loss.tokens if loss.tokens else None,
                cross_entropy_rows=loss.rows or None,
                reading=self.reading,
                unreadable=shared.unreadable if self.reading else None,
                language_model=prompted.metadata() if prompted else None,
                usage=prompted.usage() if prompted else None,
            )
        )

    @property
    def _context(self) -> ScoringContext:
        return ScoringContext(self.recipe, self.label, self.reading, self.samples)

    def _prediction_columns(
        self, replies: Answers, scorable: Flags, grades: Grades, prompted: bool
    ) -> dict[str, pa.Array]:
        """Return what a file of predictions adds to each row. A missing verdict is null."""
        scores, undecided = np.zeros(len(replies)), ~scorable
        scores[scorable] = grades.scores
        if prompted:
            undecided[scorable] = unfinished(replies[scorable], grades)
        if self.reading:
            predictions = pa.array(list(map(str, replies)), pa.string(), mask=~scorable)
        else:
            predictions = pa.array(np.where(scorable, replies, 0).astype(float), mask=~scorable)
        sample = {"sample": pa.array(np.arange(len(replies)) % self.samples + 1)}
        return (sample if self.samples > 1 else {}) | {
            "prediction": predictions,
            "correct": pa.array(scores == 1, mask=undecided),
            "score": pa.array(scores, mask=undecided),
        }


def ask(
    predictor: Predictor,
    task: ScoredTask,
    rows: pa.Table,
    advance: Callable[[int], None] = lambda rows: None,
) -> Answers:
    """Return the predictor's replies to standardised rows, of which it is shown only the inputs."""
    if isinstance(predictor, Prompted):
        return predictor.answer_counting(rows.select(task.inputs), advance)
    if isinstance(predictor, LengthLimited):
        replies = predictor.answer_within(rows)
    else:
        replies = predictor.answer(rows.select(task.inputs))
    advance(rows.num_rows)
    return replies


def scorable_flags(replies: Answers) -> Flags:
    if replies.dtype != object:
        return np.ones(len(replies), bool)
    return np.array([not isinstance(reply, Unscorable) for reply in replies], bool)


def _whole_rows(replies: Answers, samples: int) -> Answers:
    """Make all samples of a row unscorable if one is, so that every row weighs the same."""
    for row in (rows := replies.reshape(-1, samples)):
        if missing := [reply for reply in row if isinstance(reply, Unscorable)]:
            row[:] = missing[0]
    return rows.reshape(-1)


def _with_columns(rows: pa.Table, added: dict[str, pa.Array]) -> pa.Table:
    own = {f"row_{name}" if name in added else name: rows[name] for name in rows.column_names}
    return pa.table(own | added)


def _batches(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    for table in tables:
        for start in range(0, table.num_rows, size):
            yield table.slice(start, size)

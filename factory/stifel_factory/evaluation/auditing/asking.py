"""Puts an audit's inputs to the model, grades the replies, and keeps count of the budget."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stifel_factory.evaluation.function import FunctionError
from stifel_factory.scoring.scorer import ask, scorable_flags
from stifel_factory.tasks.base.domain import Domain
from stifel_factory.tasks.base.grading import Grader
from stifel_factory.tasks.base.predictor import FailedRequest, Predictor, Prompted, Unscorable
from stifel_factory.tasks.base.replies import CutOff
from stifel_factory.tasks.base.task import Row, ScoredTask

Size = tuple[int | str, ...]

_CUT_OFF = Unscorable("the reply was cut off before an answer; raise --max-tokens")


class Case(NamedTuple):
    """An input of the domain, with its row."""

    size: Size
    """Shorter text is smaller, and then earlier text. Equal sizes mean equal inputs."""
    given: Any
    row: Row


class Graded(NamedTuple):
    case: Case
    reply: Any
    answer: Any
    score: float


class Asker:
    def __init__(
        self,
        task: ScoredTask,
        domain: Domain[Any],
        predictor: Predictor,
        grader: Grader,
        budget: int,
    ) -> None:
        self.domain, self.budget, self.queries = domain, budget, 0
        self.unscorable: Counter[str] = Counter()
        self.failed_requests = self.repeats = 0
        self._task, self._predictor, self._grader = task, predictor, grader
        self._has_raised = self._has_answered = False
        self.advance: Callable[[int], None] = lambda inputs: None

    @property
    def is_slow(self) -> bool:
        return isinstance(self._predictor, Prompted)

    @property
    def left(self) -> int:
        return self.budget - self.queries - self.repeats

    def case(self, given: Any) -> Case | None:
        """Return None for an input outside the domain."""
        if given is None or (row := self.domain.row(given)) is None:
            return None
        texts = [row[name] for name in self._task.inputs]
        size = (sum(map(len, texts)), *(part for text in texts for part in (len(text), text)))
        return Case(size, given, row)

    def cases(self, inputs: Iterable[Any]) -> Iterator[Case]:
        return filter(None, map(self.case, inputs))

    def ask(self, cases: Sequence[Case]) -> list[Graded]:
        """Grade those that the model can take, smallest first. The others are counted."""
        self.queries += len(cases)
        # Networks pad a batch to its longest row, so rows of one size go together.
        cases = sorted(cases, key=lambda case: (tuple(case.row), case.size))
        alike = (list(group) for _, group in groupby(cases, lambda case: tuple(case.row)))
        graded = [one for part in alike for one in self._graded(self._predictor, part)]
        return sorted(graded, key=lambda one: one.case.size)

    def ask_again(self, case: Case, predictor: Predictor) -> Graded | None:
        """Ask for one input alone. Return its grade if it is wrong again."""
        self.repeats += 1
        return next((one for one in self._graded(predictor, [case]) if one.score < 1), None)

    def _graded(self, predictor: Predictor, cases: Sequence[Case]) -> list[Graded]:
        """An input on which a function raises is wrong. Only single calls can tell which it is."""
        if self._has_raised:
            return [one for case in cases for one in self._graded_alone(predictor, case)]
        try:
            return self._graded_together(predictor, cases)
        except FunctionError:
            self._has_raised, self.repeats = True, self.repeats + len(cases)
            graded = self._graded(predictor, cases)
            if not self._has_answered:  # it is broken, and not wrong on some inputs
                raise
            return graded

    def _graded_alone(self, predictor: Predictor, case: Case) -> list[Graded]:
        try:
            return self._graded_together(predictor, [case])
        except FunctionError as error:
            return [Graded(case, f"an exception, {type(error.__cause__).__name__}", math.nan, 0)]

    def _graded_together(self, predictor: Predictor, cases: Sequence[Case]) -> list[Graded]:
        rows = pa.Table.from_pylist([case.row for case in cases])
        replies = ask(predictor, self._task, rows, self.advance)
        self._has_answered = True
        scorable = scorable_flags(replies)
        self._count(replies[~scorable].tolist())
        if not len(places := np.flatnonzero(scorable)):
            return []
        grades = self._grader(rows.take(places), replies[places])
        columns = (replies[places], grades.answers, grades.scores, grades.unreadable)
        graded = []
        for place, reply, answer, score, unreadable in zip(
            places.tolist(), *(column.tolist() for column in columns), strict=True
        ):
            if unreadable and isinstance(reply, CutOff) and self.is_slow:
                self._count([_CUT_OFF])  # the limit is ours, so it refutes nothing
            else:
                graded.append(Graded(cases[place], reply, answer, score))
        return graded

    def _count(self, replies: Sequence[Unscorable]) -> None:
        self.unscorable.update(reply.reason for reply in replies)
        self.failed_requests += sum(isinstance(reply, FailedRequest) for reply in replies)

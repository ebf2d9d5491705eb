"""The scores that all tasks share: the accuracy and its bounds, seen rows, and breakdowns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa

from stifel_factory.core.errors import UsageError, unknown
from stifel_factory.core.recipe import Recipe
from stifel_factory.scoring.samples import SampleTotals
from stifel_factory.tasks.base.grading import Flags, Grades
from stifel_factory.tasks.base.predictor import Answers, FailedRequest, Unscorable
from stifel_factory.tasks.base.replies import CutOff
from stifel_factory.tasks.base.scores import Scores, Tally
from stifel_factory.tasks.base.seen import ProblemSet
from stifel_factory.tasks.base.sources import problems_of

Seen: TypeAlias = ProblemSet | Literal["all"] | None
"""What a model was trained on: these problems, all the rows that are scored, or not known."""

_MAX_VALUES_A_COLUMN = 10_000


def unfinished(replies: Answers, grades: Grades) -> Flags:
    """Flag the replies that our limit on tokens ended before an answer. They have no verdict."""
    return _cut_off(replies) & grades.unreadable


def _cut_off(replies: Answers) -> Flags:
    return np.array([isinstance(reply, CutOff) for reply in replies], bool)


class Totals:
    def __init__(
        self, recipe: Recipe, seen: Seen, by: Sequence[str], prompted: bool, samples: int
    ) -> None:
        """`prompted` says that the model is a language model, whose replies we cut off."""
        self._recipe, self._seen, self._prompted = recipe, seen, prompted
        self._tally, self._by = Tally(samples), {column: Tally(samples) for column in by}
        self._samples, self._by_sample = samples, SampleTotals(samples)
        self._unscorable: Counter[str] = Counter()
        self._score = 0.0
        self._failed = self._unreadable = self._cut_off = self._unfinished = 0

    def require_columns(self, rows: pa.Table) -> None:
        for column in self._by.keys() - set(rows.column_names):
            raise unknown("column for --by", column, rows.column_names)

    def add_unscorable(self, replies: Sequence[Unscorable]) -> None:
        one_a_row = replies[:: self._samples]
        self._unscorable.update(reply.reason for reply in one_a_row)
        self._failed += sum(isinstance(reply, FailedRequest) for reply in one_a_row)

    def add(self, rows: pa.Table, replies: Answers, grades: Grades) -> None:
        right = grades.right
        self._tally.add("all", right)
        self._score += float(grades.scores.sum())
        self._unreadable += int(grades.unreadable.sum())
        if self._samples > 1:
            self._by_sample.add(grades)
        if replies.dtype == object:
            self._cut_off += int(_cut_off(replies).sum())
        if self._prompted:
            self._unfinished += int(unfinished(replies, grades).sum())
        if isinstance(self._seen, ProblemSet):
            seen = self._seen.has(problems := problems_of(rows, self._recipe))
            self._tally.add("seen", right[seen])
            self._tally.add("unseen", right[~seen])
            if problems.twins is not None:
                self._tally.add("twins", right[self._seen.has_twin_of(problems)])
        elif self._seen == "all":
            self._tally.add("seen", right)
        for column, tally in self._by.items():
            tally.add_by_value(rows[column], right)
            if len(tally.rows) > _MAX_VALUES_A_COLUMN:
                raise UsageError(
                    f"--by takes a column of at most {_MAX_VALUES_A_COLUMN:,} values, and {column} "
                    "has more. Use --predictions, and group that file yourself."
                )

    def scores(self) -> Scores:
        tally, failure = self._tally, self._failure()
        right, replies, unscorable = tally.right["all"], tally.rows["all"], self._unscorable.total()
        overall = replace(tally["all"], accuracy=None, interval=None) if failure else tally["all"]
        missing = unscorable * self._samples
        undecided, asked = missing + self._unfinished, replies + missing
        is_sampled = self._samples > 1 and overall.accuracy is not None
        known = tally.rows["seen"] + tally.rows["unseen"]
        has_twins = "twins" in tally.rows
        return Scores(
            **vars(overall),
            mean_score=self._score / replies if replies and not failure else None,
            unscorable=unscorable,
            unscorable_reasons=dict(self._unscorable),
            bounds=(right / asked, (right + undecided) / asked) if undecided else None,
            failure=failure,
            seen=tally["seen"],
            unseen=tally["unseen"],
            twins=tally["twins"] if has_twins else None,
            share_seen=tally.rows["seen"] / known if known else None,
            share_twins=tally.rows["twins"] / known if has_twins else None,
            by={column: part.by_name() for column, part in self._by.items()} or None,
            unreadable=self._unreadable,
            cut_off=self._cut_off or None,
            pass_at_k=self._by_sample.pass_at_k() if is_sampled else None,
            majority=self._by_sample.majority() if is_sampled else None,
        )

    def _failure(self) -> str | None:
        if self._failed:
            return (
                f"The requests failed for {self._failed:,} rows, so there is no accuracy. "
                "Run the same command again to ask for the missing replies."
            )
        if self._cut_off == self._tally.rows["all"] and self._unfinished:
            return "Every reply was cut off, so there is no accuracy. Raise --max-tokens."
        return None

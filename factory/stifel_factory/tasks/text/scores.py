"""Scores for a corpus. The stored answer is the truth, and one that cannot be read is wrong."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Protocol

import numpy as np
import pyarrow as pa

from stifel_factory.core.randomness import Bits
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.formatting import failure_line, percent
from stifel_factory.tasks.base.predictor import Answers
from stifel_factory.tasks.base.replies import Reading
from stifel_factory.tasks.base.scores import (
    Accuracy,
    Flags,
    Json,
    ScoreLine,
    Scorer,
    Scores,
    rows_by_value,
)

Value = int | str
"""An answer as it is compared: a value of the task's language, or else text."""

_FAILURES_SHOWN = 10
_DIGIT_RANGES_SHOWN = 6


class Reader(Protocol):
    """What scoring needs of a corpus task."""

    has_twins: ClassVar[bool]

    def standardise(self, batch: pa.Table, recipe: Recipe) -> pa.Table: ...

    def prompt_keys(self, batch: pa.Table) -> pa.ChunkedArray: ...

    def twin_hashes(self, prompt_keys: pa.ChunkedArray) -> Bits: ...

    def read_answer(self, text: str) -> Value: ...

    def read_reply(
        self, reply: str, reading: Reading, prompt: str, truth: Value
    ) -> Value | None: ...

    def format(self, value: Value) -> str: ...


class SeenProblems:
    """The problems that a model was trained on."""

    def __init__(self, task: Reader, rows: Iterable[pa.Table]) -> None:
        self._task, twins = task, [np.zeros(0, np.uint64)]
        self._keys: set[str] = set()
        for table in rows:
            keys = task.prompt_keys(table)
            self._keys.update(keys.to_pylist())
            if task.has_twins:
                twins.append(task.twin_hashes(keys))
        self._twins = np.sort(np.concatenate(twins))

    def has(self, keys: pa.ChunkedArray) -> Flags:
        return np.array([key in self._keys for key in keys.to_pylist()], bool)

    def has_twin_of(self, keys: pa.ChunkedArray) -> Flags:
        hashes = self._task.twin_hashes(keys)
        return self._twins.searchsorted(hashes) < self._twins.searchsorted(hashes, "right")


@dataclass(frozen=True, kw_only=True)
class CorpusScores(Scores):
    unreadable: int
    groups: dict[str, Accuracy]
    seen: Accuracy
    unseen: Accuracy
    twins: Accuracy | None = None
    """The part of `unseen` that had a twin in training."""
    share_seen: float | None
    share_twins: float | None = None
    by_digit: list[Accuracy]
    """At each place of the stored answers: a number's from its units, a text's from its start."""
    failures: list[dict[str, str]]

    @property
    def heading(self) -> str:
        return f"stored answers, {self.split}" if self.split else "stored answers"

    def lines(self, brief: bool) -> list[ScoreLine]:
        lines = [self.line("exact score"), self.seen.line("seen in training")]
        lines += [self.unseen.line("unseen")]
        lines += [self.twins.line("unseen, but a twin seen")] if self.twins else []
        lines += [part.line(f"group {name}") for name, part in self.groups.items()]
        lines += self.own_lines()
        if self.cross_entropy is not None:
            rows = f"{self.cross_entropy_rows or 0:,}"
            lines.append(ScoreLine("cross entropy", f"{self.cross_entropy:.4g}", rows=rows))
        return [*lines, ScoreLine("unreadable", "", rows=f"{self.unreadable:,}")]

    def own_lines(self) -> list[ScoreLine]:
        return []

    def notes(self, brief: bool) -> list[str]:
        failures = [] if brief else list(map(failure_line, self.failures))
        return (
            super().notes(brief)
            + self._digit_notes()
            + ["Some failures:", *failures] * bool(failures)
        )

    def _digit_notes(self) -> list[str]:
        if len(self.by_digit) < 2 or self.accuracy == 1:
            return []
        size, parts = math.ceil(len(self.by_digit) / _DIGIT_RANGES_SHOWN), []
        for start in range(0, len(self.by_digit), size):
            digits = self.by_digit[start : start + size]
            right = sum((d.accuracy or 0) * d.rows for d in digits) / sum(d.rows for d in digits)
            last = f"-{start + len(digits)}" * (len(digits) > 1)
            parts.append(f"{start + 1}{last}: {percent(right)}%")
        return [f"Right by digit  {'  '.join(parts)}"]


class CorpusScorer(Scorer):
    def __init__(
        self, task: Reader, recipe: Recipe, trained: SeenProblems | None, reading: Reading
    ) -> None:
        """`trained` is None where the training is not known."""
        super().__init__()
        self._task, self._recipe, self._trained = task, recipe, trained
        self._read: Callable[[str], Value] = lru_cache(2**16)(task.read_answer)
        self._reading = reading
        self._groups: set[str] = set()
        self._failures: list[dict[str, str]] = []
        self._unreadable = 0
        self._answers_by_length: Counter[int] = Counter()
        self._wrong_by_digit: Counter[int] = Counter()

    def judge(self, batch: pa.Table, answers: Answers) -> Flags:
        stored = self._task.standardise(batch, self._recipe)["answer"].to_pylist()
        truths = list(map(self._read, stored))
        values = self._values(list(map(str, answers)), batch["prompt"], truths)
        right = np.array([value == truth for value, truth in zip(values, truths, strict=True)])
        self._answers_by_length.update(map(len, map(self.digits, truths)))
        for row in np.flatnonzero(~right).tolist():
            self.note_wrong(values[row], truths[row])
            if len(self._failures) < _FAILURES_SHOWN:
                failure = {
                    "prompt": batch["prompt"][row].as_py(),
                    "answer": str(answers[row]),
                    "exact": self._task.format(truths[row]),
                }
                self._failures += [failure] * (failure not in self._failures)
        if "group" in batch.column_names:
            for group, rows in rows_by_value(batch["group"]).items():
                self._groups.add(group)
                self.count(("group", group), right[rows])
        if self._trained is not None:
            seen = self._trained.has(keys := self._task.prompt_keys(batch))
            self.count("seen", right[seen])
            self.count("unseen", right[~seen])
            if self._task.has_twins:
                self.count("twins", right[~seen & self._trained.has_twin_of(keys)])
        return right

    def digits(self, value: Value) -> str:
        """An answer's symbols, in the order in which their places are counted."""
        return value if isinstance(value, str) else ""

    def note_wrong(self, value: Value | None, truth: Value) -> None:
        written = self.digits(value) if value is not None and type(value) is type(truth) else ""
        self._wrong_by_digit.update(
            place
            for place, digit in enumerate(self.digits(truth))
            if written[place : place + 1] != digit
        )
        self._unreadable += value is None or (isinstance(value, str) and not isinstance(truth, str))

    def _values(
        self, replies: list[str], prompts: pa.ChunkedArray, truths: list[Value]
    ) -> list[Value | None]:
        if self._reading == "whole":
            return list(map(self._read, replies))
        read, rows = self._task.read_reply, zip(replies, prompts.to_pylist(), truths, strict=True)
        return [
            self._read(reply) if reply.isdigit() else read(reply, self._reading, prompt, truth)
            for reply, prompt, truth in rows
        ]

    def scores(self) -> CorpusScores:
        return CorpusScores(**self.overall())

    def overall(self) -> Json:
        seen, unseen = self.accuracy("seen"), self.accuracy("unseen")
        twins = self.accuracy("twins") if self._task.has_twins else None
        known = seen.rows + unseen.rows
        by_digit, rows = [], self.accuracy(None).rows
        for place in range(max(self._answers_by_length, default=0)):
            rows -= self._answers_by_length[place]
            by_digit.append(Accuracy.of(rows - self._wrong_by_digit[place], rows))
        return super().overall() | {
            "by_digit": by_digit,
            "unreadable": self._unreadable,
            "groups": {group: self.accuracy(("group", group)) for group in sorted(self._groups)},
            "seen": seen,
            "unseen": unseen,
            "twins": twins,
            "share_seen": seen.rows / known if known else None,
            "share_twins": twins.rows / known if twins and known else None,
            "failures": self._failures,
        }

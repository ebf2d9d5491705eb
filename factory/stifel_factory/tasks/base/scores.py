"""Scores: added up batch by batch, so that memory is flat, and typed until they become JSON."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import Field, dataclass, field, fields, is_dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stifel_factory.tasks.base.formatting import percent, percent_interval
from stifel_factory.tasks.base.predictor import Answers, Unscorable
from stifel_factory.tasks.base.replies import CutOff, Reading

Json = dict[str, Any]
Flags = NDArray[np.bool_]

_Z = NormalDist().inv_cdf(0.975)


class ScoreLine(NamedTuple):
    """One line of the table that `eval` prints."""

    name: str
    value: str
    interval: str = ""
    rows: str = ""


class Metric(NamedTuple):
    """One column of a report: where its number lies in the JSON of the scores."""

    path: tuple[str, ...]
    format: Callable[[float], str] = percent


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    accuracy: float | None
    rows: int
    interval: tuple[float, float] | None
    """Wilson's, at 95%. Unlike the usual ± it does not shrink to nothing at 0% and 100%."""

    @staticmethod
    def of(right: int, rows: int) -> "Accuracy":
        if not rows:
            return Accuracy(accuracy=None, rows=0, interval=None)
        centre = (right + _Z**2 / 2) / (rows + _Z**2)
        half = _Z * (right * (rows - right) / rows + _Z**2 / 4) ** 0.5 / (rows + _Z**2)
        ends = centre - half if right else 0.0, centre + half if right < rows else 1.0
        return Accuracy(accuracy=right / rows, rows=rows, interval=ends)

    def line(self, name: str) -> ScoreLine:
        return share_line(name, self.accuracy, self.interval)._replace(rows=f"{self.rows:,}")


@dataclass(frozen=True, kw_only=True)
class Scores(Accuracy):
    """What every task reports. `rows` are those that were scored, so without the unscorable."""

    unscorable: int
    unscorable_reasons: dict[str, int]
    split: str | None = field(default=None, metadata={"even_if_none": True})
    limit: int | None = None
    """The size of the sample, if not all rows were scored."""
    digest: str | None = None
    """Of the dataset or the suite."""
    cross_entropy: float | None = None
    cross_entropy_rows: int | None = None
    """It leaves out lines that are longer than the training's, or that have a new symbol."""
    reading: Reading | None = None
    unreadable: int | None = None
    """Replies in which that reading finds no answer. They are wrong."""
    cut_off: int | None = None
    language_model: Json | None = None

    @property
    def heading(self) -> str:
        """What the answers were held against."""
        raise NotImplementedError

    @property
    def error(self) -> float | None:
        """The mean absolute error, where answers are numbers."""
        return None

    def lines(self, brief: bool) -> list[ScoreLine]:
        raise NotImplementedError

    def notes(self, brief: bool) -> list[str]:
        """What stands under the table."""
        cut = f"{self.cut_off or 0:,} replies were cut off, " + (
            "and read as they are. Raise --max-tokens."
            if self.language_model
            else "as they did not end where the right answer would have. They are wrong."
        )
        return [cut] * bool(self.cut_off) + [
            f"{rows:,} rows are unscorable, and left out of every score: {reason}."
            for reason, rows in self.unscorable_reasons.items()
        ]


class Scorer:
    """A task's subclass judges the answers, and makes its Scores of the counts."""

    def __init__(self) -> None:
        self._rows: Counter[Hashable] = Counter()
        self._right: Counter[Hashable] = Counter()
        self._unscorable: Counter[str] = Counter()
        self._cut_off = 0

    def judge(self, batch: pa.Table, answers: Answers) -> Flags:
        """Which answers are right. It counts its own groups of rows."""
        raise NotImplementedError

    def scores(self) -> Scores:
        raise NotImplementedError

    def add(self, batch: pa.Table, answers: Answers) -> tuple[Flags, Flags]:
        """Returns which rows could be scored, and which are right."""
        scorable, right = np.ones(len(answers), bool), np.zeros(len(answers), bool)
        for row, answer in enumerate(answers if answers.dtype == object else ()):
            if isinstance(answer, Unscorable):
                scorable[row] = False
                self._unscorable[answer.reason] += 1
            elif isinstance(answer, CutOff):
                self._cut_off += 1
        if scorable.any():
            rows = batch if scorable.all() else batch.filter(scorable)
            right[scorable] = self.judge(rows, answers[scorable])
            self.count(None, right[scorable])
        return scorable, right

    def count(self, group: Hashable, right: Flags) -> None:
        """The group None is that of all rows."""
        self._rows[group] += len(right)
        self._right[group] += int(right.sum())

    def accuracy(self, group: Hashable) -> Accuracy:
        return Accuracy.of(self._right[group], self._rows[group])

    def overall(self) -> Json:
        """The fields that all Scores have."""
        reasons = dict(self._unscorable)
        unscorable = {"unscorable": sum(reasons.values()), "unscorable_reasons": reasons}
        return vars(self.accuracy(None)) | unscorable | {"cut_off": self._cut_off or None}


def rows_by_value(column: pa.ChunkedArray) -> dict[str, NDArray[np.intp]]:
    """The numbers of the rows that hold each value."""
    encoded = column.combine_chunks().dictionary_encode()
    codes = encoded.indices.to_numpy()
    parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(map(str, encoded.dictionary.to_pylist()), parts, strict=True))


def share_line(
    name: str, share: float | None, interval: tuple[float, float] | None = None
) -> ScoreLine:
    value = "n/a" if share is None else f"{percent(share)}%"
    return ScoreLine(name, value, percent_interval(interval) if interval else "")


def as_json(value: Any) -> Any:
    if is_dataclass(value):
        found = ((part, getattr(value, part.name)) for part in fields(value))
        return {p.name: as_json(v) for p, v in found if v is not None or not _is_optional(p)}
    if isinstance(value, dict):
        return {name: as_json(item) for name, item in value.items()}
    return list(map(as_json, value)) if isinstance(value, list | tuple) else value


def _is_optional(part: Field[Any]) -> bool:
    """Then it is left out of the JSON while it is None."""
    return part.default is None and not part.metadata.get("even_if_none")

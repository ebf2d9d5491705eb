"""The task `arithmetic`. Its answers are numbers, so a wrong one is also wrong by an amount."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from stifel_factory.tasks.arithmetic.addition import Addition
from stifel_factory.tasks.arithmetic.importer import ArithmeticImporter
from stifel_factory.tasks.arithmetic.language import LANGUAGE
from stifel_factory.tasks.arithmetic.lines import ArithmeticFormat
from stifel_factory.tasks.arithmetic.math import Math
from stifel_factory.tasks.base.scores import Metric, ScoreLine
from stifel_factory.tasks.base.task import Row
from stifel_factory.tasks.expressions.task import ExpressionTask
from stifel_factory.tasks.text.scores import CorpusScorer, CorpusScores, Value

_LARGEST_ERROR = 10**300


@dataclass(frozen=True, kw_only=True)
class ArithmeticScores(CorpusScores):
    mean_absolute_error: float | None

    @property
    def error(self) -> float | None:
        return self.mean_absolute_error

    def own_lines(self) -> list[ScoreLine]:
        return [] if self.error is None else [ScoreLine("mean absolute error", f"{self.error:.4g}")]


class ArithmeticScorer(CorpusScorer):
    _error = _without_error = 0

    def digits(self, value: Value) -> str:
        """Units first. A minus sign is the last."""
        return str(value)[::-1]

    def note_wrong(self, value: Value | None, truth: Value) -> None:
        super().note_wrong(value, truth)
        if isinstance(value, int) and isinstance(truth, int):
            self._error += min(abs(value - truth), _LARGEST_ERROR)
        else:
            self._without_error += 1

    def scores(self) -> ArithmeticScores:
        rows = self.accuracy(None).rows - self._without_error
        error = self._error / rows if rows else None
        return ArithmeticScores(**self.overall(), mean_absolute_error=error)


class ArithmeticTask(ExpressionTask):
    name = "arithmetic"
    importer = ArithmeticImporter
    language = LANGUAGE
    generators = (Addition, Math)
    line_format = ArithmeticFormat
    scorer_class = ArithmeticScorer

    def recognises(self, inputs: Sequence[str]) -> bool:
        return len(inputs) == 1 and bool(re.fullmatch(r"[\W_]*\d[\W\d_]*", inputs[0]))

    def template(self, inputs: Row, label: str | None, chat: bool) -> str:
        rounding = ", rounding each division towards zero" * ("/" in inputs["prompt"])
        return f"Calculate{rounding}, and give only the result: {{prompt}}" if chat else "{prompt}"

    def group_metrics(self, groups: Iterable[str]) -> dict[str, Metric]:
        metrics = super().group_metrics(groups)
        return dict(sorted(metrics.items(), key=lambda item: "+-*/".find(item[0][:1]) % 5))


def has_only_sums(rows: pa.Table) -> bool:
    return pc.all(pc.match_substring_regex(rows["prompt"], r"^\d+\+\d+=$")).as_py() is not False


def has_no_products(rows: pa.Table) -> bool:
    return not pc.any(pc.match_substring(rows["prompt"], "*")).as_py()

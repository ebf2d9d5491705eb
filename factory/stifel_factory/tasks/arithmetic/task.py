"""The task `arithmetic`. Its answers are numbers, so a wrong one is also wrong by an amount."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from stifel_factory.tasks.arithmetic.addition import Addition
from stifel_factory.tasks.arithmetic.language import LANGUAGE
from stifel_factory.tasks.arithmetic.lines import ArithmeticFormat
from stifel_factory.tasks.arithmetic.math import Math
from stifel_factory.tasks.base.grading import ScoringContext
from stifel_factory.tasks.base.report import Metric
from stifel_factory.tasks.base.scores import ScoreLine, Scores
from stifel_factory.tasks.base.task import Row
from stifel_factory.tasks.expressions.task import ExpressionTask
from stifel_factory.tasks.text.grader import Value
from stifel_factory.tasks.text.scores import CorpusAggregator, CorpusScores

_LARGEST_ERROR = 10**300


@dataclass(frozen=True, kw_only=True)
class ArithmeticScores(CorpusScores):
    mean_absolute_error: float | None

    @property
    def error(self) -> float | None:
        return self.mean_absolute_error

    def own_lines(self) -> list[ScoreLine]:
        return [] if self.error is None else [ScoreLine("mean absolute error", f"{self.error:.4g}")]


class ArithmeticAggregator(CorpusAggregator):
    _error = _without_error = 0

    def digits(self, value: Value) -> str:
        """Return the digits with the units first. A minus sign is the last."""
        return str(value)[::-1]

    def add_wrong(self, value: Value | None, truth: Value) -> None:
        super().add_wrong(value, truth)
        if isinstance(value, int) and isinstance(truth, int):
            self._error += min(abs(value - truth), _LARGEST_ERROR)
        else:
            self._without_error += 1

    def scores(self, shared: Scores) -> ArithmeticScores:
        rows = shared.rows - self._without_error
        error = self._error / rows if rows else None
        return ArithmeticScores(**vars(super().scores(shared)), mean_absolute_error=error)


class ArithmeticLines(ExpressionTask):
    """The capability of a task whose lines are arithmetic, with a scratchpad and longhand."""

    language = LANGUAGE
    line_format = ArithmeticFormat


class ArithmeticTask(ArithmeticLines):
    name = "arithmetic"
    generators = (Addition, Math)
    scores_type = ArithmeticScores

    def aggregator(self, context: ScoringContext) -> ArithmeticAggregator:
        return ArithmeticAggregator(self)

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

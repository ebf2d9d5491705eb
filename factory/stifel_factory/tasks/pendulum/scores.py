"""Scores for the pendulum. Its accuracy is the share of rows within 1 J."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from stifel_factory.core.limbs import to_float64
from stifel_factory.tasks.base.predictor import Answers
from stifel_factory.tasks.base.scores import Accuracy, Flags, ScoreLine, Scorer, Scores

_JOULES_COUNTED_RIGHT = 1.0


@dataclass(frozen=True, kw_only=True)
class EnergyScores(Scores):
    bias: float | None
    mean_absolute_error: float | None
    root_mean_square_error: float | None
    mean_prediction: float | None
    groups: dict[str, Accuracy]

    @property
    def heading(self) -> str:
        return "energy"

    @property
    def error(self) -> float | None:
        return self.mean_absolute_error

    def lines(self, brief: bool) -> list[ScoreLine]:
        names = ("bias", "mean_absolute_error", "root_mean_square_error", "mean_prediction")
        lines = [
            ScoreLine(n.replace("_", " "), f"{getattr(self, n):.4g} J") for n in names if self.rows
        ]
        return [*lines, self.line("within 1 J")]


class EnergyScorer(Scorer):
    def __init__(self) -> None:
        super().__init__()
        self._sums = np.zeros(4)

    def judge(self, batch: pa.Table, answers: Answers) -> Flags:
        answers = answers.astype(np.float64)
        errors = answers - to_float64(batch["energy"])
        self._sums += [errors.sum(), np.abs(errors).sum(), np.square(errors).sum(), answers.sum()]
        return np.asarray(np.abs(errors) <= _JOULES_COUNTED_RIGHT)

    def scores(self) -> EnergyScores:
        rows = self.accuracy(None).rows
        bias, absolute, square, predicted = (self._sums / rows).tolist() if rows else [None] * 4
        return EnergyScores(
            **self.overall(),
            bias=bias,
            mean_absolute_error=absolute,
            root_mean_square_error=square and square**0.5,
            mean_prediction=predicted,
            groups={},
        )

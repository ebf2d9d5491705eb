"""The scores of the pendulum. Its accuracy is the share of rows within 1 J."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from stifel_factory.core.limbs import Floats, to_float64
from stifel_factory.tasks.base.grading import Grader, Grades
from stifel_factory.tasks.base.predictor import Answers
from stifel_factory.tasks.base.scores import Aggregator, ScoreLine, Scores

_JOULES_COUNTED_RIGHT = 1.0


class EnergyGrader(Grader):
    def grade(self, rows: pa.Table, answers: Answers) -> Floats:
        errors = np.abs(answers - to_float64(rows["energy"]))
        return np.asarray(errors <= _JOULES_COUNTED_RIGHT, np.float64)


@dataclass(frozen=True, kw_only=True)
class EnergyScores(Scores):
    accuracy_name = "within 1 J"

    bias: float | None
    mean_absolute_error: float | None
    root_mean_square_error: float | None
    mean_prediction: float | None

    @property
    def heading(self) -> str:
        return "energy"

    @property
    def error(self) -> float | None:
        return self.mean_absolute_error

    def main_lines(self) -> list[ScoreLine]:
        joules = {
            "bias": self.bias,
            "mean absolute error": self.mean_absolute_error,
            "root mean square error": self.root_mean_square_error,
            "mean prediction": self.mean_prediction,
        }
        lines = [ScoreLine(name, f"{value:.4g} J") for name, value in joules.items() if self.rows]
        return lines + super().main_lines()


class EnergyAggregator(Aggregator):
    def __init__(self) -> None:
        self._sums = np.zeros(4)

    def add(self, rows: pa.Table, replies: Answers, grades: Grades) -> None:
        errors = (answers := grades.answers) - to_float64(rows["energy"])
        self._sums += [errors.sum(), np.abs(errors).sum(), np.square(errors).sum(), answers.sum()]

    def scores(self, shared: Scores) -> EnergyScores:
        rows = shared.rows
        bias, absolute, square, predicted = (self._sums / rows).tolist() if rows else [None] * 4
        return EnergyScores(
            **vars(shared),
            bias=bias,
            mean_absolute_error=absolute,
            root_mean_square_error=square and square**0.5,
            mean_prediction=predicted,
        )

"""Scores for the pendulum. Its accuracy is the share of rows within 1 J."""

import numpy as np
import pyarrow as pa

from stifel_factory.core.limbs import to_float64
from stifel_factory.scoring.predictor import Answers
from stifel_factory.scoring.tally import Scores, Tally

_JOULES_COUNTED_RIGHT = 1.0


class EnergyTally(Tally):
    def __init__(self) -> None:
        super().__init__()
        self._sums = np.zeros(4)

    def add(self, batch: pa.Table, answers: Answers) -> None:
        errors = answers - to_float64(batch["energy"])
        self.count(None, np.abs(errors) <= _JOULES_COUNTED_RIGHT)
        self._sums += [errors.sum(), np.abs(errors).sum(), np.square(errors).sum(), answers.sum()]

    def scores(self) -> Scores:
        bias, absolute, square, predicted = (self._sums / self._rows[None]).tolist()
        return self.score(None) | {
            "bias": bias,
            "mean_absolute_error": absolute,
            "root_mean_square_error": square**0.5,
            "mean_prediction": predicted,
            "groups": {},
        }

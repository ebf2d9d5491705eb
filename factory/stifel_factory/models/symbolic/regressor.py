"""A formula as a model: its training, its weights and its answers."""

from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from stifel_factory.core.errors import UsageError
from stifel_factory.core.limbs import Floats, to_float64
from stifel_factory.core.randomness import shuffled
from stifel_factory.models.folder import Job
from stifel_factory.models.symbolic.formula import Formula, Term
from stifel_factory.models.symbolic.presets import SymbolicSettings
from stifel_factory.models.symbolic.search import search
from stifel_factory.models.training import Trained, Training
from stifel_factory.tasks.base.predictor import Answers, Predictor
from stifel_factory.tasks.pendulum.energy import STATE

_ROWS_A_TERM = 4
_LARGEST_VALUE = 1e30


class Symbolic(Predictor):
    def __init__(self, formula: Formula) -> None:
        self._formula = formula

    def answer(self, batch: pa.Table) -> Answers:
        return self._formula(_states(batch))

    def artifacts(self) -> dict[str, Any]:
        return {"formula": str(self._formula)}

    @classmethod
    def load(
        cls, settings: SymbolicSettings, job: Job, weights: bytes, device: str | None
    ) -> "Symbolic":
        arrays = safetensors.numpy.load(weights)
        terms = tuple(Term(*term) for term in arrays["terms"].tolist())
        wave = Term(*arrays["wave"].tolist())
        return cls(Formula(terms, arrays["coefficients"], wave, arrays["depth"].item()))

    @classmethod
    def fit(cls, settings: SymbolicSettings, training: Training) -> Trained:
        rows = training.rows_in_memory(settings.max_shards)
        if rows.num_rows < (least := _ROWS_A_TERM * settings.max_terms):
            raise UsageError(
                f"A formula of up to {settings.max_terms} terms needs {least} rows or more, and "
                f"there are {rows.num_rows}. Build more, or lower max_terms."
            )
        # The first stages of the search read only the first rows, and a plugin's may be sorted.
        rows = rows.take(shuffled(rows.num_rows, training.job.seed, "symbolic"))
        states, energies = _states(rows), to_float64(rows["energy"])
        if not (np.abs([*states, energies]) < _LARGEST_VALUE).all():
            raise UsageError(f"Every value must be a finite number below {_LARGEST_VALUE:g}.")
        training.begin()
        results: dict[str, Any] = {"rows_seen": rows.num_rows}
        for formula in search(
            states, energies, settings.harmonics, settings.degree, settings.max_terms
        ):
            results |= {"terms": len(formula.terms), **training.accuracies(cls(formula))}
            training.log(**results)
        results["parameters"] = len(formula.terms) + any(term.divided for term in formula.terms)
        arrays = {name: np.array(value) for name, value in formula._asdict().items()}
        return Trained("weights.safetensors", safetensors.numpy.save(arrays), results)


def _states(batch: pa.Table) -> Floats:
    return np.array([to_float64(batch[name]) for name in STATE])

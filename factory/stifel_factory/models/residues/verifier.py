"""The verifier of residue experts, which gives a row the lowest of their probabilities."""

from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from stifel_factory.core.errors import DataError
from stifel_factory.models.folder import Job
from stifel_factory.models.labels import require_both_classes
from stifel_factory.models.residues.experts import Expert, cells_of, primes_below, train_expert
from stifel_factory.models.residues.presets import ResidueSettings
from stifel_factory.models.training import Trained, Training
from stifel_factory.tasks.base.predictor import Answers, Predictor
from stifel_factory.tasks.triples.definitions import SIDES, truth_of

_PRIMES_AT_ONCE = 8


class Residues(Predictor):
    def __init__(self, experts: dict[int, Expert]) -> None:
        self._experts = experts

    def answer(self, batch: pa.Table) -> Answers:
        cells = cells_of(batch, list(self._experts))
        logits = [expert(own) for expert, own in zip(self._experts.values(), cells, strict=True)]
        return np.asarray(1 / (1 + np.exp(-np.min(logits, axis=0), dtype=np.float64)))

    @classmethod
    def load(
        cls, settings: ResidueSettings, job: Job, weights: bytes, device: str | None
    ) -> "Residues":
        arrays, primes = safetensors.numpy.load(weights), primes_below(settings.primes_below)
        return cls({p: Expert(arrays[f"{p}/cells"], arrays[f"{p}/logits"]) for p in primes})

    @classmethod
    def fit(cls, settings: ResidueSettings, training: Training) -> Trained:
        rows = training.rows_in_memory(settings.max_shards)
        require_both_classes(training.task, settings.label, [rows], "The part that is read")
        is_true = truth_of(rows, settings.label)
        experts = _train(rows.filter(is_true), rows.filter(~is_true), settings)
        rejecting = [prime for prime, expert in experts.items() if expert.logits.min() < 0]
        if not rejecting:
            raise DataError(
                "The experts learned nothing: no prime tells false rows from true ones, so every "
                "row would be accepted. Give them more different true rows, of a label that is "
                "an equation."
            )
        training.begin()
        results: dict[str, Any] = {
            "rows_seen": rows.num_rows,
            "parameters": sum(len(expert.logits) for expert in experts.values()),
            **training.accuracies(cls(experts)),
        }
        training.log(**results)
        results["rejecting_primes"] = rejecting
        arrays = {
            f"{prime}/{name}": array
            for prime, expert in experts.items()
            for name, array in expert._asdict().items()
        }
        return Trained("weights.safetensors", safetensors.numpy.save(arrays), results)


def _train(true: pa.Table, false: pa.Table, settings: ResidueSettings) -> dict[int, Expert]:
    codes = (true[side].combine_chunks().dictionary_encode().indices.to_numpy() for side in SIDES)
    varying = [side for side in codes if side.any()]
    bank, experts = primes_below(settings.primes_below), {}
    for start in range(0, len(bank), _PRIMES_AT_ONCE):
        primes = bank[start : start + _PRIMES_AT_ONCE]
        cells = zip(primes, cells_of(true, primes), cells_of(false, primes), strict=True)
        for prime, true_cells, false_cells in cells:
            experts[prime] = train_expert(true_cells, false_cells, varying, settings.true_weight)
    return experts

"""Scores, added up batch by batch, so that memory is flat in the rows scored."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.core.limbs import to_float64
from stifel_factory.generators.attacks.catalogue import NO_ATTACK
from stifel_factory.scoring.predictor import THRESHOLD, Answers, Predictor
from stifel_factory.tasks.base import Task
from stifel_factory.tasks.triples import SIDES

Scores = dict[str, Any]

_MAX_DISTINCT = 100_000
_JOULES_COUNTED_RIGHT = 1.0


def score(predictor: Predictor, batches: Iterable[pa.Table], task: Task, label: str) -> Scores:
    tallies = {"triples": _TripleTally, "pendulum": _EnergyTally}
    if task.name not in tallies:
        raise UsageError(f"There are no scores for {task.name} data.")
    tally = tallies[task.name](label)
    for batch in batches:
        tally.add(batch, predictor.answer(batch.select(task.inputs), label))
    return tally.scores()


class _Tally:
    def __init__(self, label: str) -> None:
        self._label = label
        self._rows: Counter[object] = Counter()
        self._right: Counter[object] = Counter()

    def add(self, batch: pa.Table, answers: Answers) -> None:
        raise NotImplementedError

    def scores(self) -> Scores:
        raise NotImplementedError

    def _count(self, group: object, right: Answers) -> None:
        self._rows[group] += len(right)
        self._right[group] += int(right.sum())

    def _score(self, group: object) -> Scores:
        rows = self._rows[group]
        return {"accuracy": self._right[group] / rows if rows else None, "rows": rows}


class _TripleTally(_Tally):
    def __init__(self, label: str) -> None:
        super().__init__(label)
        self._distinct: dict[str, set[int]] = defaultdict(set)

    def add(self, batch: pa.Table, answers: Answers) -> None:
        # A dataset without labels holds only Stifel triples.
        truth = pl.col(self._label) if self._label in batch.column_names else pl.lit(True)
        attack = pl.col("attack") if "attack" in batch.column_names else pl.lit(NO_ATTACK)
        frame = pl.DataFrame(batch).select(
            attack=attack,
            truth=truth,
            right=truth == pl.Series(answers >= THRESHOLD),
            row=pl.struct(SIDES).hash(),
        )
        self._count(None, frame["right"].to_numpy())
        for (truth_value,), rows in frame.group_by("truth"):
            self._count(truth_value, rows["right"].to_numpy())
        for (name,), rows in frame.group_by("attack"):
            self._count(name, rows["right"].to_numpy())
            if len(seen := self._distinct[str(name)]) <= _MAX_DISTINCT:
                seen.update(rows["row"].to_list())

    def scores(self) -> Scores:
        groups: dict[str, Scores] = {
            name: self._score(name)
            | {"distinct": len(seen) if len(seen) <= _MAX_DISTINCT else None}
            for name, seen in sorted(self._distinct.items())
        }
        by_class = [self._score(truth)["accuracy"] for truth in (True, False) if self._rows[truth]]
        attacks = [name for name in groups if name != NO_ATTACK]
        return self._score(None) | {
            "label": self._label,
            "balanced_accuracy": sum(by_class) / len(by_class),
            "true_triple_rate": self._score(NO_ATTACK)["accuracy"],
            "worst_attack": min(attacks, key=lambda name: groups[name]["accuracy"], default=None),
            "groups": groups,
        }


class _EnergyTally(_Tally):
    def __init__(self, label: str) -> None:
        super().__init__(label)
        self._sums = np.zeros(4)

    def add(self, batch: pa.Table, answers: Answers) -> None:
        errors = answers - to_float64(batch["energy"])
        self._count(None, np.abs(errors) <= _JOULES_COUNTED_RIGHT)
        self._sums += [errors.sum(), np.abs(errors).sum(), np.square(errors).sum(), answers.sum()]

    def scores(self) -> Scores:
        bias, absolute, square, predicted = (self._sums / self._rows[None]).tolist()
        return self._score(None) | {
            "bias": bias,
            "mean_absolute_error": absolute,
            "root_mean_square_error": square**0.5,
            "mean_prediction": predicted,
            "groups": {},
        }

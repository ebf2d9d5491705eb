"""Sweeps: the keys that vary in each step of a run file, and every combination of their values."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import TypeVar

from stifel_factory.core.errors import UsageError, unknown
from stifel_factory.pipelines.runfile import ProducingStep, RunFile, naming

MAX_STEPS = 10_000
"""The most builds, trainings and scorings of one run, together."""

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Axis:
    """One `vary` key of one step."""

    step: str
    key: str
    values: Mapping[str, str]
    """By their labels."""


Axes = tuple[Axis, ...]


@dataclass(frozen=True)
class Variant:
    """A choice of one value, by its label, on each of some axes."""

    labels: Mapping[Axis, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return describe({name: self.labels[axis] for name, axis in self.axes().items()})

    def axes(self, taken: Iterable[str] = ()) -> dict[str, Axis]:
        """Name each axis by its key, or by STEP.KEY if another has that name."""
        named: dict[str, Axis] = {}
        for axis in self.labels:
            is_free = axis.key not in {*named, *taken}
            named[axis.key if is_free else f"{axis.step}.{axis.key}"] = axis
        return named

    def value(self, axis: Axis) -> str:
        return axis.values[self.labels[axis]]

    def on(self, axes: Axes) -> tuple[str, ...]:
        return tuple(self.labels[axis] for axis in axes)

    def options(self, step: ProducingStep, axes: Axes) -> dict[str, str]:
        """Return the values for --set of a step, whose own axes are the first of `axes`."""
        return step.set | {axis.key: self.value(axis) for axis in axes[: len(step.vary)]}

    def extended(self, axes: Axes) -> Iterator["Variant"]:
        """Yield this variant with each combination on those of `axes` that it leaves open."""
        free = [axis for axis in axes if axis not in self.labels]
        for labels in product(*(axis.values for axis in free)):
            yield Variant({**self.labels, **dict(zip(free, labels, strict=True))})


class Sweep:
    """The axes of each step that is not skipped: its own, then those of the steps that it needs.

    It counts the whole run before anything is made, and refuses one that is too large.
    """

    def __init__(self, file: RunFile) -> None:
        self.datasets: dict[str, Axes] = {}
        self.models: dict[str, Axes] = {}
        self._total = 0
        for name, dataset in file.datasets.items():
            with naming(f"[datasets.{name}]"):
                if not dataset.skip:
                    self.datasets[name] = self._count(_own_axes(name, dataset))
        for name, model in file.models.items():
            with naming(f"[models.{name}]"):
                if model.data and not model.skip:
                    find("dataset", model.data, file.datasets)
                if not model.skip and (model.data in self.datasets or not model.data):
                    axes = _own_axes(name, model) + self.datasets.get(model.data, ())
                    self.models[name] = self._count(axes, len(model.seeds))
        for name, evaluation in file.evaluations.items():
            with naming(f"[evaluations.{name}]"):
                if not evaluation.skip:
                    of_data = self.datasets.get(evaluation.data or "", ())
                    for given in dict.fromkeys(evaluation.models):
                        seeds = len(file.models[given].seeds) if given in self.models else 1
                        self._count(self.models.get(given, ()) + of_data, seeds)

    def _count(self, axes: Axes, seeds: int = 1) -> Axes:
        axes = tuple(dict.fromkeys(axes))
        self._total += seeds * prod(len(axis.values) for axis in axes)
        if self._total > MAX_STEPS:
            raise UsageError(
                f"With this step, the run has more than {MAX_STEPS:,} builds, trainings and "
                "scorings. Vary fewer values, take fewer seeds, or split the file."
            )
        return axes


def describe(labels: Mapping[str, str]) -> str:
    """Name a variant in a title. A single label needs no key."""
    if len(labels) == 1:
        return next(iter(labels.values()))
    return ", ".join(f"{key}={label}" for key, label in labels.items())


def find(what: str, name: str, steps: Mapping[str, T]) -> T:
    if name not in steps:
        raise unknown(what, name, steps)
    return steps[name]


def _own_axes(name: str, step: ProducingStep) -> Axes:
    return tuple(Axis(name, key, values) for key, values in step.vary.items())

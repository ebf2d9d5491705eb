"""From a run file to single jobs, each checked as far as it can be without doing it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from stifel_factory.core.errors import UsageError, unknown
from stifel_factory.core.randomness import require_seed
from stifel_factory.core.ranges import RowRange
from stifel_factory.dataset import Dataset
from stifel_factory.generators.registry import USER_MODULES
from stifel_factory.jobs.build import resolve
from stifel_factory.models.design import design_of
from stifel_factory.models.evaluation import require_task, suites_asked_for
from stifel_factory.models.loading import load_model
from stifel_factory.models.presets import Preset
from stifel_factory.models.run import one_class_error
from stifel_factory.models.training import choose_preset
from stifel_factory.pipelines.runfile import DatasetStep, Evaluation, ModelStep, RunFile, naming
from stifel_factory.scoring.predictor import require_label
from stifel_factory.tasks.corpus import require_split

_SAMPLE_ROWS = 1000

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class DataJob:
    name: str
    label: str
    """The value of what is varied, if anything is."""
    task: str
    sample: pa.Table
    arguments: dict[str, Any]
    """For `build`; empty for a dataset that exists at `path`."""
    identity: object = None
    path: Path | str | None = None

    def values_of(self, column: str) -> set[Any]:
        found = column in self.sample.column_names
        return set(self.sample[column].unique().to_pylist() if found else ())


@dataclass(frozen=True, eq=False)
class Training:
    data: DataJob
    preset: Preset
    seed: int
    settings: dict[str, Any]
    """All of them, with the preset's own."""


@dataclass(frozen=True, eq=False)
class ModelJob:
    name: str
    label: str
    task: str | None
    source: Training | Path | str
    """How to train it, its folder, or the name of a rule or a function."""


@dataclass(frozen=True)
class Trial:
    model: ModelJob
    data: DataJob | None

    @property
    def label(self) -> str:
        return self.model.label or (self.data.label if self.data else "")


@dataclass(frozen=True)
class Section:
    name: str
    evaluation: Evaluation
    scales: list[str]
    trials: list[Trial]

    @property
    def task(self) -> str:
        return data.task if (data := self.trials[0].data) else "triples"


class Plan:
    """A skipped step has no jobs, and so has whatever needs it."""

    def __init__(self, file: RunFile) -> None:
        self.file = file
        self.datasets: dict[str, list[DataJob]] = {}
        self.models: dict[str, list[ModelJob]] = {}
        self.sections: list[Section] = []
        for name, dataset in file.datasets.items():
            with naming(f"[datasets.{name}]"):
                self.datasets[name] = [] if dataset.skip else list(self._data_jobs(name, dataset))
        for name, model in file.models.items():
            with naming(f"[models.{name}]"):
                self.models[name] = [] if model.skip else list(self._model_jobs(name, model))
        for name, evaluation in file.evaluations.items():
            with naming(f"[evaluations.{name}]"):
                if not evaluation.skip and (section := self._section(name, evaluation)).trials:
                    self.sections.append(section)

    def _data_jobs(self, name: str, step: DatasetStep) -> Iterator[DataJob]:
        if step.path is not None:
            found = Dataset(path := step.path if "://" in step.path else self._beside(step.path))
            # An import may be sorted, so no one shard is sure to show every split.
            rows = pa.concat_tables(map(found.shard, found.sample(3)))
            yield DataJob(name, "", found.task.name, rows, {}, path=path)
            return
        for label, options in step.variants().items():
            generator, span = resolve(step.generator, step.range, options, step.seed)
            first = RowRange(span.start, min(span.stop, span.start + _SAMPLE_ROWS))
            arguments = step.model_dump(include={"generator", "range", "seed", "virtual"})
            arguments["options"] = options
            identity = generator.recipe.as_json(), str(span), step.virtual
            yield DataJob(name, label, generator.task, generator.table(first), arguments, identity)

    def _model_jobs(self, name: str, step: ModelStep) -> Iterator[ModelJob]:
        if step.path is not None:
            yield ModelJob(name, "", load_model(path := self._beside(step.path)).task, path)
            return
        for data in _named("dataset", step.data, self.datasets):
            preset = choose_preset(step.kind, step.preset, data.task, [data.sample])
            design_of(preset)  # its library must be installed
            for label, values in step.variants().items():
                _require_one_variation(label, data.label)
                settings = preset.configure(values).model_dump(mode="json")
                _require_learnable(data, settings)
                for seed in map(require_seed, step.seeds):
                    training = Training(data, preset, seed, settings)
                    yield ModelJob(name, label or data.label, data.task, training)

    def _section(self, name: str, step: Evaluation) -> Section:
        require_label(step.label)
        asked = step.split, step.scale, step.attacks, step.rows, step.scale_of_c
        scales = list(suites_asked_for(step.data is not None, *asked).ranges)
        datasets = [None] if step.data is None else _named("dataset", step.data, self.datasets)
        trials = []
        for model in (job for given in dict.fromkeys(step.models) for job in self._models(given)):
            own = model.source.data if isinstance(model.source, Training) else None
            for data in datasets:
                if own and data and own.name == data.name:
                    if own is not data:
                        continue  # of a varied dataset, each model is scored on its own
                else:
                    _require_one_variation(model.label, data.label if data else "")
                require_task(model.task, data.task if data else "triples")
                if data and step.split:
                    _require_rows_in(data, require_split(step.split))
                trials.append(Trial(model, data))
        return Section(name, step, scales, trials)

    def _models(self, name: str) -> list[ModelJob]:
        module, is_outside, _ = name.rpartition(":")
        if not is_outside:
            return _named("model", name, self.models)
        # A run file is passed around, and so it is data: only its user can bring code in.
        if module != "rule" and module not in USER_MODULES:
            raise UsageError(f"A run file imports no code. For {name}, add --plugin {module}.")
        return [ModelJob(name, "", load_model(name).task, name)]

    def _beside(self, path: str) -> Path:
        return self.file.path.parent / Path(path).expanduser()


def _named(what: str, name: str, jobs: Mapping[str, T]) -> T:
    if name not in jobs:
        raise unknown(what, name, jobs)
    return jobs[name]


def _require_one_variation(*labels: str) -> None:
    if all(labels):
        raise UsageError("Both the model and the data vary. Vary one thing at a time.")


def _require_learnable(data: DataJob, settings: dict[str, Any]) -> None:
    if data.values_of("split"):
        _require_rows_in(data, "train")
        if settings.get("keep") == "best" or settings.get("schedule") == "plateau":
            _require_rows_in(data, "validation")
    elif data.task == "triples" and (label := settings.get("label")) and not data.values_of(label):
        raise one_class_error(f"The dataset {data.name}", label, True)


def _require_rows_in(data: DataJob, split: str) -> None:
    if split not in data.values_of("split"):
        raise UsageError(f"The dataset {data.name} has no {split} rows.")

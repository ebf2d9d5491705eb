"""From a run file to single jobs, each checked as far as it can be without doing it."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from stifel_factory.core.errors import UsageError, unknown
from stifel_factory.core.files import local_path
from stifel_factory.core.plugins import USER_MODULES
from stifel_factory.core.randomness import require_seed
from stifel_factory.core.ranges import RowRange
from stifel_factory.dataset import Dataset
from stifel_factory.evaluation.language_models.model import names_a_language_model
from stifel_factory.evaluation.loading import load_model
from stifel_factory.evaluation.model import require_task
from stifel_factory.evaluation.rows import ALL
from stifel_factory.evaluation.suites import require_fitting_arguments, suites_for
from stifel_factory.jobs.build import resolve
from stifel_factory.models.custom.presets import names_a_class, require_arguments
from stifel_factory.models.preset import Settings
from stifel_factory.models.registry import find_preset
from stifel_factory.models.training import NO_VALIDATION_SPLIT, require_both_classes
from stifel_factory.pipelines.jobs import DataJob, ModelJob, Section, TrainingJob, Trial
from stifel_factory.pipelines.runfile import DatasetStep, Evaluation, ModelStep, RunFile, naming
from stifel_factory.tasks.base.splits import require_split
from stifel_factory.tasks.base.suites import Suite
from stifel_factory.tasks.base.task import Task
from stifel_factory.tasks.imported import is_import

_SAMPLE_ROWS = 1000
_SHARDS_SEARCHED = 12

T = TypeVar("T")


class Study:
    """A skipped step has no jobs, and so has whatever needs it."""

    def __init__(self, file: RunFile, device: str | None = None) -> None:
        self.file, self._device = file, device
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
                if not evaluation.skip and (section := self._section(name, evaluation)):
                    self.sections.append(section)
        if not (any(self.datasets.values()) or any(self.models.values()) or self.sections):
            raise UsageError(f"Every step is skipped at the {file.size} size.")

    def _data_jobs(self, name: str, step: DatasetStep) -> Iterator[DataJob]:
        if step.path is not None:
            yield _existing(name, step.path if "://" in step.path else self._beside(step.path))
            return
        for variant, options in step.variants().items():
            yield _to_build(name, variant, step, options)

    def _model_jobs(self, name: str, step: ModelStep) -> Iterator[ModelJob]:
        if step.path is not None:
            yield self._loaded(name, self._beside(step.path))
            return
        for data in _named("dataset", step.data, self.datasets):
            sample = islice(data.tables("train"), 1)
            preset = find_preset(step.kind, step.preset, data.task.name, sample)
            preset.import_architecture()  # its library must be installed
            for variant, values in step.variants().items():
                _require_one_variation(variant, data.variant)
                configured = preset.configure(values, data.task.label_in(data.sample.schema))
                settings = configured.model_dump(mode="json")
                label = settings.get("label") if data.task.labels else None
                _require_learnable(data, configured, label)
                if names_a_class(step.kind):
                    require_arguments(step.kind, settings["model"])
                for seed in map(require_seed, step.seeds):
                    training = TrainingJob(data, preset, seed, settings)
                    shown = variant or data.variant
                    yield ModelJob(name, shown, data.task.name, data.recipe, label, training)

    def _section(self, name: str, step: Evaluation) -> Section | None:
        request = step.suite_request
        require_fitting_arguments(step.data is not None, step.split, step.limit, request)
        self._require_one_axis(step)
        datasets = [None] if step.data is None else _named("dataset", step.data, self.datasets)
        trials, all_suites, scored_tasks = [], list[Suite](), set[Task]()
        for model in (job for given in dict.fromkeys(step.models) for job in self._models(given)):
            own = model.source.data if isinstance(model.source, TrainingJob) else None
            for data in datasets:
                if own and data and own.name == data.name:
                    if own is not data:
                        continue  # of a varied dataset, each model is scored on its own
                else:
                    _require_one_variation(model.variant, data.variant if data else "")
                task, suites = (data.task, []) if data else suites_for(request, model.recipe)
                require_task(model.task, task)
                _require_digits_fit(suites, model)
                if data and step.split not in (None, ALL):
                    _require_rows_in(data, require_split(str(step.split)))
                if task.labels and (label := step.label or model.label):
                    _require_label(task, label, data)
                if model.is_pretrained:
                    self._require_askable(model, step, task, data)
                trials.append(Trial(model, data))
                all_suites += suites
                scored_tasks.add(task)
        if len(scored_tasks) > 1:
            raise UsageError("Its models are for different tasks. Score them apart.")
        if step.scale and len({suite.recipe.generator for suite in all_suites}) > 1:
            raise UsageError("Its models would get different suites. Name one `generator`.")
        return Section(name, step, task, all_suites, trials) if trials else None

    def _require_askable(
        self, model: ModelJob, step: Evaluation, task: Task, data: DataJob | None
    ) -> None:
        assert isinstance(model.source, str)
        load_model(model.source, device=self._device).asked(step.generation).predictor(
            task, step.label
        )
        if data and step.examples:
            _require_rows_in(data, "train")

    def _require_one_axis(self, step: Evaluation) -> None:
        models = (self.file.models[name] for name in step.models if name in self.file.models)
        if len(varied := {option for model in models for option in model.vary}) > 1:
            raise UsageError(f"Its models vary {' and '.join(sorted(varied))}. Score them apart.")

    def _models(self, name: str) -> list[ModelJob]:
        if names_a_language_model(name):
            folder = name.startswith("hf:.") and self._beside(name.removeprefix("hf:")).absolute()
            return [ModelJob(name, "", None, None, None, f"hf:{folder}" if folder else name)]
        module, is_outside, _ = name.rpartition(":")
        if not is_outside:
            return _named("model", name, self.models)
        # A run file is passed around, and so it is data: only its user can bring code in.
        if module != "rule" and module not in USER_MODULES:
            raise UsageError(f"A run file imports no code. For {name}, add --plugin {module}.")
        return [self._loaded(name, name)]

    def _loaded(self, name: str, source: Path | str) -> ModelJob:
        model = load_model(source, device=self._device)
        return ModelJob(name, "", model.task, model.recipe, model.label, source)

    def _beside(self, path: str) -> Path:
        return self.file.path.parent / local_path(path)


def _existing(name: str, path: Path | str) -> DataJob:
    found = Dataset(path)
    recipe, rows = found.spec.recipe, found.spec.range
    # An import may be sorted, so that a split lies in any one shard.
    ordinals = found.sample(found.shard_count if is_import(recipe) else _SHARDS_SEARCHED)
    return DataJob(
        name, "", recipe, rows, found.shard(0), lambda: map(found.shard, ordinals), path=path
    )


def _to_build(name: str, variant: str, step: DatasetStep, options: dict[str, str]) -> DataJob:
    generator, rows = resolve(step.generator, step.range, options, step.seed)
    sample = generator.table(RowRange(rows.start, min(rows.stop, rows.start + _SAMPLE_ROWS)))
    arguments = step.model_dump(include={"generator", "range", "seed", "virtual"})

    def more() -> Iterator[pa.Table]:
        for ordinal in range(min(rows.shard_count, _SHARDS_SEARCHED)):
            yield generator.table(rows.shard(ordinal))

    arguments["options"] = options
    return DataJob(name, variant, generator.recipe, rows, sample, more, arguments)


def _named(what: str, name: str, jobs: Mapping[str, T]) -> T:
    if name not in jobs:
        raise unknown(what, name, jobs)
    return jobs[name]


def _require_one_variation(*variants: str) -> None:
    if all(variants):
        raise UsageError("Both the model and the data vary. Vary one thing at a time.")


def _require_learnable(data: DataJob, settings: Settings, label: str | None) -> None:
    has_splits = "split" in data.sample.column_names
    if has_splits:
        _require_rows_in(data, "train")
    if settings.needs_validation:
        if not has_splits:
            raise UsageError(NO_VALIDATION_SPLIT)
        _require_rows_in(data, "validation")
    settings.require_suitable(next(filter(len, data.tables("train"))), data.recipe)
    if label:
        require_both_classes(data.task, label, data.tables("train"), f"The dataset {data.name}")


def _require_label(task: Task, label: str, data: DataJob | None) -> None:
    if data:
        task.targets(data.sample[:1], label)
    elif label not in task.labels:
        raise unknown("label of a suite", label, task.labels)


def _require_rows_in(data: DataJob, split: str) -> None:
    if not data.has_split(split):
        raise UsageError(f"The dataset {data.name} has no {split} rows.")


def _require_digits_fit(suites: list[Suite], model: ModelJob) -> None:
    limit = model.source.preset.max_digits if isinstance(model.source, TrainingJob) else None
    for suite in suites:
        if limit and suite.most_digits() > limit:
            raise UsageError(f"{model.name} takes {limit} digits, and c has more at {suite.name}.")

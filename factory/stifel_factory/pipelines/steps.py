"""Carries out a study. A step's place is named by a hash of all that it depends on, so a finished
one is found again, and an edited one starts afresh without harming the old."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from stifel_factory import __version__
from stifel_factory.core.checksums import seal, unseal
from stifel_factory.core.errors import FactoryError, UsageError
from stifel_factory.core.files import replace_atomically
from stifel_factory.core.progress import log
from stifel_factory.dataset import Dataset
from stifel_factory.evaluation.evaluate import evaluate
from stifel_factory.evaluation.loading import load_model
from stifel_factory.jobs.build import build
from stifel_factory.models.custom.classes import source_digest
from stifel_factory.models.custom.presets import names_a_class
from stifel_factory.models.folder import ModelFolder
from stifel_factory.models.registry import with_newer_settings
from stifel_factory.models.train import train
from stifel_factory.pipelines.jobs import DataJob, ModelJob, Section, TrainingJob, Trial
from stifel_factory.pipelines.outcome import Outcome, artifacts, explained, training_metadata
from stifel_factory.pipelines.runfile import naming
from stifel_factory.pipelines.study import Study
from stifel_factory.shards.digest import content_digest
from stifel_factory.shards.folder import Folder
from stifel_factory.tasks.base.registry import generator_for


class Steps:
    def __init__(self, out: Path, placement: Mapping[str, Any], device: str | None) -> None:
        self._out, self._placement, self._device = out, placement, device
        self._datasets: dict[DataJob, Dataset] = {}
        self._models: dict[ModelJob, Path | str] = {}
        self.ran: list[str] = []
        self.reused: list[str] = []

    def carry_out(self, study: Study) -> dict[str, list[Outcome]]:
        """The outcomes of each section."""
        for group in ("datasets", "models", "evaluations"):
            (self._out / group).mkdir(exist_ok=True)
        for data in (job for jobs in study.datasets.values() for job in jobs):
            self._datasets[data] = Dataset(data.path or self._build(data))
        for model in (job for jobs in study.models.values() for job in jobs):
            if isinstance(model.source, TrainingJob):
                self._models[model] = self._train(model, model.source)
        return {
            section.name: [self._evaluate(section, trial) for trial in section.trials]
            for section in study.sections
        }

    def _build(self, job: DataJob) -> Path:
        identity = [job.recipe.as_json(), str(job.rows), job.arguments["virtual"]]
        if not generator_for(job.recipe).is_built_in:  # one being written keeps its version
            identity.append(content_digest(job.sample))
        out = self._folder("datasets", job.name, identity)
        with self._step(_title("dataset", job.name, job.variant), Folder(out).has_manifest()):
            build(out=out, **job.arguments, **self._placement)
            if (found := Dataset(out).spec.range) != job.rows:
                raise UsageError(f"{out} has been widened to {found.brief}. Move it away.")
        return out

    def _train(self, job: ModelJob, training: TrainingJob) -> Path:
        preset, seed, data = training.preset, training.seed, self._datasets[training.data]
        out = self._model_folder(job.name, training, data.digest)
        title = _title("model", job.name, job.variant, f"seed {seed}")
        with self._step(title, ModelFolder(out).record() is not None):
            train(
                preset.kind,
                data.folder.path,
                out,
                preset=preset.name,
                seed=seed,
                settings=training.settings,
                device=self._device if preset.uses_torch else None,
                **(self._placement if preset.uses_workers else {}),
            )
        return out

    def _model_folder(self, name: str, training: TrainingJob, data_digest: str) -> Path:
        kind, preset = training.preset.kind, training.preset.name
        source = [source_digest(kind)] if names_a_class(kind) else []

        def identity(settings: Mapping[str, Any]) -> object:
            return kind, preset, settings, training.seed, data_digest, *source

        folder = self._folder("models", name, identity(training.settings))
        # An earlier release knew fewer settings, and so named the same training otherwise.
        for other in () if folder.exists() else folder.parent.glob(f"{name}-*"):
            with suppress(FactoryError):
                job = ModelFolder(other).job()
                named_so = job and other.name.endswith(_hash(identity(job.settings)))
                if job and named_so and with_newer_settings(job).settings == training.settings:
                    return other
        return folder

    def _evaluate(self, section: Section, trial: Trial) -> Outcome:
        job, arguments = trial.model, section.arguments_for(trial.model)
        model = self._models[job] if isinstance(job.source, TrainingJob) else job.source
        data = self._datasets[trial.data] if trial.data else None
        folder = ModelFolder(model) if isinstance(model, Path) else None
        record = folder.finished_record() if folder else None
        which: object = (record.job.as_json(), record.weights_sha256) if record else model
        if record and names_a_class(record.job.kind):
            which = which, source_digest(record.job.kind)
        key = _hash((__version__, which, data and data.digest, arguments))
        path = self._out / "evaluations" / f"{key}.json"
        # A user's function or attack may have changed since, and nothing here could tell.
        is_fixed = record or str(model).startswith("rule:")
        found = _stored(path) if is_fixed and (data or section.is_built_in) else None
        seed = f"seed {record.job.seed}" if record else ""
        with self._step(
            _title("evaluation", section.name, job.name, trial.variant, seed), bool(found)
        ):
            if not found:
                began, loaded = time.perf_counter(), load_model(model, device=self._device)
                scores = evaluate(loaded, data.folder.path if data else None, **arguments)
                seconds = round(time.perf_counter() - began, 2)
                found = {
                    "scores": scores,
                    "seconds": seconds,
                    "exhibits": artifacts(loaded, data),
                }
                _store(path, found)
            if "explain" in (section.evaluation.show or ()) and "explain" not in found["exhibits"]:
                loaded = load_model(model, device=self._device)
                found["exhibits"]["explain"] = explained(loaded, data, section.evaluation.label)
                _store(path, found)
        preset = job.source.preset if isinstance(job.source, TrainingJob) else None
        metadata = training_metadata(folder, preset) if folder else None
        return Outcome(
            job.name, trial.variant, metadata, found["scores"], found["seconds"], found["exhibits"]
        )

    def _folder(self, group: str, name: str, identity: object) -> Path:
        """The name is for people. Steps that are renamed, or the same, find each other by hash."""
        key, parent = _hash(identity), self._out / group
        return min(parent.glob(f"*-{key}"), default=parent / f"{name}-{key}")

    @contextmanager
    def _step(self, title: str, finished: bool) -> Iterator[None]:
        (self.reused if finished else self.ran).append(title)
        if not finished:
            log.info("%s", title)
        with naming(title):
            yield


def _title(what: str, *parts: str) -> str:
    return f"{what} {', '.join(filter(None, parts))}"


def _hash(identity: object) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]


def _store(path: Path, found: dict[str, Any]) -> None:
    replace_atomically(path, json.dumps(seal(found)).encode(), path.parent)


def _stored(path: Path) -> dict[str, Any] | None:
    try:
        return unseal(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except ValueError:
        log.info("The stored scores in %s are damaged, so the model is scored again.", path)
        return None

"""`train` and `load_model`: from a kind and a dataset to a model's folder, and back."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from stifel_factory.core.errors import UsageError
from stifel_factory.core.extras import require_lightgbm, require_torch
from stifel_factory.core.files import PathLike, sole_writer
from stifel_factory.core.options import Options
from stifel_factory.core.progress import log
from stifel_factory.core.randomness import require_seed
from stifel_factory.core.ranges import parse_range
from stifel_factory.generators.registry import import_user_module
from stifel_factory.models.folder import Job, ModelFolder, ModelRecord
from stifel_factory.models.presets import Preset, find_preset, presets_of
from stifel_factory.models.run import Run, Trained
from stifel_factory.scoring.predictor import FunctionPredictor, Predictor
from stifel_factory.scoring.rules import Rule
from stifel_factory.streaming.reader import FOLLOW_TIMEOUT, open_dataset

ModelLike = PathLike | Predictor | Callable[..., Any]


class Design(Protocol):
    """What the class that a preset names provides."""

    def fit(self, settings: Options, run: Run) -> Trained: ...

    def load(self, settings: Options, task: str, weights: bytes) -> Predictor: ...


@dataclass(frozen=True)
class TrainResult:
    path: Path
    rows_seen: int
    seconds: float
    data_digest: str
    details: dict[str, Any]
    """`parameters` or `trees`, and what else the kind reports."""


def train(
    kind: str,
    data: PathLike,
    out: PathLike | None = None,
    *,
    preset: str | None = None,
    seed: int = 0,
    settings: Mapping[str, object] | None = None,
    follow: bool = False,
    timeout: float = FOLLOW_TIMEOUT,
    device: str | None = None,
    checkpoint_seconds: float = 10,
) -> TrainResult:
    """Train into `out` (default models/KIND). The same call again resumes, or finds it done."""
    presets_of(kind)
    dataset = open_dataset(data, follow=follow, timeout=timeout)
    chosen = choose_preset(kind, preset, dataset.task.name, map(dataset.shard, dataset.sample(3)))
    configured, design = chosen.configure(settings or {}), design_of(chosen)
    folder = ModelFolder(Path("models", kind) if out is None else out)
    rank, ranks = torchrun_rank()
    if not chosen.uses_torch and (ranks > 1 or device not in (None, "cpu")):
        raise UsageError(f"{kind} trains in one process on the CPU: use no torchrun or --device.")
    job = Job(
        format_version=1,
        kind=kind,
        preset=chosen.name,
        settings=configured.model_dump(mode="json"),
        seed=require_seed(seed),
        ranks=ranks,
        follow=follow,
        recipe=dataset.target.recipe,
        range=str(dataset.target.range),
    )
    with ExitStack() as held:
        if rank == 0:
            folder.refuse_if_foreign()
            held.enter_context(sole_writer(folder.path))
        if record := folder.record():
            _require_same_job(folder, record.job, job)
            folder.weights(record)
            log.info("%s is trained already.", folder)
        else:
            saved_job, resumed = folder.checkpoint() or (job, None)
            _require_same_job(folder, saved_job, job)
            if resumed:
                log.info("Resuming after %s rows.", f"{resumed.state['rows_seen']:,}")
            run = Run(job, dataset, folder, resumed, rank, device, checkpoint_seconds)
            record = _finish(run, design.fit(configured, run))
    details = dict(record.results)
    rows_seen, seconds = details.pop("rows_seen"), details.pop("seconds")
    return TrainResult(folder.path.absolute(), rows_seen, seconds, record.data_digest, details)


def load_model(model: ModelLike) -> Predictor:
    """A model's folder, a rule such as "rule:gap", "module:function", or a function."""
    if isinstance(model, Predictor):
        return model
    if callable(model):
        return FunctionPredictor(model)
    if isinstance(model, str) and ":" in model and not os.path.exists(model):
        module, _, name = model.rpartition(":")
        if module == "rule":
            return Rule(model)
        if not callable(function := getattr(import_user_module(module), name, None)):
            raise UsageError(f"{module} has no function {name}.")
        return load_model(function)
    folder = ModelFolder(model)
    record = folder.finished_record()
    job = record.job
    preset = find_preset(job.kind, job.preset, job.recipe.task)
    settings = preset.configure(job.settings)
    predictor = design_of(preset).load(settings, job.recipe.task, folder.weights(record))
    predictor.task, predictor.label = job.recipe.task, job.settings.get("label")
    predictor.trained_on = job.recipe, parse_range(record.data_range)
    return predictor


def torchrun_rank() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def _finish(run: Run, trained: Trained) -> ModelRecord:
    rows, digest = run.dataset.identity
    record = ModelRecord(
        job=run.job,
        data_range=str(rows),
        data_digest=digest,
        weights=trained.weights_name,
        weights_sha256=hashlib.sha256(trained.weights).hexdigest(),
        results=trained.results | {"seconds": round(run.seconds, 2)},
    )
    if run.rank == 0:
        run.folder.publish(record, trained.weights)
    return record


def _require_same_job(folder: ModelFolder, found: Job, asked: Job) -> None:
    if found != asked:
        raise UsageError(
            f"{folder} holds another model: its {found.difference(asked)}. "
            "Choose another --out, or delete it."
        )


def choose_preset(kind: str, name: str | None, task: str, sample: Iterable[pa.Table]) -> Preset:
    """Some rows of the data tell a corpus of sums, which has its own tuned preset."""
    trained = (rows.filter(pc.equal(rows["split"], "train"))["prompt"] for rows in sample)
    only_sums = task == "arithmetic" and all(
        re.fullmatch(r"\d+\+\d+=", prompt) for prompts in trained for prompt in prompts.to_pylist()
    )
    return find_preset(kind, name, task, only_sums)


def design_of(preset: Preset) -> Design:
    if preset.uses_torch:
        require_torch()
    elif preset.kind == "gbdt":
        require_lightgbm()
    module, _, name = preset.design.partition(":")
    design: Design = getattr(import_module(f"{__package__}.{module}"), name)
    return design

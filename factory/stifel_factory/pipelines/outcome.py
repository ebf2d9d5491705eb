"""What a report knows about one model on one test."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from stifel_factory.core.errors import UsageError
from stifel_factory.dataset import Dataset
from stifel_factory.evaluation.explain import explanation
from stifel_factory.evaluation.model import Model
from stifel_factory.models.custom.presets import names_a_class
from stifel_factory.models.folder import ModelFolder
from stifel_factory.models.preset import Preset
from stifel_factory.models.registry import preset_of
from stifel_factory.tasks.base.scores import Json

_SAMPLES = 8


@dataclass(frozen=True)
class Outcome:
    model: str
    variant: str
    training: dict[str, Any] | None
    """None for a rule or a function."""
    scores: Json
    seconds: float
    artifacts: dict[str, Any]

    @property
    def title(self) -> str:
        return f"{self.model}, {self.variant}" if self.variant else self.model

    @property
    def suites(self) -> dict[str, Json]:
        """The scores of each suite, by its name. Empty for a dataset."""
        by_axis = (self.scores.get(axis, {}) for axis in ("scales", "lengths", "grid"))
        return {name: scores for suites in by_axis for name, scores in suites.items()}

    def as_json(self) -> dict[str, Any]:
        """Return the outcome under the keys that report.json uses."""
        stored = {"variant": "label", "artifacts": "exhibits"}
        return {stored.get(key, key): value for key, value in asdict(self).items()}


def training_metadata(folder: ModelFolder, preset: Preset | None) -> dict[str, Any]:
    record, curve = folder.finished_record(), folder.metrics()
    job = record.job
    metadata = {"kind": job.kind, "preset": job.preset, "settings": job.settings, "seed": job.seed}
    metadata |= {"recipe": job.recipe.as_json(), "data_digest": record.data_digest}
    metadata |= {"summary": (preset or preset_of(job)).summary, **record.results}
    curve = [line for line in curve if "step" in line]
    full_steps = getattr(preset.configure({}), "steps", 0) if preset else 0
    if curve and not names_a_class(job.kind) and record.results["steps"] < full_steps:
        # The quickest line, because in a short run one validation outweighs many steps.
        pace = min(line["seconds"] / line["step"] for line in curve)
        metadata["shortened"] = {"full_steps": full_steps, "estimated_seconds": pace * full_steps}
    return metadata | {"curve": curve}


def explained(model: Model, data: Dataset | None, label: str | None) -> Json:
    """As `explain` gives it, with its `lines`. If there is no explanation, they say why."""
    try:
        metadata, lines = explanation(model, data.folder.path if data else None, label)
    except UsageError as error:
        metadata, lines = {}, [str(error)]
    return {**metadata, "lines": lines}


def artifacts(model: Model, data: Dataset | None) -> dict[str, Any]:
    """What a report can show of a model besides its scores."""
    found: dict[str, Any] = {}
    with suppress(UsageError):  # not a language model
        found["samples"] = model.sample(_SAMPLES, 0)
    if data:
        predictor = model.predictor_for(data.task)
        found |= predictor.artifacts() | data.task.artifacts(predictor, data.shard(0))
    return found

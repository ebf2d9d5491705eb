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
    exhibits: dict[str, Any]

    @property
    def title(self) -> str:
        return f"{self.model}, {self.variant}" if self.variant else self.model

    def as_json(self) -> dict[str, Any]:
        """report.json calls the variant `label`."""
        return {"label" if key == "variant" else key: value for key, value in asdict(self).items()}


def training_facts(folder: ModelFolder, preset: Preset | None) -> dict[str, Any]:
    record, curve = folder.finished_record(), folder.metrics()
    job = record.job
    facts = {"kind": job.kind, "preset": job.preset, "settings": job.settings, "seed": job.seed}
    facts |= {"recipe": job.recipe.as_json(), "data_digest": record.data_digest}
    facts |= {"summary": (preset or preset_of(job)).summary, **record.results}
    curve = [line for line in curve if "step" in line]
    full_steps = getattr(preset.configure({}), "steps", 0) if preset else 0
    if curve and not names_a_class(job.kind) and record.results["steps"] < full_steps:
        # The quickest line, because in a short run one validation outweighs many steps.
        pace = min(line["seconds"] / line["step"] for line in curve)
        facts["shortened"] = {"full_steps": full_steps, "estimated_seconds": pace * full_steps}
    return facts | {"curve": curve}


def explained(model: Model, data: Dataset | None, label: str | None) -> Json:
    """As `explain` gives it, with its `lines`. If there is no explanation, they say why."""
    try:
        facts, lines = explanation(model, data.folder.path if data else None, label)
    except UsageError as error:
        facts, lines = {}, [str(error)]
    return {**facts, "lines": lines}


def exhibits(model: Model, data: Dataset | None) -> dict[str, Any]:
    """What a report can show of a model besides its scores."""
    found: dict[str, Any] = {}
    with suppress(UsageError):  # not a language model
        found["samples"] = model.sample(_SAMPLES, 0)
    if data:
        predictor = model.predictor_for(data.task)
        found |= predictor.exhibits() | data.task.exhibits(predictor, data.shard(0))
    return found

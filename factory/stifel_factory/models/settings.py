"""Kinds, their settings and their presets, as data. Imports neither torch nor LightGBM."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from stifel_factory.core.errors import UsageError, unknown
from stifel_factory.core.options import Options, parse_options

Label = Literal["is_stifel", "is_pythagorean"]


class TreeSettings(Options):
    features: Literal["exact", "float64", "raw"] = "exact"
    """c − b, b / a and log |a² + b² − c²|, exactly or in float64; or a, b and c alone."""
    label: Label = "is_stifel"
    """What to learn from triples."""
    trees: int = Field(200, ge=1, le=100_000)
    """The number of trees; with loop=continued, the number added for each shard."""
    leaves: int = Field(31, ge=2, le=100_000)
    """Leaves a tree."""
    learning_rate: float = Field(0.1, gt=0)
    """The weight of each tree."""
    feature_fraction: float = Field(1.0, gt=0, le=1)
    """The share of the features that a tree may use."""
    loop: Literal["summary", "continued"] = "summary"
    """Fit once, to a summary of all rows; or add trees shard by shard, in quadratic time."""
    max_shards: int | None = Field(None, ge=1)
    """Stop after this many shards."""


class NetworkSettings(Options):
    steps: int = Field(2000, ge=1)
    """Optimiser steps. The data is repeated as needed."""
    batch_size: int = Field(256, ge=1, le=100_000)
    """Rows a step, on each rank."""
    learning_rate: float = Field(3e-3, gt=0)
    """The peak, after a warm-up; it then falls to 0 in a straight line."""
    weight_decay: float = Field(0.01, ge=0)
    """AdamW's, on matrices."""
    width: int = Field(64, ge=1, le=8192)
    """The size of an embedding."""
    layers: int = Field(2, ge=1, le=64)
    """The depth."""


class TransformerSettings(NetworkSettings):
    heads: int = Field(4, ge=1)
    """Attention heads."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """The share of activations dropped in training."""

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        return self


class VerifierSettings(TransformerSettings):
    label: Label = "is_stifel"
    """What to learn."""


class AlignedSettings(VerifierSettings):
    window: int = Field(2, ge=1, le=64)
    """How many columns a layer sees: its own, and those just below it."""


class Preset(NamedTuple):
    kind: str
    name: str
    tasks: tuple[str, ...]
    summary: str
    design: str
    """The class that builds it, as module:name under models/."""
    settings: type[Options]
    values: Mapping[str, object] = {}

    def configure(self, values: Mapping[str, object]) -> Options:
        return parse_options(self.settings, {**self.values, **values}, f"{self.kind} {self.name}")


_TREES = "gbdt.trees:Trees"

# For each kind and task, the first is the default.
PRESETS = (
    Preset(
        "gbdt",
        "default",
        ("triples", "pendulum"),
        "A fixed number of trees, fitted to every row of the stream.",
        _TREES,
        TreeSettings,
    ),
    Preset(
        "gbdt",
        "paper",
        ("triples", "pendulum"),
        "The study's loop: ten more trees for each shard, on float64 features.",
        _TREES,
        TreeSettings,
        {
            "features": "float64",
            "loop": "continued",
            "trees": 10,
            "learning_rate": 0.05,
            "feature_fraction": 0.9,
            "max_shards": 1000,
        },
    ),
    Preset(
        "transformer",
        "aligned",
        ("triples",),
        "Local attention over columns of digits; the worst column decides.",
        "neural.aligned:Aligned",
        AlignedSettings,
        {"layers": 1, "weight_decay": 0.1},
    ),
    Preset(
        "transformer",
        "siamese",
        ("triples",),
        "The study's model: one encoder for a, b and c, 175,425 parameters.",
        "neural.siamese:Siamese",
        VerifierSettings,
        {"dropout": 0.1, "batch_size": 128, "learning_rate": 2e-3, "steps": 3000},
    ),
    Preset(
        "transformer",
        "regressor",
        ("pendulum",),
        "Reads the digits of a pendulum's state and gives its energy.",
        "neural.regressor:Regressor",
        TransformerSettings,
        {"batch_size": 128, "steps": 3000},
    ),
    Preset(
        "cell",
        "default",
        ("triples",),
        "Learns one step of long multiplication, which a fixed loop applies.",
        "neural.cell:Cell",
        NetworkSettings,
        {"width": 128, "batch_size": 64, "steps": 1500, "learning_rate": 1e-2},
    ),
)


def presets_of(kind: str) -> list[Preset]:
    if not (found := [preset for preset in PRESETS if preset.kind == kind]):
        raise unknown("kind of model", kind, dict.fromkeys(preset.kind for preset in PRESETS))
    return found


def find_preset(kind: str, name: str | None, task: str) -> Preset:
    presets = presets_of(kind)
    named = [preset for preset in presets if name in (None, preset.name)]
    if name is not None and not named:
        raise unknown(f"{kind} preset", name, (preset.name for preset in presets))
    for preset in named:
        if task in preset.tasks:
            return preset
    tasks = " or ".join(dict.fromkeys(task for preset in named for task in preset.tasks))
    raise UsageError(
        f"{kind}{f' {name}' if name else ''} learns from {tasks} data, and this is {task} data."
    )

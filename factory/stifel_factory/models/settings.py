"""What `--set` can change, for each kind of model. Imports neither torch nor LightGBM."""

from typing import Literal, Self

from pydantic import Field, model_validator

from stifel_factory.core.options import Options

Label = Literal["is_stifel", "is_pythagorean"]

SIAMESE_DIGITS = 128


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
    """The highest that the schedule reaches."""
    schedule: Literal["linear", "constant", "plateau"] = "linear"
    """linear warms up and falls to 0; plateau halves when validation stalls six times."""
    weight_decay: float = Field(0.01, ge=0)
    """AdamW's, on matrices."""
    width: int = Field(64, ge=1, le=8192)
    """The size of an embedding."""
    layers: int = Field(2, ge=1, le=64)
    """The depth."""
    clip: float = Field(1.0, ge=0)
    """The largest norm of a gradient; 0 for no limit."""

    @model_validator(mode="after")
    def _can_see_a_plateau(self) -> Self:
        if self.schedule == "plateau" and not isinstance(self, LoopSettings):
            raise ValueError("schedule=plateau needs a validation split, which only a corpus has")
        return self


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


class LoopSettings(Options):
    """Choices of the training loop that only the GPT offers."""

    optimiser: Literal["adamw", "muon"] = "adamw"
    """muon updates the blocks' matrices, and leaves the rest to AdamW."""
    updates_a_batch: int = Field(1, ge=1, le=16)
    """Optimiser steps on each gradient."""
    validate_every: int = Field(500, ge=1)
    """Steps between scores on the first 2,000 validation rows."""
    keep: Literal["last", "best"] = "last"
    """best keeps the weights with the lowest validation loss."""


class GptSettings(LoopSettings, NetworkSettings):
    heads: int = Field(4, ge=1)
    """Attention heads, each of width // heads."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """The share of attention weights and block outputs dropped in training."""
    style: Literal["coursework", "gpt2"] = "gpt2"
    """ReLU and no bias on query, key and value; or GELU with it."""
    initial_scale: float = Field(0.02, gt=0)
    """The standard deviation of the first weights."""
    window: int = Field(0, ge=0, le=4096)
    """Train on windows of this many tokens over joined lines; 0 for a line a row."""
    tokens: Literal["characters", "words"] = "characters"
    """With words, a whole word or number is one token."""
    mask: bool = True
    """Take the loss on answers only."""
    constrained: bool = False
    """Decode only digits, as many as the longest answer has."""
    scratchpad: bool = False
    """Rewrite lines with padded operands and reversed results, and read answers back."""
    trace: bool = False
    """With scratchpad, learn to write steps before the result."""
    precision: Literal["auto", "float32"] = "auto"
    """auto trains in bfloat16 where the hardware has it."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.heads > self.width:
            raise ValueError("there cannot be more heads than width")
        if self.scratchpad and (self.tokens == "words" or self.constrained):
            raise ValueError("tokens=words and constrained need scratchpad=false")
        return self


class NoSettings(Options):
    pass

"""The settings that all networks have. It needs no torch."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from stifel_factory.models.preset import Settings

MAX_STEPS = 10**9
MAX_PARAMETERS = 10**9
_LARGEST_FACTOR = 1e30  # the optimisers compute in float32

_Beta = Annotated[float, Field(ge=0, lt=1)]


def _split_pair(given: object) -> object:
    parts = given.split(",") if isinstance(given, str) else given
    if not (isinstance(parts, list | tuple) and len(parts) == 2):
        raise ValueError("give two numbers, such as 0.9,0.98")
    return parts


class LoopSettings(Settings):
    steps: int = Field(2000, ge=1, le=MAX_STEPS)
    """Optimiser steps. The data is repeated as needed."""
    batch_size: int = Field(256, ge=1, le=100_000)
    """Rows a step, on each rank."""
    learning_rate: float = Field(3e-3, gt=0, le=_LARGEST_FACTOR)
    """The peak of the schedule."""
    schedule: Literal["linear", "cosine", "constant", "plateau"] = "linear"
    """linear and cosine warm up for 5% of the steps and then fall to 0; plateau halves the rate
    when validation stalls six times."""
    betas: Annotated[tuple[_Beta, _Beta], BeforeValidator(_split_pair)] = (0.9, 0.999)
    """AdamW's two decay rates, such as 0.9,0.98."""
    weight_decay: float = Field(0.01, ge=0, le=_LARGEST_FACTOR)
    """Decoupled weight decay, on matrices only."""
    clip: float = Field(1.0, ge=0, le=_LARGEST_FACTOR)
    """The largest norm of a gradient; 0 for no limit."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    """muon updates the hidden matrices, and leaves the rest to AdamW."""
    updates_a_batch: int = Field(1, ge=1, le=16)
    """Optimiser steps on each gradient."""
    validate_every: int = Field(500, ge=1)
    """Steps between scores on 1,000 training rows and 2,000 validation rows."""
    keep: Literal["last", "best"] = "last"
    """best keeps the weights with the lowest validation loss."""
    keep_every: int = Field(0, ge=0)
    """Keep the model of every so many steps, in MODEL/checkpoints; 0 for none."""

    @property
    def needs_validation(self) -> bool:
        return self.keep == "best" or self.schedule == "plateau"


class NetworkSettings(LoopSettings):
    width: int = Field(64, ge=1, le=8192)
    """The size of an embedding."""
    layers: int = Field(2, ge=1, le=64)
    """The depth."""

    def matrices_a_layer(self) -> int:
        """How many matrices of width × width a layer has."""
        return 12

    @model_validator(mode="after")
    def _is_not_too_large(self) -> Self:
        if (size := self.matrices_a_layer() * self.width**2 * self.layers) > MAX_PARAMETERS:
            raise ValueError(
                f"that is about {size:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
                "Lower width or layers"
            )
        return self

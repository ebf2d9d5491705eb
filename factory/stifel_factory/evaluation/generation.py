"""How a model is asked, and how its replies are read: arguments of `evaluate` and `predict`."""

from typing import Any

from pydantic import Field

from stifel_factory.core.options import Options, parse_options
from stifel_factory.tasks.base.replies import Reading


class GenerationConfig(Options):
    """None leaves it to the model and the task. All but `reading` are for language models."""

    reading: Reading | None = None
    template: str | None = None
    examples: int = Field(0, ge=0, le=1000)
    max_tokens: int | None = Field(None, ge=1, le=10**6)
    chat: bool | None = None
    batch_size: int = Field(16, ge=1, le=1024)
    cache: bool | None = None

    @property
    def changes(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


def take_generation(arguments: dict[str, Any]) -> GenerationConfig:
    """Removes its own from the arguments."""
    own = {name: arguments.pop(name, None) for name in GenerationConfig.model_fields}
    return parse_options(
        GenerationConfig, {n: v for n, v in own.items() if v is not None}, "evaluation"
    )

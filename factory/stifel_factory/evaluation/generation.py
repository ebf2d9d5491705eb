"""How a language model is asked, and how any model's replies are read."""

from typing import Annotated, Any, Self

from pydantic import Field, JsonValue, model_validator

from stifel_factory.core.options import Flag, Options
from stifel_factory.tasks.base.replies import Reading


class GenerationConfig(Options):
    """None leaves the choice to the model and the task. Only `reading` is for every model."""

    reading: Annotated[Reading | None, Flag("RULE")] = None
    """Where a reply's answer is: line, prose or whole. Default: prose in a chat."""
    template: Annotated[str | None, Flag("TEXT", escapes=True)] = None
    r"""A language model's question, such as 'Q: {prompt}\nA:'. Default: the task's."""
    system: Annotated[str | None, Flag("TEXT", escapes=True)] = None
    """A language model's system prompt. Without a chat, it stands before the text."""
    examples: Annotated[int, Flag("N")] = Field(0, ge=0, le=1000)
    """Solved rows of the train split to show a language model first. Default: 0."""
    max_tokens: Annotated[int | None, Flag("N")] = Field(None, ge=1, le=10**6)
    """The longest reply. Default: by the input's length."""
    temperature: Annotated[float | None, Flag("T")] = Field(None, ge=0, le=100)
    """Sample at this temperature. Default: 0, which is greedy, or 1 with --samples."""
    samples: Annotated[int, Flag("K")] = Field(1, ge=1, le=1024)
    """Replies to draw for each row, for pass@k and the majority. Default: 1."""
    request: Annotated[dict[str, JsonValue], Flag("KEY=JSON", takes_json=True)] = Field({})
    """A further field for a server, such as top_p=0.9. A null removes the field."""
    chat: bool | None = None
    """Ask in the turns of a chat, or let the model continue the text. Default: chat if it can."""
    batch_size: Annotated[int, Flag("N")] = Field(16, ge=1, le=1024)
    """Prompts that are put to a language model at once. Default: 16."""
    cache: bool | None = None
    """Keep and reuse a language model's replies. Default: for hf:, and for a server only to
    resume an unfinished run."""

    @model_validator(mode="after")
    def _samples_differ(self) -> Self:
        if self.samples > 1 and self.temperature == 0:
            raise ValueError("at temperature 0 all samples are the same, so raise --temperature")
        return self

    @property
    def changes(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

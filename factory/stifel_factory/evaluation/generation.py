"""How a language model is asked, and how any model's replies are read."""

from typing import Annotated, Any

from pydantic import Field

from stifel_factory.core.options import Flag, Options
from stifel_factory.tasks.base.replies import Reading


class GenerationConfig(Options):
    """None leaves the choice to the model and the task. Only `reading` is for every model."""

    reading: Annotated[Reading | None, Flag("RULE")] = None
    """Where a reply's answer is: line, prose or whole. Default: prose in a chat."""
    template: Annotated[str | None, Flag("TEXT", escapes=True)] = None
    r"""A language model's question, such as 'Q: {prompt}\nA:'. Default: the task's."""
    examples: Annotated[int, Flag("N")] = Field(0, ge=0, le=1000)
    """Solved rows of the train split to show a language model first. Default: 0."""
    max_tokens: Annotated[int | None, Flag("N")] = Field(None, ge=1, le=10**6)
    """The longest reply. Default: by the input's length."""
    chat: bool | None = None
    """Ask in the turns of a chat, or let the model continue the text. Default: chat if it can."""
    batch_size: Annotated[int, Flag("N")] = Field(16, ge=1, le=1024)
    """Prompts that are put to a language model at once. Default: 16."""
    cache: bool | None = None
    """Keep and reuse a language model's replies. Default: for hf:, and for a server only to
    resume an unfinished run."""

    @property
    def changes(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

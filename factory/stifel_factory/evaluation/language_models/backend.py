"""The interface to a language model: requests go in, and completions come out."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

from stifel_factory.tasks.base.predictor import Unscorable
from stifel_factory.tasks.base.scores import Json


class Request(NamedTuple):
    """Everything that shapes one reply, apart from the model."""

    prompt: str | tuple[str, ...]
    """Text to continue, or the turns of a chat, of which the user has the first and the last."""
    max_tokens: int
    system: str | None = None
    temperature: float | None = None
    """None is greedy, if the model allows that."""
    sample: int = 0
    """Tells apart the samples of one prompt."""
    extra: str = "{}"
    """Further fields of the request, as JSON."""

    @property
    def messages(self) -> list[dict[str, str]]:
        roles = ("user", "assistant")
        turns = [{"role": roles[i % 2], "content": turn} for i, turn in enumerate(self.prompt)]
        return [{"role": "system", "content": self.system}, *turns] if self.system else turns


class Completion(NamedTuple):
    text: str
    reached_limit: bool
    has_thoughts: bool
    """Whether tokens went into reasoning, which a server may keep out of the text."""
    temperature: float | None
    """None if the server chose it."""
    prompt_tokens: int | None
    completion_tokens: int | None


Completed = Iterator[Mapping[Request, Completion | Unscorable]]


class Backend:
    has_known_weights: ClassVar[bool]
    """Whether `identity` changes with the weights, so that a stored reply never goes stale."""
    heals_tokens: ClassVar[bool]
    """Whether the model may extend the prompt's last token, as from `=` to `=-`."""

    def chats(self, wish: bool | None) -> bool:
        """Decide whether the model is asked in turns."""
        raise NotImplementedError

    def check_fields(self, fields: Json) -> None:
        """Refuse those fields of --request that this backend cannot honour."""
        raise NotImplementedError

    def metadata(self) -> Json:
        """Describe the model for the scores."""
        raise NotImplementedError

    def identity(self) -> object:
        """Name the model for the cache, which stores only a hash of this."""
        return self.metadata()

    def complete(self, requests: Sequence[Request], batch_size: int) -> Completed:
        """Yield the replies as they are done, in any order."""
        raise NotImplementedError

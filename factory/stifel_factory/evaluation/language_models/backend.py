"""All that is needed of a language model: greedy replies to prompts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from stifel_factory.tasks.base.predictor import Unscorable
from stifel_factory.tasks.base.scores import Json


class Request(NamedTuple):
    prompt: str | tuple[str, ...]
    """Text to go on from, or the turns of a chat, of which the user has the first and the last."""
    max_tokens: int

    @property
    def messages(self) -> list[dict[str, str]]:
        roles = ("user", "assistant")
        return [{"role": roles[i % 2], "content": turn} for i, turn in enumerate(self.prompt)]


class Completion(NamedTuple):
    text: str
    reached_limit: bool


Completed = Iterator[Mapping[Request, Completion | Unscorable]]


class Backend:
    def chats(self, wish: bool | None) -> bool:
        """Whether it is asked in turns."""
        raise NotImplementedError

    def metadata(self) -> Json:
        """What the scores say of the model."""
        raise NotImplementedError

    def identity(self) -> object:
        """All that a reply depends on besides the request. Only its hash is ever stored."""
        return self.metadata()

    def complete(self, requests: Sequence[Request], batch_size: int) -> Completed:
        """In any order, as many at a time as are done."""
        raise NotImplementedError

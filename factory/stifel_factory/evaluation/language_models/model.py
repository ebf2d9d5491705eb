"""A language model as a Model. The task words its questions and reads its replies."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.evaluation.language_models.backend import Completion, Request
from stifel_factory.evaluation.language_models.client import Client
from stifel_factory.evaluation.language_models.local import Local
from stifel_factory.evaluation.language_models.prompts import Prompter
from stifel_factory.evaluation.language_models.server import Served
from stifel_factory.evaluation.model import Model
from stifel_factory.tasks.base.capabilities import Promptable, require
from stifel_factory.tasks.base.predictor import Answers, Predictor, Unscorable
from stifel_factory.tasks.base.replies import CutOff, Reading
from stifel_factory.tasks.base.scores import Json
from stifel_factory.tasks.base.task import ScoredTask

_TOKENS_STEP = 32
_TOKENS_FOR_PROSE = 224


def names_a_language_model(name: str) -> bool:
    return name.startswith(("hf:", "openai:"))


def load_language_model(name: str, device: str | None) -> Model:
    scheme, _, own_name = name.partition(":")
    if not own_name:
        raise UsageError(f"Name the model after {scheme}:, such as {scheme}:Qwen/Qwen2.5-0.5B.")
    backend = Local(own_name, device) if scheme == "hf" else Served(own_name)
    return LanguageModel(lambda task: Predictor(), client=Client(backend))


@dataclass(frozen=True, kw_only=True)
class LanguageModel(Model):
    client: Client
    is_pretrained = True

    def reading_for(self, task: ScoredTask) -> Reading:
        return self.generation.reading or (
            "prose" if self.client.backend.chats(self.generation.chat) else "line"
        )

    def predictor(self, task: ScoredTask, label: str | None) -> Predictor:
        return _Asker(self, require(task, Promptable, "A language model"), label)


class _Asker(Predictor):
    def __init__(self, model: LanguageModel, task: Promptable, label: str | None) -> None:
        self._model, self._task, self._label, self._generation = (
            model,
            task,
            label,
            model.generation,
        )
        self._reading = model.reading_for(task)
        chat = model.client.backend.chats(model.generation.chat)
        self._prompter = Prompter(task, label, model.generation.template, chat)

    def with_examples(self, rows: Callable[[int], pa.Table]) -> Predictor:
        asker = _Asker(self._model, self._task, self._label)
        if self._generation.examples:
            asker._prompter.choose_examples(rows, self._generation.examples)
        return asker

    def metadata(self) -> Json:
        asked = self._generation.model_dump(include={"examples", "max_tokens"})
        worded = {"chat": self._prompter.chat, "template": self._prompter.template}
        return self._model.client.backend.metadata() | worded | asked

    def answer(self, batch: pa.Table) -> Answers:
        return self.answer_counting(batch, lambda rows: None)

    def answer_counting(self, batch: pa.Table, advance: Callable[[int], None]) -> Answers:
        limits = (self._max_tokens(sum(map(len, row.values()))) for row in batch.to_pylist())
        requests = list(map(Request, self._prompter.prompts(batch), limits))
        rows = Counter(requests)
        replies: dict[Request, Completion | Unscorable] = {}

        def on_reply(request: Request, reply: Completion | Unscorable) -> None:
            replies[request] = reply
            advance(rows[request])

        config = self._generation
        self._model.client.complete(list(rows), config.batch_size, config.cache, on_reply)
        return np.array([self._marked(replies[request]) for request in requests], object)

    def _max_tokens(self, characters: int) -> int:
        """By default, room to repeat the inputs and answer: in steps, so rows share a batch."""
        max_length = _TOKENS_STEP * math.ceil(2 * characters / _TOKENS_STEP + 0.25)
        return self._generation.max_tokens or max_length + _TOKENS_FOR_PROSE * (
            self._reading != "line"
        )

    def _marked(self, reply: Completion | Unscorable) -> str | Unscorable:
        if isinstance(reply, Unscorable):
            return reply
        line_ended = self._reading == "line" and "\n" in reply.text.lstrip()
        return CutOff(reply.text) if reply.reached_limit and not line_ended else reply.text

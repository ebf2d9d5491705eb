"""A language model as a Model. The task words its questions and reads its replies."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.core.progress import log
from stifel_factory.evaluation.language_models.backend import Backend, Completion, Request
from stifel_factory.evaluation.language_models.cache import ReplyCache
from stifel_factory.evaluation.language_models.local import Local
from stifel_factory.evaluation.language_models.prompts import Prompter
from stifel_factory.evaluation.language_models.server import Served
from stifel_factory.evaluation.model import Model
from stifel_factory.tasks.base.predictor import Answers, Predictor, Unscorable
from stifel_factory.tasks.base.replies import CutOff, Reading
from stifel_factory.tasks.base.scores import Json
from stifel_factory.tasks.base.task import Task

_TOKENS_STEP = 32
_TOKENS_FOR_PROSE = 224


def names_a_language_model(name: str) -> bool:
    return name.startswith(("hf:", "openai:"))


def load_language_model(name: str, device: str | None) -> Model:
    scheme, _, own_name = name.partition(":")
    if not own_name:
        raise UsageError(f"Name the model after {scheme}:, such as {scheme}:Qwen/Qwen2.5-0.5B.")
    backend = Local(own_name, device) if scheme == "hf" else Served(own_name)
    replies = cache(lambda: ReplyCache(backend.identity()))
    return LanguageModel(lambda task: Predictor(), backend=backend, replies=replies)


@dataclass(frozen=True, kw_only=True)
class LanguageModel(Model):
    backend: Backend
    replies: Callable[[], ReplyCache]
    is_pretrained = True

    def reading_for(self, task: Task) -> Reading:
        return self.generation.reading or (
            "prose" if self.backend.chats(self.generation.chat) else "line"
        )

    def predictor(self, task: Task, label: str | None) -> Predictor:
        self.require_task(task)
        return _Asker(self, task, label)


class _Asker(Predictor):
    def __init__(self, model: LanguageModel, task: Task, label: str | None) -> None:
        self._model, self._task, self._label, self._generation = (
            model,
            task,
            label,
            model.generation,
        )
        self._reading = model.reading_for(task)
        chat = model.backend.chats(model.generation.chat)
        self._prompter = Prompter(task, label, model.generation.template, chat)

    def with_examples(self, rows: Callable[[int], pa.Table]) -> Predictor:
        asker = _Asker(self._model, self._task, self._label)
        if self._generation.examples:
            asker._prompter.choose_examples(rows, self._generation.examples)
        return asker

    def metadata(self) -> Json:
        asked = self._generation.model_dump(include={"examples", "max_tokens"})
        worded = {"chat": self._prompter.chat, "template": self._prompter.template}
        return self._model.backend.metadata() | worded | asked

    def answer(self, batch: pa.Table) -> Answers:
        return self.answer_counting(batch, lambda rows: None)

    def answer_counting(self, batch: pa.Table, advance: Callable[[int], None]) -> Answers:
        limits = (self._max_tokens(sum(map(len, row.values()))) for row in batch.to_pylist())
        requests = list(map(Request, self._prompter.prompts(batch), limits))
        rows, kept = Counter(requests), self._model.replies() if self._generation.cache else None
        replies: dict[Request, Completion | Unscorable] = {}
        if kept and (replies := {asked: r for asked in rows if (r := kept.get(asked))}):
            log.info("%s of %s replies are from the cache.", f"{len(replies):,}", f"{len(rows):,}")
            advance(sum(rows[request] for request in replies))
        if missing := [request for request in rows if request not in replies]:
            for done in self._model.backend.complete(missing, self._generation.batch_size):
                for request, reply in done.items():
                    if kept and isinstance(reply, Completion):
                        kept.add(request, reply)
                replies |= done
                advance(sum(rows[request] for request in done))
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

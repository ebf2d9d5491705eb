"""What every corpus task does, and the task `text`, which adds nothing to it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from stifel_factory.core.errors import FactoryError
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.formatting import three_places
from stifel_factory.tasks.base.predictor import Answers
from stifel_factory.tasks.base.registry import generator_for
from stifel_factory.tasks.base.replies import Reading
from stifel_factory.tasks.base.scores import Metric
from stifel_factory.tasks.base.splits import SPLITS
from stifel_factory.tasks.base.task import (
    Prediction,
    Row,
    RowFault,
    ScoringContext,
    Task,
    find_task,
)
from stifel_factory.tasks.text.algorithms import Algorithms
from stifel_factory.tasks.text.gcd import Gcd
from stifel_factory.tasks.text.generator import TextGenerator
from stifel_factory.tasks.text.importer import TextImporter
from stifel_factory.tasks.text.lines import LineFormat
from stifel_factory.tasks.text.modular import Modular
from stifel_factory.tasks.text.reading import NUMBERS, Notation, read_text
from stifel_factory.tasks.text.scores import CorpusScorer, SeenProblems, Value

_TWIN_METRICS = {"share twins": Metric(("share_twins",)), "on twins": Metric(("twins", "accuracy"))}


class CorpusTask(Task):
    columns: ClassVar[tuple[str, ...]] = ("prompt", "answer", "split")
    inputs = ("prompt",)
    target = "answer"
    answers_in_text = True
    views = ("groups", "bigram", "samples", "failures")
    line_format: ClassVar[type[LineFormat]] = LineFormat
    scorer_class: ClassVar[type[CorpusScorer]] = CorpusScorer
    notation: ClassVar[Notation] = NUMBERS

    def check(self, row: Row) -> bool | RowFault:
        if not (isinstance(row["prompt"], str) and isinstance(row["answer"], str)):
            return RowFault("its prompt and answer must be strings")
        return row["split"] in SPLITS or RowFault(f"its split must be one of {', '.join(SPLITS)}")

    def as_text(self, stored: Sequence[str]) -> tuple[Sequence[str], str]:
        return ("prompt", "answer"), ""

    def prompt_keys(self, batch: pa.Table) -> pa.ChunkedArray:
        return batch["prompt"]

    def split_typed(self, words: Sequence[str]) -> list[str]:
        return [" ".join(words)]

    def read_returned(self, returned: list[Any]) -> Answers:
        return np.array(returned, object).reshape(-1)

    def read_answer(self, text: str) -> Value:
        """Two answers are the same if this gives the same for both."""
        return text.strip()

    def read_reply(
        self, reply: str, reading: Reading, prompt: str, truth: Value | None
    ) -> Value | None:
        """The answer in it, if there is one. `truth` tells only what form an answer has."""
        if reading == "whole":
            return self.read_answer(reply)
        if self.notation.is_plain_value(form := "" if truth is None else self.format(truth)):
            found = self.notation.read(reply, reading, prompt)
        else:
            found = read_text(reply, reading, lines=form.count("\n") + 1)
        return None if found is None else self.read_answer(found)

    def template(self, inputs: Row, label: str | None, chat: bool) -> str:
        return "{prompt}"

    def written_answers(self, batch: pa.Table, label: str | None) -> list[str]:
        return list(batch["answer"].to_pylist())

    def format(self, value: Value) -> str:
        return str(value)

    def join(self, prompt: str, answer: str) -> str:
        """A prompt and an answer that has been read, as one line for people."""
        return prompt + answer

    def solve(self, prompt: str, recipe: Recipe | None) -> Value | None:
        """The exact answer to a typed prompt, if the generator of `recipe` knows it."""
        with suppress(Exception):  # it is not loaded, or this is not its prompt
            if recipe and isinstance(generator := generator_for(recipe), TextGenerator):
                answer = generator.solve(prompt)
                return None if answer is None else self.read_answer(str(answer))
        return None

    def prediction(
        self,
        inputs: Mapping[str, str],
        answers: Mapping[str, Any],
        recipe: Recipe | None,
        reading: Reading | None,
    ) -> Prediction:
        prompt, answer = inputs["prompt"], answers[self.target]
        value = self.solve(prompt, recipe)
        exact = None if value is None else self.format(value)
        read = self.read_reply(str(answer), reading or self.reading, prompt, value)
        right = None if value is None else read == value
        lines = [f"model: {str(answer) or 'no answer'}", f"exact: {exact or 'not known'}"]
        metadata = {"prompt": prompt, "answer": answer, "exact": exact, "right": right}
        metadata |= {"reading": reading, "read": None if read is None else self.format(read)}
        if str(answer).strip() != (metadata["read"] or ""):
            lines.insert(1, f"read ({reading}): {metadata['read'] or 'no answer'}")
        return Prediction(metadata, lines)

    def scorer(self, context: ScoringContext) -> CorpusScorer:
        trained = context.training_rows and _trained(self, context.training_rows)
        return self.scorer_class(self, context.recipe, trained, context.reading or self.reading)

    def metrics(self, scales: Sequence[str]) -> dict[str, Metric]:
        return {
            "exact score": Metric(("accuracy",)),
            "share seen": Metric(("share_seen",)),
            "on seen": Metric(("seen", "accuracy")),
            "on unseen": Metric(("unseen", "accuracy")),
            **(_TWIN_METRICS if self.has_twins else {}),
            "validation loss": Metric(("validation_loss",), three_places),
            "parameters": Metric(("parameters",), "{:,.0f}".format),
        }


class TextTask(CorpusTask):
    name = "text"
    importer = TextImporter
    generators = (Modular, Gcd, Algorithms)


def corpus_task(name: str) -> CorpusTask:
    task = find_task(name)
    assert isinstance(task, CorpusTask), "a preset takes only the tasks that it states"
    return task


@lru_cache(maxsize=1)  # a model is scored on one suite after the other
def _trained(task: CorpusTask, rows: Callable[[], Iterable[pa.Table]]) -> SeenProblems | None:
    try:
        return SeenProblems(task, rows())
    except FactoryError:  # an import, or a plugin that is not loaded
        return None

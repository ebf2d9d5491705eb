"""A task owns all that is particular to its rows. Code above `tasks/` only asks it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from stifel_factory.core.errors import UsageError, unknown
from stifel_factory.core.limbs import Floats, to_float64
from stifel_factory.core.randomness import Bits
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.explanation import ExplainOptions, Explanation
from stifel_factory.tasks.base.importer import Importer
from stifel_factory.tasks.base.predictor import Answers, Predictor
from stifel_factory.tasks.base.replies import Reading
from stifel_factory.tasks.base.scores import Json, Metric, Scorer
from stifel_factory.tasks.base.suites import Suite, SuiteRequest

Row = Mapping[str, Any]


@dataclass(frozen=True)
class RowFault:
    """What a row check returns in place of False, to say what is wrong. It counts as false."""

    cause: str

    def __bool__(self) -> bool:
        return False


class ScoringContext(NamedTuple):
    """What is asked of a model, apart from the rows themselves."""

    recipe: Recipe
    """Of those rows."""
    label: str | None = None
    training_rows: Callable[[], Iterable[pa.Table]] | None = None
    """What the model was trained on. It raises FactoryError if that cannot be known."""
    reading: Reading | None = None
    """How the answers are found in the model's replies, if it writes text."""


class Prediction(NamedTuple):
    """A model's answer to one typed input, beside the exact one."""

    metadata: Json
    lines: list[str]


class Task:
    """As it stands, the task of rows that can be built and streamed, but not learned or scored."""

    name: ClassVar[str] = "custom"
    columns: ClassVar[tuple[str, ...]] = ()
    """The columns that a dataset of this task has at least."""
    inputs: ClassVar[tuple[str, ...]] = ()
    """The columns that a model is shown."""
    target: ClassVar[str] = ""
    """The column that it learns. Where there are labels, another one may be chosen."""
    labels: ClassVar[tuple[str, ...]] = ()
    """For a task of yes or no: the labels that it can compute from the inputs."""
    answers_in_text: ClassVar[bool] = False
    """Otherwise an answer is a number, or the probability of a yes."""
    reading: ClassVar[Reading] = "whole"
    """Of the text that a user's function returns."""
    generators: ClassVar[tuple[type, ...]] = ()
    importer: ClassVar[type[Importer] | None] = None
    """What makes its rows of a user's file."""
    rules: ClassVar[Mapping[str, Predictor]] = {}
    """Shortcuts to hold a model against, by name. Each has a docstring."""
    has_scales: ClassVar[bool] = False
    has_twins: ClassVar[bool] = False
    views: ClassVar[tuple[str, ...]] = ()
    """What a report can show of this task, besides what it shows of any."""

    # Rows

    def check(self, row: Row) -> bool | RowFault:
        """Whether a row's mathematics and labels are right, by plain Python integers."""
        return True

    def standardise(self, batch: pa.Table, recipe: Recipe) -> pa.Table:
        """The rows with their stored answers in the order in which people write them."""
        return batch

    def as_text(self, stored: Sequence[str]) -> tuple[Sequence[str], str]:
        """The columns of a row's line in a text file, and what stands between them."""
        return self.columns or stored, " "

    def prompt_keys(self, batch: pa.Table) -> pa.ChunkedArray | None:
        """For a task with held-out splits: text that is equal just for the same problem."""
        return None

    def twin_hashes(self, prompt_keys: pa.ChunkedArray) -> Bits:
        """If it `has_twins`: equal for problems that differ only in an order of no account."""
        raise NotImplementedError

    # Learning

    def label_in(self, schema: pa.Schema) -> str | None:
        """The label of such rows when none is named: the first of its own, or their only one."""
        stored = [field.name for field in schema if field.type == pa.bool_() and self.labels]
        own = [label for label in self.labels if label in stored]
        return (own or stored)[0] if own or len(stored) == 1 else None

    def targets(self, batch: pa.Table, label: str | None) -> Floats:
        """What a model of numbers or of yes and no should output."""
        return to_float64(batch[self.target])

    def features(self, batch: pa.Table, kind: str) -> dict[str, Floats]:
        """What a model of numbers, such as trees, is shown."""
        return {name: to_float64(batch[name]) for name in self.inputs}

    # Asking a model

    def read_input(self, text: str) -> str:
        """What a user typed, as it would stand in an input column. Raises ValueError."""
        return text

    def split_typed(self, words: Sequence[str]) -> list[str]:
        """A command line's words as one text for each input."""
        if len(words) != len(self.inputs):
            words = " ".join(words).replace(",", " ").split()
        if len(words) != len(self.inputs):
            names = " ".join(self.inputs)
            raise UsageError(f"This model takes {len(self.inputs)} numbers: {names}.")
        return [word.rstrip(",") for word in words]

    def recognises(self, inputs: Sequence[str]) -> bool:
        """Whether one row's inputs look like its own. A user's function names no task."""
        return len(inputs) == len(self.inputs)

    def read_returned(self, returned: list[Any]) -> Answers:
        """What a user's function returned. Raises ValueError with what is wrong with it."""
        answers = np.array(returned, np.float64).reshape(-1)
        if not np.isfinite(answers).all():
            raise ValueError("it gave NaN or an infinity")
        return answers

    def template(self, inputs: Row, label: str | None, chat: bool) -> str:
        """The question for a language model, with each input's name in braces."""
        raise UsageError(f"A language model cannot be scored on {self.name} data.")

    def written_answers(self, batch: pa.Table, label: str | None) -> list[str]:
        """The right replies to those questions, for standardised rows."""
        raise NotImplementedError

    def prediction(
        self,
        inputs: Mapping[str, str],
        answers: Mapping[str, Any],
        recipe: Recipe | None,
        reading: Reading | None,
    ) -> Prediction:
        """`answers` are by label, or under `target`. `recipe` is that of the model's training."""
        raise NotImplementedError

    def explain(self, predictor: Predictor, options: ExplainOptions) -> Explanation:
        """The law that a model has learned."""
        raise UsageError(f"There is no way to explain a model of the task {self.name}.")

    # Scoring

    def scorer(self, context: ScoringContext) -> Scorer:
        raise NotImplementedError

    def suites_by_scale(self, request: SuiteRequest, recipe: Recipe | None) -> list[Suite]:
        """If it `has_scales`. `recipe` is that of the model's training."""
        raise NotImplementedError

    def metrics(self, scales: Sequence[str]) -> dict[str, Metric]:
        """The columns of a report's main table, on a dataset or by scale. The first leads."""
        raise NotImplementedError

    def group_metrics(self, groups: Iterable[str]) -> dict[str, Metric]:
        return {group: Metric(("groups", group, "accuracy")) for group in sorted(groups)}

    def artifacts(self, predictor: Predictor, rows: pa.Table) -> Json:
        """What its own views need besides the scores."""
        return {}


TASKS: dict[str, Task] = {}
"""The tasks by name. The package `tasks` fills it, since this module knows none of them."""


def tasks() -> Mapping[str, Task]:
    return TASKS


def find_task(name: str) -> Task:
    if name not in tasks():
        raise unknown("task", name, tasks())
    return tasks()[name]

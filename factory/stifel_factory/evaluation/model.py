"""A model as users hold it: a predictor, and what is known of its training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import pyarrow as pa

from stifel_factory.core.errors import UsageError, shorten
from stifel_factory.core.ranges import RowRange
from stifel_factory.core.recipe import Recipe
from stifel_factory.evaluation.generation import GenerationConfig
from stifel_factory.tasks.base.predictor import Predictor, Unscorable
from stifel_factory.tasks.base.replies import Reading
from stifel_factory.tasks.base.task import Task, find_task, tasks

InputColumn = Sequence[str | int]


@dataclass(frozen=True)
class Model:
    predictor_for: Callable[[Task], Predictor]
    task: str | None = None
    """None for one that takes any, such as a user's function."""
    label: str | None = None
    """The label it was trained for, if it knows only one."""
    trained_on: tuple[Recipe, RowRange] | None = None
    load_again: "Callable[[], Model] | None" = None
    """Small enough to send to a worker."""
    generation: GenerationConfig = field(default_factory=GenerationConfig)
    is_pretrained: ClassVar[bool] = False
    """Then it is someone else's language model, and nobody can tell what it has seen."""

    def __call__(self, *columns: InputColumn, label: str | None = None) -> list[Any]:
        """Answer for lists of inputs: a, b and c, a pendulum's state, or prompts."""
        if any(isinstance(column, str | int) for column in columns):
            raise UsageError("Give each input as a list, even of one value.")
        if columns and not any(map(len, columns)):
            return []
        task = self.task_of([str(next(iter(column), "")) for column in columns])
        if self.label and label not in (None, self.label):
            raise UsageError(
                f"This model learned {self.label}. Train one with --set label={label}."
            )
        if len(columns) != len(task.inputs) or len(set(map(len, columns))) != 1:
            raise UsageError(f"Give lists of equal length for {', '.join(task.inputs)}.")
        batch = typed_rows(task, columns)
        answers = self.predictor(task, self.label_for(task, label)).answer(batch).tolist()
        for row, answer in enumerate(answers):
            if isinstance(answer, Unscorable):
                typed = shorten(" ".join(str(column[row]) for column in columns))
                raise UsageError(f"Cannot put {typed} to the model: {answer.reason}.")
        return list(answers)

    def sample(self, count: int, seed: int) -> list[str]:
        """Lines that it draws at random."""
        predictor = self.predictor_for(find_task(self.task)) if self.task else Predictor()
        return predictor.sample(count, seed)

    @property
    def recipe(self) -> Recipe | None:
        return self.trained_on[0] if self.trained_on else None

    def predictor(self, task: Task, label: str | None) -> Predictor:
        self.require_task(task)
        predictor = self.predictor_for(task)
        return predictor.for_label(label) if label else predictor

    def asked(self, generation: GenerationConfig) -> "Model":
        for name in () if self.is_pretrained else sorted(generation.changes.keys() - {"reading"}):
            raise UsageError(f"The option {name} is for language models: hf:NAME or openai:NAME.")
        return replace(self, generation=self.generation.model_copy(update=generation.changes))

    def reading_for(self, task: Task) -> Reading | None:
        """None if it answers in numbers. One that was trained here gives nothing but an answer."""
        if task.answers_in_text:
            return self.generation.reading or ("whole" if self.trained_on else task.reading)
        if self.generation.reading:
            raise UsageError("This model answers in numbers, not in text. Leave out --reading.")
        return None

    def label_for(self, task: Task, asked: str | None, of_rows: str | None = None) -> str | None:
        """The label that it is scored on: by default the one that it learned, else the rows'."""
        if task.labels:
            return asked or self.label or of_rows or task.target
        # One that some task computes is let pass, because scripts give it whatever the data.
        if asked and not any(asked in other.labels for other in tasks().values()):
            raise UsageError(f"There are no labels in {task.name} data; leave out --label.")
        return None

    def require_task(self, task: Task) -> None:
        require_task(self.task, task)

    def task_of(self, inputs: Sequence[str]) -> Task:
        """Its own task. If it names none, then one row of inputs tells."""
        if self.task:
            return find_task(self.task)
        for task in tasks().values():
            if task.inputs and task.recognises(inputs):
                return task
        raise UsageError(f"No task has {len(inputs)} inputs.")


def require_task(models_task: str | None, task: Task) -> None:
    if not task.inputs:
        raise UsageError(
            f"There are no scores for {task.name} data. Give its generator a task, such as text."
        )
    if models_task not in (None, task.name):
        raise UsageError(f"The model is for {models_task} data, and this is {task.name} data.")


def typed_rows(task: Task, columns: Sequence[InputColumn]) -> pa.Table:
    try:
        texts = [[task.read_input(str(value)) for value in column] for column in columns]
    except ValueError as error:
        raise UsageError(f"Cannot predict: {error}.") from None
    return pa.table(dict(zip(task.inputs, texts, strict=True)))

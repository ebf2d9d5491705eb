"""From rows to what a language model is sent: a question, after any solved examples."""

import re
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.core.randomness import shuffled
from stifel_factory.tasks.base.capabilities import Promptable
from stifel_factory.tasks.base.task import Row

_CANDIDATES_AN_EXAMPLE = 20


class SolvedExample(NamedTuple):
    problem: object
    question: str
    answer: str


class Prompter:
    def __init__(
        self, task: Promptable, label: str | None, template: str | None, chat: bool
    ) -> None:
        self._task, self._label, self._template, self.chat = task, label, template, chat
        self._examples: list[SolvedExample] = []
        self._shown = 0
        for name in task.inputs:
            if f"{{{name}}}" not in self.template:
                raise UsageError(f"The template must have {{{name}}}, where that input goes.")

    @property
    def template(self) -> str:
        return self._question({name: f"{{{name}}}" for name in self._task.inputs})

    def choose_examples(self, candidates: Callable[[int], pa.Table], count: int) -> None:
        """The same for every row, and one more to stand in where a row is itself among them."""
        rows = candidates(_CANDIDATES_AN_EXAMPLE * (count + 1))
        rows = rows.take(shuffled(len(rows), "examples"))
        answers = self._task.written_answers(rows, self._label)
        found = zip(
            self._problems(rows), map(self._question, rows.to_pylist()), answers, strict=True
        )
        distinct = {example[0]: SolvedExample(*example) for example in found}
        if len(distinct) < count:
            raise UsageError(f"There are only {len(distinct)} training rows to show as examples.")
        self._examples, self._shown = list(distinct.values())[: count + 1], count

    def prompts(self, rows: pa.Table) -> list[str | tuple[str, ...]]:
        return list(map(self._prompt, rows.to_pylist(), self._problems(rows)))

    def _prompt(self, row: Row, problem: object) -> str | tuple[str, ...]:
        shown = [example for example in self._examples if example.problem != problem][: self._shown]
        if self.chat:
            return *(turn for _, *turns in shown for turn in turns), self._question(row)
        solved = [question + _gap(question) + answer for _, question, answer in shown]
        return "\n".join([*solved, self._question(row)])

    def _question(self, row: Row) -> str:
        if (template := self._template) is None:
            template = self._task.template(row, self._label, self.chat)
        # Not str.format, for a template may well have \boxed{} or JSON.
        inputs = "|".join(self._task.inputs)
        return re.sub(rf"\{{({inputs})\}}", lambda name: row[name[1]], template)

    def _problems(self, rows: pa.Table) -> list[object]:
        """Equal where one row would give away the other's answer."""
        problems = self._task.problems(rows, None)
        return list(problems.inputs if problems.twins is None else problems.twins)


def _gap(question: str) -> str:
    """As people space it: 1+1=2, but True OR False = True, and Answer: yes."""
    return " " * question.endswith((" =", ":", "?"))

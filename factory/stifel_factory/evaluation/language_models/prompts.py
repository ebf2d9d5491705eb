"""Words the prompt of a language model: a question, after any solved examples."""

import re
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.core.randomness import shuffled
from stifel_factory.evaluation.generation import GenerationConfig
from stifel_factory.tasks.base.capabilities import Promptable
from stifel_factory.tasks.base.task import Row

_CANDIDATES_AN_EXAMPLE = 20
_NEVER_NEGATIVE = re.compile(r"[\d+*/()]*=")


class SolvedExample(NamedTuple):
    problem: object
    question: str
    answer: str


class Prompter:
    def __init__(
        self,
        task: Promptable,
        label: str | None,
        config: GenerationConfig,
        chat: bool,
        heals_tokens: bool,
    ) -> None:
        self._task, self._label, self._config = task, label, config
        self.chat, self._heals_tokens = chat, heals_tokens
        self._examples: list[SolvedExample] = []
        self._shown = 0
        for name in task.inputs:
            if f"{{{name}}}" not in self.template:
                raise UsageError(f"The template must have {{{name}}}, where that input goes.")

    @property
    def template(self) -> str:
        return self._question({name: f"{{{name}}}" for name in self._task.inputs})

    def choose_examples(self, candidates: Callable[[int], pa.Table], count: int) -> None:
        """Choose examples for all rows, and a spare one for a row that is itself among them."""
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
            turns = (turn for _, question, answer in shown for turn in (question, answer.strip()))
            return *turns, self._question(row)
        questions = [*(example.question for example in shown), self._question(row)]
        if not self._heals_tokens:
            questions = _ending_where_tokens_end(questions)
        solved = map(_joined, questions, (example.answer for example in shown))
        preface = f"{self._config.system}\n\n" if self._config.system else ""
        return preface + "\n".join([*solved, questions[-1]])

    def _question(self, row: Row) -> str:
        if (template := self._config.template) is None:
            template = self._task.template(row, self._label, self.chat)
        # Not str.format, for a template may well have \boxed{} or JSON.
        inputs = "|".join(self._task.inputs)
        return re.sub(rf"\{{({inputs})\}}", lambda name: row[name[1]], template)

    def _problems(self, rows: pa.Table) -> list[object]:
        """Return keys that are equal where one row would give away the other's answer."""
        problems = self._task.problems(rows, None)
        return list(problems.inputs if problems.twins is None else problems.twins)


def _joined(question: str, answer: str) -> str:
    """Space a solved example as people do: 1+1=2, but True OR False = True, and Answer: yes."""
    is_spaced = question.endswith((" ", " =", ":", "?", ".")) or answer.startswith(" ")
    return question.rstrip(" ") + " " * is_spaced + answer.lstrip(" ")


def _ending_where_tokens_end(questions: list[str]) -> list[str]:
    """Reword the ends of questions for a model that must take its prompt's last token as given.

    A token mostly begins with its space, and `=-` is often one token. So after a closing space or
    `=`, a model can hardly write a minus sign. After ` =` it can.
    """
    questions = [question.rstrip(" ") for question in questions]
    if all(_NEVER_NEGATIVE.fullmatch(question) for question in questions):
        return questions
    return [re.sub(r"(?<=[^ =])=\Z", " =", question) for question in questions]

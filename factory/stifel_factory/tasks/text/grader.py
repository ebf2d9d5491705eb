"""The grader of a corpus: by the generator's own `score`, or else against the stored answer."""

from collections.abc import Callable
from functools import lru_cache
from numbers import Real
from typing import Protocol

import numpy as np
import pyarrow as pa

from stifel_factory.core.errors import DataError, UsageError, shorten
from stifel_factory.core.limbs import Floats
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.capabilities import require
from stifel_factory.tasks.base.generator import GRADED_BY, GRADING_RECIPE
from stifel_factory.tasks.base.grading import Grader, ScoringContext
from stifel_factory.tasks.base.predictor import Answers
from stifel_factory.tasks.base.registry import loaded_generator
from stifel_factory.tasks.base.replies import CutOff, Reading
from stifel_factory.tasks.base.scores import rows_by_value
from stifel_factory.tasks.base.task import Row, ScoredTask
from stifel_factory.tasks.text.values import is_right

Value = int | str
"""An answer as it is compared: a value of the task's language, or else text."""
ScoreFunction = Callable[[Row, str], float]


class AnswerReader(Protocol):
    """What grading needs of a corpus task."""

    def read_answer(self, text: str) -> Value: ...

    def read_reply(
        self, reply: str, reading: Reading, prompt: str, truth: Value | None
    ) -> Value | None: ...

    def format(self, value: Value) -> str: ...


class TextGrader(Grader):
    def __init__(self, task: AnswerReader, reading: Reading, score: ScoreFunction | None) -> None:
        self._task, self._reading, self._score = task, reading, score
        self.gives_partial_credit = score is not None
        self._read: Callable[[str], Value] = lru_cache(2**16)(task.read_answer)

    def extract(self, rows: pa.Table, replies: Answers) -> Answers:
        """Return each reply's answer. A stored answer tells only what form an answer has."""
        has_truth = "answer" in rows.column_names
        truths = map(self._read, rows["answer"].to_pylist()) if has_truth else [None] * len(rows)
        return np.array(
            list(map(self._answer, replies, rows["prompt"].to_pylist(), truths)), object
        )

    def grade(self, rows: pa.Table, answers: Answers) -> Floats:
        if self._score:
            return _own_scores(self._score, rows, answers)
        truths = map(self._read, rows["answer"].to_pylist())
        grades = np.array(
            list(map(self._is_right, answers, truths, rows["prompt"].to_pylist())), float
        )
        if GRADING_RECIPE in rows.column_names:
            for recipe, numbers in rows_by_value(rows[GRADING_RECIPE]).items():
                if recipe:
                    own = rows.take(numbers).drop_columns(GRADING_RECIPE)
                    replies = np.array([answer or "" for answer in answers[numbers]], object)
                    grades[numbers] = _grader_of(recipe)(own, replies).scores
        return grades

    def _is_right(self, answer: str | None, truth: Value, prompt: str) -> bool:
        if answer is None or isinstance(truth, int):
            return answer is not None and self._read(answer) == truth
        return is_right(answer, truth, prompt)

    def _answer(self, reply: object, prompt: str, truth: Value | None) -> str | None:
        text = reply if isinstance(reply, CutOff) else str(reply)
        if self._reading == "whole" or text.isdigit():
            value: Value | None = self._read(text)
        else:
            value = self._task.read_reply(text, self._reading, prompt, truth)
        if value is None or (isinstance(value, str) and isinstance(truth, int)):
            return None
        answer = self._task.format(value)
        # An answer that reaches the place of the cut might have gone on.
        if isinstance(reply, CutOff) and (
            self._reading == "whole" or text.rstrip("…").endswith(answer)
        ):
            return None
        return answer


def _own_scores(function: ScoreFunction, rows: pa.Table, answers: Answers) -> Floats:
    pairs = zip(rows.to_pylist(), answers, strict=True)
    return np.array([_own_score(function, row, answer) for row, answer in pairs], np.float64)


def _own_score(function: ScoreFunction, row: Row, answer: str | None) -> float:
    if answer is None:
        return 0
    try:
        score = function(row, answer)
    except Exception as error:
        # Such as int("x"). It is the answer's fault if the stored answer passes.
        if "answer" in row and _accepts(function, row):
            return 0
        raise DataError(
            f"The generator's score raised {type(error).__name__} ({shorten(error, 200)}) "
            f"on {shorten(row['prompt'])!r}, even for the stored answer."
        ) from error
    if not (isinstance(score, Real | np.bool_) and 0 <= float(score) <= 1):
        raise DataError(
            f"The generator's score gave {shorten(repr(score))} for the answer "
            f"{shorten(answer)!r}. It must give a number from 0 to 1."
        )
    return float(score)


def _grader_of(text: str) -> Grader:
    recipe = _read_recipe(text)
    return require(recipe.task, ScoredTask).grader(ScoringContext(recipe, None, "whole"))


def _read_recipe(text: str) -> Recipe:
    try:
        return Recipe.model_validate_json(text)
    except ValueError:
        raise DataError(
            f"The column {GRADING_RECIPE} holds {shorten(text)!r}, which is no recipe."
        ) from None


def score_function(recipe: Recipe | None) -> ScoreFunction | None:
    """Return the `score` of the recipe's generator, if it has one."""
    generator = loaded_generator(recipe)
    if generator and generator.defines("score"):
        return generator.score
    if recipe and GRADED_BY in recipe.options:
        cure = "it has none now" if generator else "it is not loaded. Name its module with --plugin"
        raise UsageError(
            f"These rows are graded by the score of the generator {recipe.generator}, and {cure}."
        )
    return None


def _accepts(score: ScoreFunction, row: Row) -> bool:
    try:
        return bool(score(row, row["answer"].strip()) == 1)
    except Exception:  # the caller reports the first error
        return False

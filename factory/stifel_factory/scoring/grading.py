"""The grader of any rows. Everything that grades a reply gets it here."""

import numpy as np
import pyarrow as pa

from stifel_factory.core.limbs import Floats
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.capabilities import require
from stifel_factory.tasks.base.grading import Grader, ScoringContext
from stifel_factory.tasks.base.predictor import Answers
from stifel_factory.tasks.base.sources import rows_by_source, source_recipes
from stifel_factory.tasks.base.task import ScoredTask


def grader_for(task: ScoredTask, context: ScoringContext) -> Grader:
    sources = source_recipes(context.recipe)
    return _BySource(sources, context) if sources else task.grader(context)


class _BySource(Grader):
    """Grades each row of a mixture by the rule of its source."""

    def __init__(self, sources: dict[str, Recipe], context: ScoringContext) -> None:
        self._graders = {
            name: require(recipe.task, ScoredTask).grader(context._replace(recipe=recipe))
            for name, recipe in sources.items()
        }
        self.gives_partial_credit = any(g.gives_partial_credit for g in self._graders.values())

    def extract(self, rows: pa.Table, replies: Answers) -> Answers:
        return self._in_order(rows, replies, extracting=True)

    def grade(self, rows: pa.Table, answers: Answers) -> Floats:
        return self._in_order(rows, answers, extracting=False)

    def _in_order(self, rows: pa.Table, given: Answers, extracting: bool) -> Answers:
        places, parts = [], []
        for name, numbers, own in rows_by_source(rows):
            grader = self._graders[name]
            parts.append((grader.extract if extracting else grader.grade)(own, given[numbers]))
            places.append(numbers)
        return np.asarray(np.concatenate(parts)[np.argsort(np.concatenate(places))])

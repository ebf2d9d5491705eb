"""`predict`: one typed input, beside the exact answer."""

import re
from collections.abc import Sequence
from typing import Any

from stifel_factory.evaluation.generation import take_generation
from stifel_factory.evaluation.loading import ModelLike, load_model
from stifel_factory.evaluation.model import typed_rows
from stifel_factory.tasks.base.task import Prediction


def predict(
    model: ModelLike, words: Sequence[str], device: str | None = None, **generation: Any
) -> Prediction:
    loaded, typed = (
        load_model(model, device=device).asked(take_generation(generation)),
        " ".join(words),
    )
    only_numbers = all(re.fullmatch(r"-?[\d.]+,?", word) for word in typed.split())
    task = loaded.task_of(typed.split() if only_numbers else [typed])
    columns = [[text] for text in task.split_typed(words)]
    labels = [loaded.label] if loaded.label else task.labels
    answers = {label: loaded(*columns, label=label)[0] for label in labels}
    [inputs] = typed_rows(task, columns).to_pylist()
    answers = answers or {task.target: loaded(*columns)[0]}
    return task.prediction(inputs, answers, loaded.recipe, loaded.reading_for(task))

"""`explain`: the law that a model has learned, as its task reads it back."""

from functools import partial

import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.core.files import PathLike
from stifel_factory.core.ranges import RowRange, parse_number
from stifel_factory.dataset import Dataset
from stifel_factory.evaluation.loading import ModelLike, load_model
from stifel_factory.evaluation.model import Model
from stifel_factory.evaluation.rows import fixed_sample
from stifel_factory.tasks.base.explanation import DEGREE, SCALE, ExplainOptions, Explanation
from stifel_factory.tasks.base.registry import generator_for
from stifel_factory.tasks.base.scores import Json
from stifel_factory.tasks.base.task import find_task, tasks

_EXAMPLE_ROWS = 2000


def explain(
    model: ModelLike,
    data: PathLike | None = None,
    *,
    label: str | None = None,
    scale: str | int = SCALE,
    degree: int = DEGREE,
    device: str | None = None,
) -> Json:
    """For triples, the `equations` that the model checks; for the pendulum, its `formula`.

    `data` has labelled rows for a label of the user's own.
    """
    return explanation(**locals()).metadata


def explanation(
    model: ModelLike,
    data: PathLike | None = None,
    label: str | None = None,
    scale: str | int = SCALE,
    degree: int = DEGREE,
    device: str | None = None,
) -> Explanation:
    """The same, with the lines that say it."""
    loaded, size = load_model(model, device=device), parse_number(str(scale))
    if loaded.is_pretrained:
        raise UsageError("A language model cannot be explained. Score it with `factory eval`.")
    dataset = None if data is None else Dataset(data)
    if dataset:
        task = dataset.task
    else:  # a user's function names no task
        task = find_task(loaded.task or next(t.name for t in tasks().values() if t.has_scales))
    label = loaded.label_for(task, label, dataset.label if dataset else None)
    options = ExplainOptions(label, size, degree, partial(_examples, loaded, dataset, size))
    return task.explain(loaded.predictor(task, label), options)


def _examples(model: Model, dataset: Dataset | None, scale: int) -> pa.Table:
    if dataset:
        return fixed_sample(dataset, None, _EXAMPLE_ROWS)
    if not model.recipe or not (generator := generator_for(model.recipe)).regenerable:
        raise UsageError("For a label of your own, also give a dataset that has it.")
    generator.validate_range(rows := RowRange(scale, scale + _EXAMPLE_ROWS))
    return generator.table(rows)

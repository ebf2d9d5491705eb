"""`evaluate`: any model, on a dataset or on suites by difficulty."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from functools import partial
from typing import Any, Unpack

import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.core.files import PathLike
from stifel_factory.core.progress import log
from stifel_factory.core.recipe import Recipe
from stifel_factory.dataset import Dataset
from stifel_factory.evaluation.generation import take_generation
from stifel_factory.evaluation.language_models.cache import resumable_run
from stifel_factory.evaluation.loading import ModelLike, load_model
from stifel_factory.evaluation.model import Model
from stifel_factory.evaluation.on_workers import OnWorkers
from stifel_factory.evaluation.rows import (
    ALL,
    default_split,
    examples_beside,
    examples_in,
    fixed_sample,
    training_rows_of,
)
from stifel_factory.evaluation.suites import (
    SuiteScores,
    require_fitting_arguments,
    suites_for,
    trained_lengths,
)
from stifel_factory.jobs.ordered import Workers, open_workers
from stifel_factory.jobs.output import open_output
from stifel_factory.jobs.placement import Placement, PlacementArguments
from stifel_factory.jobs.table_file import Write, choose_format, table_writer
from stifel_factory.scoring.scoring import Scoring
from stifel_factory.shards.digest import content_digest
from stifel_factory.tasks.base.replies import Reading
from stifel_factory.tasks.base.scores import Json, Scores, as_json
from stifel_factory.tasks.base.suites import Listed, Suite, SuiteRequest
from stifel_factory.tasks.base.task import ScoringContext, Task


def evaluate(
    model: ModelLike,
    data: PathLike | None = None,
    *,
    split: str | None = None,
    limit: int | None = None,
    label: str | None = None,
    predictions: PathLike | None = None,
    device: str | None = None,
    scale: Listed | None = None,
    attacks: str | None = None,
    rows: int | None = None,
    scale_of_c: bool = False,
    lengths: Listed | None = None,
    grid: bool = False,
    generator: str | None = None,
    options: Mapping[str, object] | None = None,
    plot: PathLike | None = None,
    reading: Reading | None = None,
    template: str | None = None,
    examples: int = 0,
    max_tokens: int | None = None,
    chat: bool | None = None,
    batch_size: int | None = None,
    cache: bool | None = None,
    **where: Unpack[PlacementArguments],
) -> Json:
    """Score a model on the dataset `data`, or on a fixed suite for each `scale` or length."""
    arguments = {name: value for name, value in locals().items() if name != "where"}
    return dict(as_json(score(**arguments, **where)))


def score(
    model: ModelLike,
    data: PathLike | None,
    split: str | None,
    limit: int | None,
    label: str | None,
    predictions: PathLike | None,
    device: str | None,
    plot: PathLike | None,
    **arguments: Any,
) -> Scores | SuiteScores:
    """The same, as typed objects."""
    placement = Placement(
        **{p.name: arguments.pop(p.name) for p in fields(Placement) if p.name in arguments}
    )
    generation, request = take_generation(arguments), SuiteRequest(**arguments)
    require_fitting_arguments(data is not None, split, limit, request)
    if plot and request.lengths is None:
        raise UsageError("--plot goes with --lengths. A run file draws the other figures.")
    loaded = load_model(model, device=device).asked(generation)
    with ExitStack() as files:  # opened first, so that a bad name costs no work
        asked = generation.model_dump(exclude={"cache", "batch_size"})
        files.enter_context(
            resumable_run(data and os.path.abspath(data), split, limit, label, request, asked)
        )
        write = files.enter_context(table_writer(predictions)) if predictions else None
        draw = files.enter_context(_plotting(plot)) if plot else None
        prepare = partial(_scoring, loaded, files.enter_context(open_workers(placement)))
        if data is not None:
            dataset = Dataset(data)
            # A column of the user's may mean anything, so it is never scored unless it is named.
            of_rows = dataset.label if dataset.label in dataset.task.labels else None
            label = loaded.label_for(dataset.task, label, of_rows)
            scoring = prepare(dataset.task, dataset.spec.recipe, label, write, dataset)
            return _on_dataset(scoring, dataset, split or default_split(dataset), limit)
        task, suites = suites_for(request, loaded.recipe)
        label = loaded.label_for(task, label, suites[0].label)
        if label and label == loaded.label and label not in task.labels:
            raise UsageError(
                f"The model learned the label {label}, which no suite has. Score it on a dataset "
                "with large numbers, or name another --label."
            )
        scoring = prepare(task, suites[0].recipe, label, write, None)
        trained = None if request.lengths is None else trained_lengths(loaded.recipe)
        scores = SuiteScores(**_on_suites(scoring, suites), trained_lengths=trained)
        if draw:
            draw(str(model) if isinstance(model, str | os.PathLike) else "model", as_json(scores))
        return scores


def _scoring(
    model: Model,
    workers: Workers | None,
    task: Task,
    recipe: Recipe,
    label: str | None,
    write: Write | None,
    dataset: Dataset | None,
) -> Scoring:
    model.require_task(task)
    predictor = OnWorkers(workers, model, task, label) if workers else model.predictor(task, label)
    if model.label not in (None, label):
        log.info("The model learned %s, and is scored against %s.", model.label, label)
    context = ScoringContext(
        recipe, label, training_rows_of(model, dataset), model.reading_for(task)
    )
    return Scoring(task, predictor, context, write)


def _on_dataset(scoring: Scoring, dataset: Dataset, split: str | None, limit: int | None) -> Scores:
    chosen = None if split == ALL else split
    scoring = scoring.with_examples(partial(examples_in, dataset))
    if limit is None:
        expected = chosen and dataset.rows * len(dataset.shard(0, chosen)) // len(dataset.shard(0))
        scores = scoring.score(dataset.tables(chosen), "eval", expected or dataset.rows)
    else:
        sample = fixed_sample(dataset, chosen, limit)
        scores = scoring.score([sample], "eval", sample.num_rows)
    return replace(scores, split=split, limit=limit, digest=dataset.digest)


def _on_suites(scoring: Scoring, suites: list[Suite]) -> dict[str, dict[str, Scores]]:
    by_axis: dict[str, dict[str, Scores]] = {}
    by_recipe: dict[str, Scores] = {}  # a grid's diagonal is its lengths over again
    for suite in suites:
        if (recipe := suite.recipe.model_dump_json()) not in by_recipe:
            by_recipe[recipe] = _on_suite(scoring, suite)
        by_axis.setdefault(suite.axis, {})[suite.name] = by_recipe[recipe]
    return by_axis


def _on_suite(scoring: Scoring, suite: Suite) -> Scores:
    def score_rows(scoring: Scoring, rows: pa.Table) -> Scores:
        return scoring.score([rows], f"eval {suite.name}", rows.num_rows)

    scoring = scoring.with_examples(partial(examples_beside, suite.recipe))
    quiet = replace(scoring, context=scoring.context._replace(recipe=suite.recipe), write=None)
    write = scoring.write and partial(_write_named, scoring.write, suite.name)
    scores = score_rows(replace(quiet, write=write), rows := suite.rows())
    return suite.complete(replace(scores, digest=content_digest(rows)), partial(score_rows, quiet))


def _write_named(write: Write, name: str, rows: pa.Table) -> None:
    write(rows.add_column(0, "suite", pa.repeat(name, rows.num_rows)))


@contextmanager
def _plotting(file: PathLike) -> Iterator[Callable[[str, Json], None]]:
    from stifel_factory.evaluation import canvas, length_figures  # matplotlib loads slowly

    def draw(title: str, scores: Json) -> None:
        figure = length_figures.heat_maps if "grid" in scores else length_figures.curve
        with canvas.styled():
            out.write(canvas.rendered(figure({title: [scores]}), ending))

    ending = choose_format(file, None, list(canvas.FORMATS))
    with open_output(file) as out:
        yield draw

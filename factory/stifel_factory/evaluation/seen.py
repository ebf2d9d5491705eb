"""Which of the scored rows a model has seen in its training."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from stifel_factory.core.ranges import RowRange
from stifel_factory.core.recipe import Recipe
from stifel_factory.dataset import Dataset
from stifel_factory.scoring.totals import Seen
from stifel_factory.shards.digest import content_digest
from stifel_factory.shards.manifest import Entry, Spec, dataset_digest
from stifel_factory.tasks.base.registry import loaded_generator
from stifel_factory.tasks.base.seen import ProblemSet

MAX_REMEMBERED_ROWS = 5_000_000


class TrainingData(NamedTuple):
    """The dataset that a model was trained on."""

    recipe: Recipe
    range: RowRange
    digest: str


def seen_by(
    training: TrainingData | None,
    named: Sequence[Dataset],
    scored: Dataset | None,
    split: str | None,
) -> Seen:
    """Return what a model has seen: its own `training`, and the datasets that the user `named`."""
    digests = [dataset.digest for dataset in named] + ([training.digest] if training else [])
    if scored and scored.digest in digests and split in (None, "train"):
        return "all"
    parts = list(map(training_problems, named))
    if training and training.range.rows > MAX_REMEMBERED_ROWS:
        return None
    if training and scored and scored.digest == training.digest:
        parts.append(training_problems(scored))
    elif training:
        if (regenerated := _regenerated(training.recipe.model_dump_json(), *training[1:])) is None:
            return None
        parts.append(regenerated)
    return ProblemSet(part.hashes for part in parts) if parts else None


def training_problems(dataset: Dataset) -> ProblemSet:
    """Return the problems of a dataset's train split, or of all its rows if it has no splits."""
    return ProblemSet.of(map(_training_rows, dataset.tables()), dataset.spec.recipe)


@lru_cache(maxsize=2)  # a run scores many models of one dataset
def _regenerated(recipe_json: str, rows: RowRange, digest: str) -> ProblemSet | None:
    """Return None unless the recipe still gives the very rows that the model was trained on."""
    recipe, entries = Recipe.model_validate_json(recipe_json), []
    if not ((generator := loaded_generator(recipe)) and generator.regenerable):
        return None

    def tables() -> Iterator[pa.Table]:
        for ordinal in range(rows.shard_count):
            table = generator.table(rows.shard(ordinal))
            entries.append(Entry(rows=table.num_rows, digest=content_digest(table)))
            yield _training_rows(table)

    problems = ProblemSet.of(tables(), recipe)
    return problems if dataset_digest(Spec.of(recipe, rows, "virtual"), entries) == digest else None


def _training_rows(table: pa.Table) -> pa.Table:
    has_splits = "split" in table.column_names
    return table.filter(pc.equal(table["split"], "train")) if has_splits else table

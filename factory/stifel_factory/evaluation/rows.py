"""Which rows of a dataset are scored, and which ones a model was trained on."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stifel_factory.core.errors import DataError, UsageError
from stifel_factory.core.randomness import random_bits, shuffled
from stifel_factory.core.ranges import SHARD_ROWS, RowRange
from stifel_factory.core.recipe import Recipe
from stifel_factory.dataset import Dataset
from stifel_factory.evaluation.model import Model
from stifel_factory.tasks.base.registry import generator_for
from stifel_factory.tasks.base.splits import SPLITS
from stifel_factory.tasks.base.task import find_task
from stifel_factory.tasks.imported import is_import

ALL = "all"

_SHARDS_SAMPLED = 50
_MAX_REMEMBERED_ROWS = 5_000_000
_PAST_ANY_SUITE = 100_001


def default_split(dataset: Dataset) -> str | None:
    if "split" not in dataset.shard(0).column_names:
        return None
    return next((name for name in SPLITS[::-1] if dataset.first_rows_of(name)), None)


def fixed_sample(dataset: Dataset, split: str | None, limit: int) -> pa.Table:
    """The rows with the smallest hashes of their index, in the dataset's order.

    Of a large dataset only some shards are read, in a random order. An import may be sorted.
    """
    least = dataset.shard_count if is_import(dataset.spec.recipe) else _SHARDS_SAMPLED
    kept, places, hashes = dataset.shard(0, split)[:0], np.zeros(0, int), np.zeros(0, np.uint64)
    for read, ordinal in enumerate(shuffled(dataset.shard_count, "sample").tolist()):
        if read >= least and kept.num_rows == limit:
            break
        table, first = dataset.shard(ordinal, split), ordinal * SHARD_ROWS
        places = np.append(places, first + np.arange(table.num_rows))
        hashes = np.append(hashes, random_bits(0, "sample", first, first + table.num_rows))
        chosen = np.argsort(hashes)[:limit]
        kept = pa.concat_tables([kept, table]).take(chosen)
        places, hashes = places[chosen], hashes[chosen]
    if not kept.num_rows:
        raise dataset.no_rows_in(split)
    return kept.take(np.argsort(places))


def examples_in(dataset: Dataset, count: int) -> pa.Table:
    """Solved rows that a language model may be shown: only ever of the train split."""
    if "split" not in dataset.shard(0).column_names:
        raise UsageError(f"Examples come from a train split, and {dataset.folder} has no splits.")
    return dataset.task.standardise(fixed_sample(dataset, "train", count), dataset.spec.recipe)


def examples_beside(suite: Recipe, count: int) -> pa.Table:
    """The same for a suite: later rows of its recipe."""
    rows = generator_for(suite).table(RowRange(_PAST_ANY_SUITE, _PAST_ANY_SUITE + count))
    if "split" in rows.column_names:
        rows = rows.filter(pc.equal(rows["split"], "train"))
    return find_task(suite.task).standardise(rows, suite)


def training_rows_of(model: Model, scored: Dataset | None) -> Callable[[], Iterable[pa.Table]]:
    """Regenerated if need be. A function is taken to have learned the `scored` dataset."""
    own = (scored.spec.recipe, scored.spec.range) if scored and not model.is_pretrained else None

    def tables() -> Iterator[pa.Table]:
        if not (source := model.trained_on or own) or source[1].rows > _MAX_REMEMBERED_ROWS:
            raise DataError("The training rows are not known.")
        recipe, rows = source
        for i in range(rows.shard_count):
            if scored and source == own:
                table = scored.shard(i)
            else:
                table = generator_for(recipe).table(rows.shard(i))
            yield table.filter(pc.equal(table["split"], "train"))

    return tables

"""How many rows of a split each shard holds: by arithmetic if possible, and else by reading."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stifel_factory.core.errors import UsageError
from stifel_factory.core.ranges import SHARD_ROWS
from stifel_factory.dataset import Dataset
from stifel_factory.streaming.fetching import Fetcher, is_remote
from stifel_factory.tasks.base.generator import Generator
from stifel_factory.tasks.base.registry import generator_for


class RowCounts:
    def __init__(self, dataset: Dataset, split: str | None) -> None:
        self._dataset, self._split = dataset, split

    @cached_property
    def need_reading(self) -> bool:
        if self._split is None:
            return False
        try:
            return self._generator().rows_in(self._split, self._dataset.spec.range) is None
        except UsageError:  # a stored dataset can be read without its plugin
            return True

    @property
    def are_cheap(self) -> bool:
        """Known without decoding or downloading every shard. On disk, one column is enough."""
        on_disk = self._dataset.spec.storage == "stored" and not is_remote(self._dataset)
        return on_disk or not self.need_reading

    @property
    def await_the_build(self) -> bool:
        return self._dataset.is_followed and self.need_reading

    @cached_property
    def by_shard(self) -> NDArray[np.int64]:
        dataset, rows = self._dataset, self._dataset.spec.range
        ordinals = range(dataset.shard_count)
        if self._split is None:
            return np.minimum(rows.rows - SHARD_ROWS * np.arange(len(ordinals)), SHARD_ROWS)
        if self.need_reading:
            fetcher = Fetcher(dataset, self._split, local_threads=2)
            counts = np.fromiter(fetcher.row_counts(), np.int64)
        else:
            rows_in = self._generator().rows_in
            counts = np.array([rows_in(self._split, rows.shard(i)) for i in ordinals], np.int64)
        if not counts.any():
            raise dataset.no_rows_in(self._split)
        return counts

    @property
    def total(self) -> int:
        return int(self.by_shard.sum())

    def _generator(self) -> Generator:
        return generator_for(self._dataset.spec.recipe)

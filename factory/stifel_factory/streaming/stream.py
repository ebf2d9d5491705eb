"""Batches over epochs, in an order that every reader computes for itself, and the position."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.core.randomness import key
from stifel_factory.core.recipe import canonical_json
from stifel_factory.streaming.default_order import DefaultOrder
from stifel_factory.streaming.options import StreamOptions
from stifel_factory.streaming.order import Place, RowOrder
from stifel_factory.streaming.partitioned_order import PartitionedOrder
from stifel_factory.streaming.pools import PoolReader
from stifel_factory.streaming.selection import Selection

Position = dict[str, int | str]


class Worker(NamedTuple):
    """One of a DataLoader's workers, which take turns. Without workers, it is the only one."""

    number: int = 0
    of: int = 1


class Stream:
    """An iterator of Arrow tables. `position` is where the next one begins."""

    def __init__(
        self, selection: Selection, options: StreamOptions, worker: Worker | None = None
    ) -> None:
        self._options, self._selection, dataset = options, selection, selection.dataset
        in_loader, worker = worker is not None, worker or Worker()
        reader = PoolReader(selection, options, only_reader=worker.of * options.world_size == 1)
        self._order: RowOrder = (
            PartitionedOrder(options.partitions, options, reader, selection, in_loader)
            if options.partitions
            else DefaultOrder(selection, options, reader)
        )
        mixing = (
            (options.seed, reader.pool_shards, reader.mixes_shards) if options.shuffle else None
        )
        rows = key(canonical_json(dataset.spec.recipe.as_json()), dataset.spec.range)
        self._identity: Position = {"stream": f"{key(rows, selection.split, mixing):032x}"}
        if options.partitions:
            self._identity["partitions"] = options.partitions
        self._start: Place = (0,) * len(self._order.place_keys)
        self._stop_epoch = None if options.epochs is None else options.epoch + options.epochs
        self._epoch, self._place = self._read_position(options.position)
        if self._epoch > options.epoch:
            dataset.note_read(dataset.shard_count)
        elif any(self._place) and not options.partitions:
            dataset.note_read(self._place[0] + 1)  # a follower's pool is one shard
        self.step_rows = 0
        """The rows of the last step, over all ranks."""
        self._batches = self._iterate(worker)

    @property
    def position(self) -> Position:
        place = zip(self._order.place_keys, self._place, strict=True)
        return {**self._identity, "epoch": self._epoch, **dict(place)}

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> pa.Table:
        return next(self._batches)

    def __len__(self) -> int:
        """The batches still to come."""
        if not (epochs := self.epochs_left()):
            return 0
        rest = self._order.step_count(self._epoch, self._place)
        return rest + (epochs - 1) * self._order.step_count(self._epoch + 1, self._start)

    def __bool__(self) -> bool:
        """As any iterator is. Python would otherwise ask for the length."""
        return True

    def epochs_left(self) -> int:
        """The current one included. No length is a TypeError, which `list` expects."""
        if self._stop_epoch is None:
            raise TypeError("A stream with epochs=None never ends, so it has no len().")
        if self._selection.awaits_the_build:
            raise TypeError("This split has no len() until its build has finished.")
        return self._stop_epoch - self._epoch

    def _iterate(self, worker: Worker) -> Iterator[pa.Table]:
        steps_taken = 0
        while self._epoch != self._stop_epoch:
            turns = range((worker.number - steps_taken) % worker.of, sys.maxsize, worker.of)
            for batch, rows, after in self._order.steps(self._epoch, self._place, turns):
                steps_taken += 1
                self.step_rows, self._place = rows, after or self._start
                if after is None:
                    self._epoch += 1
                if batch is not None:
                    yield batch

    def _read_position(self, position: Mapping[str, Any] | None) -> tuple[int, Place]:
        if position is None:
            return self._options.epoch, self._start
        if position.get("stream") != self._identity["stream"]:
            raise UsageError(
                "This position is from another dataset, split, seed, shuffle or pool_shards."
            )
        if (saved := position.get("partitions")) != self._options.partitions:
            raise UsageError(f"This position was saved with partitions={saved}. Give the same.")
        try:
            epoch, *numbers = (int(position[name]) for name in ("epoch", *self._order.place_keys))
        except (KeyError, TypeError, ValueError):
            raise UsageError("This position is damaged. Give it whole, as it was saved.") from None
        place = tuple(numbers)
        if self._stop_epoch is not None and (epoch, place) > (self._stop_epoch, self._start):
            raise UsageError(
                f"This position is in epoch {epoch}, past the last that was asked for. "
                "Give the same epoch and epochs as before."
            )
        return epoch, place

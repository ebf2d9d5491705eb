"""The stream inside a user's DataLoader."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from stifel_factory.core.errors import UsageError
from stifel_factory.core.randomness import key
from stifel_factory.streaming.options import StreamOptions
from stifel_factory.streaming.selection import Selection
from stifel_factory.streaming.stream import Stream, Worker

_ROWS_A_TURN = 256
_MOST_WORKERS = 4096


class TorchDataset(IterableDataset[dict[str, Any]]):
    def __init__(
        self,
        selection: Selection,
        batch_size: int | None,
        options: dict[str, Any],
    ) -> None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
            options = {"rank": ranks[0], "world_size": ranks[1], **options}
        self._selection, self._batched = selection, batch_size is not None
        self._options = StreamOptions(
            batch_size=_ROWS_A_TURN if batch_size is None else batch_size, **options
        )
        if not self._batched and (self._options.world_size > 1 or self._options.position):
            raise UsageError(
                "Equal steps and positions need whole batches: call torch(batch_size=N), "
                "and give the DataLoader batch_size=None."
            )
        # Refuses a foreign position at once, and counts rows for partitions before workers start.
        self._stream(replace(self._options, epochs=None))
        self._passes = _Passes()

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. Epochs that end before a saved position are empty."""
        self._passes.epoch.fill_(epoch)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # No generator, so that a pass counts even for a worker that is never asked for a batch.
        info = get_worker_info()
        worker = Worker(info.id, info.num_workers) if info else Worker()
        loader_seed = info.seed - info.id if info else 0
        options = self._pass(resumes=self._passes.is_first(worker, loader_seed))
        if options.epochs != 0:
            self._passes.begin(worker, loader_seed)
        return self._items(options, worker)

    def __len__(self) -> int:
        """What the next pass yields, over all of the loader's workers."""
        stream = self._stream(self._pass(resumes=not self._passes.any_begun))
        return len(stream) if self._batched else stream.epochs_left() * self._selection.rows

    def __bool__(self) -> bool:
        """Python would otherwise ask for the length."""
        return True

    def _pass(self, resumes: bool) -> StreamOptions:
        options = self._options if resumes else replace(self._options, position=None)
        if (epoch := int(self._passes.epoch)) < 0:
            return options
        options = replace(options, epoch=epoch)
        saved_in = int(options.position["epoch"]) if options.position else -1
        if saved_in < epoch:
            return replace(options, position=None)
        if options.epochs is not None and saved_in >= epoch + options.epochs:
            return replace(options, position=None, epochs=0)  # read before the position was saved
        return options

    def _stream(self, options: StreamOptions, worker: Worker | None = None) -> Stream:
        return Stream(self._selection, options, worker or Worker())

    def _items(self, options: StreamOptions, worker: Worker) -> Iterator[dict[str, Any]]:
        stream = self._stream(options, worker)
        for batch in stream:
            if self._batched:
                yield {**batch.to_pydict(), "position": stream.position}
            else:
                yield from batch.to_pylist()


class _Passes:
    """In shared memory, because each worker has a copy of the dataset, and may keep it."""

    def __init__(self) -> None:
        self.__setstate__(
            {
                "epoch": torch.tensor(-1),  # until set_epoch is called
                "_first": torch.tensor(0),  # names the first pass, once it has begun
                "_begun_by": torch.zeros(_MOST_WORKERS, dtype=torch.bool),
            }
        )

    def __setstate__(self, state: dict[str, torch.Tensor]) -> None:
        """A pickled or copied dataset needs shared memory of its own."""
        self.epoch, self._first, self._begun_by = (
            state[name].share_memory_() for name in ("epoch", "_first", "_begun_by")
        )

    @property
    def any_begun(self) -> bool:
        return bool(self._first)

    def is_first(self, worker: Worker, loader_seed: int) -> bool:
        """The workers of a pass begin one by one, and must all give the same answer."""
        same_loader = int(self._first) in (0, _name(worker, loader_seed))
        return same_loader and not self._begun_by[worker.number]  # a persistent one keeps its seed

    def begin(self, worker: Worker, loader_seed: int) -> None:
        if not self.any_begun:
            self._first.fill_(_name(worker, loader_seed))
        self._begun_by[worker.number] = True


def _name(worker: Worker, loader_seed: int) -> int:
    return 1 + key(worker.of, loader_seed) % 2**62

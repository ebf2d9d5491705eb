"""The stream as a torch dataset, which follows the protocols of DataLoaders and trainers."""

import math
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from stifel_factory.core.errors import UsageError
from stifel_factory.streaming.options import StreamOptions
from stifel_factory.streaming.passes import EpochRequest, History, Pass, SharedHistory
from stifel_factory.streaming.selection import Selection
from stifel_factory.streaming.stream import Position, Stream, Turn
from stifel_factory.streaming.torch_batch import Batch
from stifel_factory.streaming.trainers import (
    Ranks,
    calling_loader,
    find_ranks,
    lightning_epoch,
    process_group_ranks,
)

_SINGLE_ROWS_A_TURN = 256


class TorchDataset(IterableDataset[dict[str, Any]]):
    """Each pass reads the next `epochs` epochs.

    Its state is a position of the stream and the `first_epoch` of the pass. For single rows it
    also has the `rows_taken` from the batch at that position, and the `worker` that took them.
    """

    def __init__(
        self,
        selection: Selection,
        batch_size: int | None,
        rank: int | None = None,
        world_size: int | None = None,
        position: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self._selection, self._is_batched = selection, batch_size is not None
        self._options = StreamOptions(
            batch_size=_SINGLE_ROWS_A_TURN if batch_size is None else batch_size, **options
        )
        self._given_ranks = rank, world_size
        self._parents_ranks: Ranks | None = None
        # This refuses bad arguments at once, and counts rows for partitions before workers start.
        ranks = Ranks(0, 1) if rank is None or world_size is None else self._ranks()
        self._origin = self._stream(ranks).position
        self._has_position = position is not None
        resume = None if position is None else self._checked(position)
        self._history = SharedHistory(History(self._options.epoch, resume))
        self._request: EpochRequest | None = EpochRequest()
        self._state: Position | None = None
        self._state_to_resume: Position | None = None
        self._passes_as_worker = 0
        self._lightning_epoch: int | None = None

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass start with this epoch, and not with the one after the last."""
        if epoch < 0:
            raise UsageError(f"Epochs are counted from 0, so there is no epoch {epoch}.")
        if process_group_ranks():
            self._ranks()  # Accelerate calls this just before it would share the rows again
        with self._history.edit() as history:
            history.request = self._request = EpochRequest(history.request.serial + 1, epoch)
            history.is_read_by_workers, self._state = False, None

    def state_dict(self) -> Position:
        """Where reading would go on. It is the same on all ranks, and JSON can hold it."""
        if self._state and get_worker_info():
            return dict(self._state)
        with self._history.edit() as history:
            if history.is_read_by_workers:
                raise UsageError(
                    "The workers of a DataLoader read ahead, so the dataset cannot know which rows "
                    "you have used. Save the state_dict() of torchdata's StatefulDataLoader, or "
                    'batch["position"] of the last batch that you used.'
                )
            return dict(self._state or self._new_pass(deepcopy(history), history.request).start)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved state or position."""
        checked, self._state = self._checked(state), None
        if get_worker_info():
            self._state_to_resume = checked
            return
        with self._history.edit() as history:
            history.resume, history.is_read_by_workers = checked, False

    def __len__(self) -> int:
        """The items of a whole pass on this rank. A length that could mislead is not offered."""
        self._follow_lightning()
        if self._has_position:
            raise TypeError("With position=, passes differ in length, so there is no len().")
        batches, options = len(self._stream(self._ranks())), self._options
        if self._is_batched:
            return batches
        loader = calling_loader()
        if loader is not None and loader.num_workers > 1 and loader.batch_size:
            has_one_short_turn = options.epochs == 1 and not options.partitions
            if _SINGLE_ROWS_A_TURN % loader.batch_size or not has_one_short_turn:
                raise TypeError(
                    "Each worker of this DataLoader may end on a short batch, so it has no len(). "
                    "Call torch(batch_size=N), and give the DataLoader batch_size=None."
                )
        return (options.epochs or 0) * self._selection.rows

    def __bool__(self) -> bool:
        """True, or Python would ask for the length."""
        return True

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker has no process group, so it is told its parent's ranks."""
        return self.__dict__ | {"_parents_ranks": process_group_ranks()}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # No generator: a worker joins its pass even if it is never asked for a batch.
        ranks, worker = self._ranks(), get_worker_info()
        if worker is None:
            self._state = None
            return self._read_alone(ranks)
        # Persistent workers keep their seed, and a slow one may be a whole pass behind the others.
        self._passes_as_worker += 1
        name = worker.num_workers, worker.seed - worker.id, self._passes_as_worker
        return self._read_as_worker(ranks, name, worker.id, self._join(name, worker.id))

    # Reading

    def _read_alone(self, ranks: Ranks) -> Iterator[dict[str, Any]]:
        """The pass begins only with its first item, so that an unused iterator costs no rows."""
        with self._history.edit() as history:
            start = self._new_pass(history, history.request).start
            history.is_read_by_workers = False
        yield from self._read(ranks, start, Turn(), worker=None)
        self._state = None

    def _join(self, name: tuple[int, ...], worker: int) -> Pass:
        saved, self._state_to_resume = self._state_to_resume, None
        with self._history.edit() as history:
            joined = history.passes.get(name)
            if joined is None or worker in joined.joined:
                # A new worker goes by the request that it was started with. One that comes while
                # the workers are starting, as under Lightning, would reach only some of the ranks.
                joined = self._new_pass(history, self._request or history.request)
                history.add(name, joined)
            joined.joined.add(worker)
            if saved:
                joined.saved_states[worker] = saved
                history.resume = joined.saved_states[self._last_to_read(joined)]
                joined.start = self._start(history, joined.requested_epoch)
            history.is_read_by_workers = True
        self._request, self._state = None, saved or joined.start
        return joined

    def _read_as_worker(
        self, ranks: Ranks, name: tuple[int, ...], worker: int, joined: Pass
    ) -> Iterator[dict[str, Any]]:
        start, first, workers = joined.start, worker, name[0]
        if saved := joined.saved_states.get(worker):
            # A StatefulDataLoader asks for no batch until every worker has joined.
            with self._history.edit() as history:
                joined = history.passes[name]
            start = joined.start
            if self._is_batched:  # it goes on with the worker after the one that it used last
                first = (worker - self._last_to_read(joined) - 1) % workers
            elif saved.get("first_epoch") == start["first_epoch"]:  # each fills its own batches
                start, first = saved, 0 if saved.get("worker") == worker else worker
        yield from self._read(ranks, start, Turn(first, workers), worker)

    def _read(
        self, ranks: Ranks, start: Position, turn: Turn, worker: int | None
    ) -> Iterator[dict[str, Any]]:
        of_the_pass = {"first_epoch": start["first_epoch"]}
        stream = self._stream(ranks, turn, epoch=start["first_epoch"], position=start)
        taken = 0 if turn.first else start.get("rows_taken", 0)
        for table in stream:
            if self._is_batched:
                self._state = stream.position | of_the_pass
                columns = zip(table.column_names, table.columns, strict=True)
                yield Batch(columns, position=stream.position)
                continue
            state = stream.previous_position | of_the_pass | {"worker": worker}
            for row in table.slice(taken).to_pylist():
                state["rows_taken"] = taken = taken + 1
                self._state = state
                yield row
            taken = 0

    # Where a pass starts

    def _follow_lightning(self) -> None:
        """Lightning never calls `set_epoch`, and loads no state that it saved between epochs.

        But it asks for the length before it starts a new loader.
        """
        epoch = lightning_epoch()
        if epoch is not None and epoch != self._lightning_epoch:
            self._lightning_epoch = epoch
            if epoch:
                self.set_epoch(self._options.epoch + epoch * (self._options.epochs or 1))

    def _new_pass(self, history: History, request: EpochRequest) -> Pass:
        requested_epoch = history.take_request(request)
        return Pass(self._start(history, requested_epoch), requested_epoch)

    def _start(self, history: History, requested_epoch: int | None) -> Position:
        """The state in which the next pass starts. The history moves on to the pass after it."""
        saved, history.resume = history.resume, None
        first = history.next_epoch if requested_epoch is None else requested_epoch
        start = self._whole_pass(first)
        if saved and "first_epoch" in saved:  # a state, which knows its pass
            if requested_epoch is None or requested_epoch < self._stop_of(saved):
                start = saved
        elif saved and requested_epoch is None:
            start = saved | {"first_epoch": self._first_epoch_of(saved)}
        elif saved and saved["epoch"] >= self._stop_of(start):  # this pass was read before
            start, history.resume = start | {"epoch": self._stop_of(start)}, saved
        elif saved and saved["epoch"] >= first:
            start = saved | {"first_epoch": first}
        if self._lightning_epoch is not None and start["epoch"] == self._stop_of(start):
            # Saved after a pass's last batch. Other loops resume with the empty rest of that pass,
            # but Lightning has counted the batches and expects the next.
            start = self._whole_pass(start["epoch"])
        history.next_epoch = start["first_epoch"] + (self._options.epochs or 1)
        return start

    def _whole_pass(self, epoch: int) -> Position:
        return self._origin | {"epoch": epoch, "first_epoch": epoch}

    def _stop_of(self, state: Position) -> float:
        epochs = self._options.epochs
        return math.inf if epochs is None else int(state["first_epoch"]) + epochs

    def _first_epoch_of(self, position: Position) -> int:
        """The first epoch of the pass that holds the last row before a position."""
        first, epochs = self._options.epoch, self._options.epochs
        epoch, place = self._locate(position)
        last_read = epoch if any(place) else epoch - 1
        return first + max(last_read - first, 0) // epochs * epochs if epochs else first

    def _last_to_read(self, resumed: Pass) -> int:
        """The worker whose saved state is the furthest on."""
        states = resumed.saved_states
        return max(states, key=lambda worker: (self._locate(states[worker]), worker))

    # The stream

    def _ranks(self) -> Ranks:
        inherited = self._parents_ranks if get_worker_info() else None
        ranks = find_ranks(*self._given_ranks, process_group_ranks() or inherited)
        if ranks.world_size > 1 and not self._is_batched:
            raise UsageError(
                "Ranks can take equal steps only with whole batches: call torch(batch_size=N), "
                "and give the DataLoader batch_size=None."
            )
        return ranks

    def _stream(self, ranks: Ranks, turn: Turn | None = None, **changes: Any) -> Stream:
        options = replace(self._options, **ranks._asdict(), **changes)
        return Stream(self._selection, options, turn or Turn())

    def _checked(self, state: Mapping[str, Any]) -> Position:
        epoch, _ = self._locate(state)
        return {**state, "epoch": epoch}

    def _locate(self, position: Mapping[str, Any]) -> tuple[int, tuple[int, ...]]:
        return self._stream(Ranks(0, 1)).locate(position)

"""The record of a torch dataset's passes, which all workers of a DataLoader share.

A pass is one loop over the loader. Each worker has only a copy of the dataset, starts at its own
time, and may live for one pass or for many. So the first worker of a pass writes down where that
pass starts, and the others look it up.
"""

import os
import pickle
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from multiprocessing import parent_process
from multiprocessing.context import get_spawning_popen
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock
from torch.utils.data import get_worker_info

from stifel_factory.streaming.stream import Position

_PASSES_KEPT = 16  # more than a program has running at once


class EpochRequest(NamedTuple):
    """A call of `set_epoch`. Each has a higher serial number than the one before."""

    serial: int = 0
    epoch: int = 0


@dataclass
class Pass:
    start: Position
    requested_epoch: int | None = None
    joined: set[int] = field(default_factory=set)
    """The workers that have begun it."""
    saved_states: dict[int, Position] = field(default_factory=dict)
    """What a StatefulDataLoader has given each worker to resume."""


@dataclass
class History:
    next_epoch: int
    resume: Position | None
    """A saved position that no pass has started from yet."""
    request: EpochRequest = field(default_factory=EpochRequest)
    requests_served: int = 0
    is_read_by_workers: bool = False
    passes: dict[tuple[int, ...], Pass] = field(default_factory=dict)

    def take_request(self, request: EpochRequest) -> int | None:
        """The epoch that it asks for, unless an earlier pass has served it."""
        if request.serial <= self.requests_served:
            return None
        self.requests_served = request.serial
        return request.epoch

    def add(self, name: tuple[int, ...], new: Pass) -> None:
        others = [item for item in self.passes.items() if item[0] != name]
        self.passes = dict([*others[-_PASSES_KEPT:], (name, new)])


class SharedHistory:
    """A history in a temporary file. Each rank that inherits the dataset has its own file."""

    def __init__(self, initial: History) -> None:
        self._initial, self._folder = initial, Path(tempfile.mkdtemp(prefix="stifel-passes-"))
        # Only in this process, and also if it is a forked rank, which runs no atexit functions.
        Finalize(self, shutil.rmtree, (self._folder, True), exitpriority=0)

    @contextmanager
    def edit(self) -> Iterator[History]:
        parent = parent_process() if get_worker_info() else None
        file = self._folder / str(parent.pid if parent else os.getpid())
        with FileLock(file.with_suffix(".lock")):
            history = pickle.loads(file.read_bytes()) if file.exists() else deepcopy(self._initial)
            yield history
            file.with_suffix(".new").write_bytes(pickle.dumps(history))
            file.with_suffix(".new").replace(file)
        self._initial = history  # what a child process that is no worker starts from

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A process that is being started shares the folder. Any other copy is independent."""
        if get_spawning_popen():
            return super().__reduce_ex__(protocol)
        with self.edit() as history:
            return SharedHistory, (history,)

"""What a torch dataset must know of the trainer around it.

Ranks come from the process group. No protocol tells the rest, so it is read from the call stack.
"""

import os
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader

from stifel_factory.core.errors import UsageError

_LIGHTNINGS_SETUP = (
    "pytorch_lightning.loops.fit_loop._FitLoop.setup_data",
    "lightning.pytorch.loops.fit_loop._FitLoop.setup_data",
)
_ACCELERATES_SHARING = (
    "accelerate.data_loader.DataLoaderDispatcher.",
    "accelerate.data_loader.IterableDatasetShard.",
)


class Ranks(NamedTuple):
    rank: int
    world_size: int


def process_group_ranks() -> Ranks | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())
    return None


def find_ranks(rank: int | None, world_size: int | None, group: Ranks | None) -> Ranks:
    """The caller's `rank` and `world_size`, with what is missing taken from the process group."""
    if world_size == 1 or (rank is not None and world_size is not None):
        ranks = Ranks(rank or 0, world_size)
    elif group and world_size in (None, group.world_size):
        ranks = Ranks(group.rank if rank is None else rank, group.world_size)
    elif group or os.environ.get("WORLD_SIZE", "1") not in ("", "1"):
        raise UsageError(
            "This process is one of several, and no process group of torch.distributed says which "
            "rows are its own. Initialise the group before reading, or give torch() both rank= and "
            "world_size=. With world_size=1, every process reads every row."
        )
    else:
        ranks = Ranks(rank or 0, 1 if world_size is None else world_size)
    if ranks.world_size > 1 and group and _is_shared_by_accelerate():
        raise UsageError(
            "Accelerate would share these rows among the ranks a second time, and drop most of "
            "them. Leave the DataLoader out of prepare(); with the Hugging Face Trainer, return it "
            "from get_train_dataloader. Or give torch() world_size=1 to leave the sharing to "
            "Accelerate, which repeats rows to fill the last step."
        )
    return ranks


def calling_loader() -> DataLoader[Any] | None:
    """The DataLoader that is asking its dataset for a length, if one is."""
    asking = (frame for frame in _callers() if frame.f_code is DataLoader.__len__.__code__)
    return next((frame.f_locals["self"] for frame in asking), None)


def lightning_epoch() -> int | None:
    """The epoch that Lightning is about to train, if it is setting up its training loader."""
    loops = (frame.f_locals["self"] for frame in _callers() if _name(frame) in _LIGHTNINGS_SETUP)
    return next((int(loop.epoch_progress.current.processed) for loop in loops), None)


def _is_shared_by_accelerate() -> bool:
    return any(_name(frame).startswith(_ACCELERATES_SHARING) for frame in _callers())


def _callers() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))


def _name(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"

"""The arguments of `batches` and `torch`; docs/streaming.md explains them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stifel_factory.core.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class StreamOptions:
    batch_size: int = 1024
    shuffle: bool = False
    seed: int = 0
    epoch: int = 0
    epochs: int | None = 1
    columns: Sequence[str] | None = None
    pool_shards: int = 4
    partitions: int | None = None
    rank: int = 0
    world_size: int = 1
    position: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if min(self.batch_size, self.pool_shards) < 1 or min(self.epoch, self.epochs or 0) < 0:
            raise UsageError(
                "batch_size and pool_shards must be at least 1, and epochs not negative."
            )
        if isinstance(self.columns, str):
            raise UsageError(f"columns is a list of names, such as [{self.columns!r}].")
        if not 0 <= self.rank < self.world_size:
            raise UsageError(f"The rank must be from 0 to {self.world_size - 1}, not {self.rank}.")
        if self.partitions is not None and (
            self.partitions < 1 or self.partitions % self.world_size
        ):
            raise UsageError(
                f"partitions must be a multiple of the world size, {self.world_size}, "
                f"and {self.partitions} is not."
            )

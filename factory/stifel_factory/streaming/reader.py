"""`open_dataset`, for a finished dataset or for one that a build is still writing."""

import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from stifel_factory.core.errors import DataError
from stifel_factory.core.extras import require_torch
from stifel_factory.core.files import PathLike
from stifel_factory.core.ranges import RowRange
from stifel_factory.dataset import Dataset, ShardReader, finished_manifest, trusted_manifest
from stifel_factory.shards.folder import Folder
from stifel_factory.shards.manifest import Entry, Spec, dataset_digest
from stifel_factory.streaming.counts import RowCounts
from stifel_factory.streaming.options import StreamOptions
from stifel_factory.streaming.stream import Stream

if TYPE_CHECKING:
    from stifel_factory.streaming.torch_dataset import TorchDataset

FOLLOW_TIMEOUT = 60.0

_POLL_SECONDS = 0.1

T = TypeVar("T")


class StreamingDataset(Dataset):
    def batches(self, batch_size: int = 1024, **options: Any) -> Stream:
        """Arrow tables. For the other arguments, see `Reading`."""
        arguments = StreamOptions.of(batch_size=batch_size, **options)
        return Stream(self, arguments, self._row_counts(arguments.split))

    def torch(self, batch_size: int | None = None, **options: Any) -> "TorchDataset":
        """An IterableDataset of dicts: batches, or single rows if there is no `batch_size`."""
        require_torch()
        from stifel_factory.streaming.torch_dataset import TorchDataset

        return TorchDataset(self, self._row_counts(options.get("split")), batch_size, options)

    def partitions_for(
        self, world_size: int, split: str | None = None, position: Mapping[str, Any] | None = None
    ) -> int | None:
        """A sound `partitions` for `batches` on so many ranks, or None where they would not help.

        A position keeps the partitions that it was saved with, or their absence.
        """
        if position is not None:
            return position.get("partitions")
        # While a build runs, only ranks that read the same shards agree on the digest so far.
        if world_size == 1 or self.shard_count == 1 or self.is_followed:
            return None
        counts = self._row_counts(split)
        return world_size if counts.are_cheap and counts.total >= world_size else None

    def _row_counts(self, split: str | None) -> RowCounts:
        return self._counts.setdefault(split, RowCounts(self, split))

    @cached_property
    def _counts(self) -> dict[str | None, RowCounts]:
        """Kept, because counting may mean reading every shard."""
        return {}


class FollowedDataset(StreamingDataset):
    """Waits for each shard until the build has recorded it."""

    is_followed = True

    def __init__(self, path: PathLike, timeout: float) -> None:
        self.folder, self._timeout = Folder(path), timeout
        self._entries: dict[int, Entry] = {}
        self._records_read: set[str] = set()
        self._shards_read = 0
        spec = self._wait("a build", lambda: self.folder.spec() or self.folder.manifest())
        self._reader = ShardReader(self.folder, spec)
        if previous := trusted_manifest(self.folder):
            self._learn(dict(enumerate(previous.shards)))

    @property
    def identity(self) -> tuple[RowRange, str]:
        """Of the rows read so far: the digest that a build of just those would have."""
        entries = [self._entry(ordinal) for ordinal in range(max(1, self._shards_read))]
        rows = RowRange(self.spec.range.start, self.spec.range.shard(len(entries) - 1).stop)
        return rows, dataset_digest(Spec.of(self.spec.recipe, rows, "virtual"), entries)

    def _entry(self, ordinal: int) -> Entry:
        self._shards_read = max(self._shards_read, ordinal + 1)
        return self._wait(
            f"shard {ordinal}", lambda: self._entries.get(ordinal) or self._look(ordinal)
        )

    def _look(self, ordinal: int) -> Entry | None:
        if building := self.folder.spec():
            self._learn(self.folder.recorded(self._records_read))
            # If a wider build has begun, the one that we follow has left its shards in a manifest.
            manifest = trusted_manifest(self.folder) if building.stop != self.spec.stop else None
        else:
            _, manifest = finished_manifest(self.folder.path)
        if manifest:
            if (manifest.recipe, manifest.start) != (self.spec.recipe, self.spec.start):
                raise DataError(f"{self.folder} has been replaced by another dataset.")
            self._learn(dict(enumerate(manifest.shards)))
        return self._entries.get(ordinal)

    def _learn(self, entries: dict[int, Entry]) -> None:
        stored = self.spec.storage == "stored"
        for ordinal, entry in entries.items():
            due = self.spec.range.shard(ordinal).rows
            # Not an entry that the build is about to replace: a short last shard, or a virtual one.
            if entry.rows == due and bool(entry.size) == stored:
                self._entries[ordinal] = entry
            elif entry.rows > due > 0 and bool(entry.size) == stored:
                self._entries[ordinal] = self._reader.narrowed(ordinal, entry)

    def _wait(self, awaited: str, look: Callable[[], T | None]) -> T:
        known, since = len(self._entries), time.monotonic()
        while (found := look()) is None:
            if len(self._entries) > known:  # other shards are arriving, so the build lives
                known, since = len(self._entries), time.monotonic()
            if time.monotonic() - since > self._timeout:
                raise DataError(
                    f"Timed out after {self._timeout:g} s waiting for {awaited} in {self.folder}. "
                    "Start the build again, and then this job."
                )
            time.sleep(_POLL_SECONDS)
        return found


def open_dataset(
    path: PathLike, *, follow: bool = False, timeout: float = FOLLOW_TIMEOUT
) -> StreamingDataset:
    """Open a stored or virtual dataset. With `follow`, read shards as a running build adds them."""
    return FollowedDataset(path, timeout) if follow else StreamingDataset(path)

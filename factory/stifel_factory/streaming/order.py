"""The interface of the two row orders, with and without partitions."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import pyarrow as pa

from stifel_factory.core.errors import UsageError

Place = tuple[int, ...]
"""Where the next unread row of an epoch is. All zeros at the start."""


class GlobalBatch(NamedTuple):
    batch: pa.Table | None
    """This rank's share, or None in another worker's turn."""
    rows: int
    """The step's rows, over all ranks."""
    after: Place | None
    """The place after this step, or None if it is the last of its epoch."""


class RowOrder(Protocol):
    place_keys: tuple[str, ...]
    """The keys under which a position stores the numbers of a place."""

    def steps(self, epoch: int, start: Place, turns: range) -> Iterator[GlobalBatch]:
        """The rest of an epoch. Counted from 0, the steps in `turns` come with their batch."""

    def step_count(self, epoch: int, start: Place) -> int: ...


def too_few_rows(rows: int, ranks: int) -> UsageError:
    return UsageError(f"{rows} rows cannot be shared among {ranks} ranks.")

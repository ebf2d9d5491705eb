"""Workers that stay for several jobs, and hand back results in the order of the items."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from stifel_factory.core.errors import DataError
from stifel_factory.jobs.attempts import Failure, Item, Result
from stifel_factory.jobs.chunks import Chunks
from stifel_factory.jobs.placement import Placement

if TYPE_CHECKING:
    from stifel_factory.jobs.cluster import Cluster

# Results wait for those before them. Going by rounds keeps a slow worker from filling the memory.
_ITEMS_A_THREAD_AND_ROUND = 24
_FIRST_GUESS_SECONDS = 1.0


class Workers:
    def __init__(self, cluster: "Cluster") -> None:
        self._cluster = cluster

    @property
    def threads(self) -> int:
        return self._cluster.threads

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        numbered, due = enumerate(items), 0
        while taken := list(islice(numbered, _ITEMS_A_THREAD_AND_ROUND * self.threads)):
            waiting: dict[int, Result] = {}
            chunks = Chunks(taken, len(taken), _FIRST_GUESS_SECONDS)
            for outcome in self._cluster.map(partial(_with_number, work), chunks):
                if isinstance(outcome, Failure):
                    raise DataError(f"A worker kept failing: {outcome.cause}")
                waiting.update([outcome])
                while due in waiting:
                    yield waiting.pop(due)
                    due += 1


@contextmanager
def open_workers(placement: Placement) -> Iterator[Workers | None]:
    """None unless more than this process is asked for: a model may use all its cores itself."""
    if placement.scheduler is None and (placement.workers or 1) == 1:
        yield None
        return
    from stifel_factory.jobs import cluster  # small jobs should not pay for importing Dask

    if placement.workers:
        connection = cluster.local_cluster(placement.workers)
    else:
        connection = cluster.remote_cluster(placement, None)
    with connection as running:
        yield Workers(running)


def _with_number(work: Callable[[Item], Result], numbered: tuple[int, Item]) -> tuple[int, Result]:
    return numbered[0], work(numbered[1])

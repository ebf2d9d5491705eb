"""Where a job runs: in this process, on workers of its own, or on a scheduler that is running."""

import os
from dataclasses import dataclass
from typing import TypedDict

from stifel_factory.core.errors import UsageError
from stifel_factory.core.files import PathLike

MAX_WORKERS = 1024

_SECONDS_WORTH_A_CLUSTER = 2.0  # a local one takes about a second to start


class PlacementArguments(TypedDict, total=False):
    """The keyword arguments by which every job is told where to run."""

    workers: int | None
    scheduler: str | None
    tls_ca_file: PathLike | None
    tls_cert: PathLike | None
    tls_key: PathLike | None


@dataclass(frozen=True)
class Placement:
    """Where a job runs. With no field, wherever it is expected to finish first."""

    workers: int | None = None
    scheduler: str | None = None
    tls_ca_file: PathLike | None = None
    tls_cert: PathLike | None = None
    tls_key: PathLike | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.scheduler is not None:
            raise UsageError("Give --workers or --scheduler, not both.")
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise UsageError(f"--workers must be from 1 to {MAX_WORKERS}.")
        if self.tls and not (len(self.tls) == 3 and (self.scheduler or "").startswith("tls://")):
            raise UsageError("TLS needs --tls-ca-file, --tls-cert, --tls-key and a tls:// address.")
        for file in self.tls.values():
            if not os.path.isfile(file):
                raise UsageError(f"There is no file {file}.")

    @property
    def tls(self) -> dict[str, str]:
        files = {"ca_file": self.tls_ca_file, "cert": self.tls_cert, "key": self.tls_key}
        return {name: os.path.abspath(file) for name, file in files.items() if file}

    def local_workers(self, items: int, seconds: float) -> int:
        if self.workers is None and seconds < _SECONDS_WORTH_A_CLUSTER:
            return 1
        return min(self.workers or available_cores(), items)


def available_cores() -> int:
    """Those that this process may use, within a container's CPU quota."""
    from dask.system import cpu_count  # slow to import, and small jobs never ask

    return cpu_count()

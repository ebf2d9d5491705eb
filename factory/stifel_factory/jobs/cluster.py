"""The Dask side of the runner: a local cluster of our own, or a scheduler that is running."""

from __future__ import annotations

import asyncio
import logging
import pickle
import queue
import ssl
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from stifel_factory.core.errors import DataError, UsageError
from stifel_factory.core.progress import log
from stifel_factory.jobs.attempts import Failure, Item, Later, Result
from stifel_factory.jobs.chunks import CHUNKS_A_THREAD, Chunks, do_chunk
from stifel_factory.jobs.payload import Preflight, new_job, pack, unpack
from stifel_factory.jobs.placement import Placement
from stifel_factory.jobs.worker import LIGHT_MONITORING, WithoutHttp, WorkerPool

if TYPE_CHECKING:
    from distributed import Client, Security

_CONNECT_SECONDS = 5
_NO_WORKER_SECONDS = 60  # in mid-job, long enough for workers to be restarted
_MAX_RESTARTS_WITHOUT_RESULT = 20
_RESUME = "Run the same command again; finished shards are kept."


class Cluster:
    def __init__(
        self, client: Client, pool: WorkerPool | None, threads: int, preflight: Preflight | None
    ) -> None:
        self._client, self._pool, self.threads = client, pool, threads
        self._job, self._preflight = new_job(), preflight
        self._last_checked = self._last_staffed = time.monotonic()

    def map(
        self, work: Callable[[Item], Result | Later[Result]], chunks: Chunks[Item]
    ) -> Iterator[Result | Failure]:
        """Only a few chunks a thread are in flight, so a job of any size starts at once."""
        pickled_work = pack(self._job, work, self._preflight)
        in_flight: dict[Future[Any], list[Item]] = {}
        finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        while True:
            batches = chunks.take(CHUNKS_A_THREAD * self.threads - len(in_flight), self.threads)
            for future, batch in zip(self._submit(pickled_work, batches), batches, strict=True):
                in_flight[future] = batch
                future.add_done_callback(finished.put)
            if not in_flight:
                return
            self._check_health()
            with suppress(queue.Empty):
                done = [finished.get(timeout=0.5)]
                done += [finished.get() for _ in range(finished.qsize())]
                for future in done:
                    yield from self._results(future, in_flight.pop(future), chunks)

    def _submit(self, pickled_work: bytes, batches: list[list[Any]]) -> list[Future[Any]]:
        """The results are fetched on the client's own loop, so that nothing here blocks on one."""
        if not batches:
            return []
        with self._scheduler_errors():
            calls = [(pickled_work, pickle.dumps(batch)) for batch in batches]
            # pure=False: Dask would skip a write that it has seen before.
            tasks = self._client.map(_run_call, *zip(*calls, strict=True), pure=False)
            loop = cast(Any, self._client.loop).asyncio_loop
            return [asyncio.run_coroutine_threadsafe(_fetch(task), loop) for task in tasks]

    def _results(self, future: Future[Any], batch: list[Item], chunks: Chunks[Item]) -> list[Any]:
        from distributed import KilledWorker

        try:
            with self._scheduler_errors():
                outcome = future.result()
        except KilledWorker:
            if len(batch) == 1:
                return [Failure(batch[0], "each worker that took it died")]
            chunks.retry_alone(batch)  # so that one such item does not take the others with it
            return []
        if isinstance(outcome, Exception):
            raise outcome
        if self._pool:
            self._pool.restarts = 0
        results, seconds = pickle.loads(outcome)
        chunks.report(len(results), seconds, undone=batch[len(results) :])
        return list(results)

    def count_threads(self) -> int:
        """Ask the scheduler how many threads its workers have now."""
        with self._scheduler_errors():
            threads: int = sum(self._client.nthreads().values())
        self.threads = threads or self.threads
        return threads

    def _check_health(self) -> None:
        if (now := time.monotonic()) - self._last_checked < 1:
            return
        self._last_checked = now
        if self._pool:
            self._pool.replace_dead()
            if self._pool.restarts > _MAX_RESTARTS_WITHOUT_RESULT + self.threads:
                raise DataError(f"The workers keep dying; is memory short? {_RESUME}")
            return
        if self.count_threads():
            self._last_staffed = now
        elif now - self._last_staffed > _NO_WORKER_SECONDS:
            raise DataError(f"The scheduler has lost all its workers. {_RESUME}")

    @contextmanager
    def _scheduler_errors(self) -> Iterator[None]:
        lost = DataError(f"Lost the connection to the scheduler. {_RESUME}")
        try:
            if self._client.status != "running":
                raise lost
            yield
        except (OSError, CancelledError) as error:
            raise lost from error


@contextmanager
def local_cluster(workers: int) -> Iterator[Cluster]:
    """A scheduler in this process and worker processes, which only this process can use."""
    with closing(WorkerPool(workers)) as pool:
        import dask
        from distributed import Client, Scheduler, Security, SpecCluster

        security = Security.temporary()
        scheduler = {
            "cls": type("Scheduler", (WithoutHttp, Scheduler), {}),
            "options": {"host": "tls://127.0.0.1:0", "security": security, "dashboard": False},
        }
        with (
            _quiet_dask(),
            dask.config.set(LIGHT_MONITORING | {"temporary-directory": pool.scratch.name}),
            SpecCluster(scheduler=scheduler, security=security) as cluster,
            Client(cluster, security=security, set_as_default=False) as client,
        ):
            pool.connect(cluster.scheduler_address, "127.0.0.1", security)
            try:
                yield Cluster(client, pool, workers, None)
            finally:
                pool.kill()  # before the scheduler closes, which would wait for the workers


@contextmanager
def remote_cluster(placement: Placement, preflight: Preflight | None) -> Iterator[Cluster]:
    """A scheduler that is running. The job waits for its first worker for as long as it takes."""
    with _quiet_dask(), _connect(placement) as client:
        cluster = Cluster(client, None, 0, preflight)
        if not cluster.count_threads():
            log.warning(
                "%s has no workers yet. Waiting for the first; `factory worker` starts some.",
                placement.scheduler,
            )
            while not cluster.count_threads():
                time.sleep(0.5)
            log.info("A worker has joined.")
        yield cluster


@contextmanager
def serving(placement: Placement, workers: int, host: str | None) -> Iterator[WorkerPool]:
    """Workers for a scheduler that is running."""
    if host is not None:
        placement.refuse_plain(host)
    # A wrong address or certificate gets a message here. A worker would wait in silence.
    with _quiet_dask(), _connect(placement) as client:
        security = client.security
    with closing(WorkerPool(workers)) as pool:
        pool.connect(str(placement.scheduler), host, security)
        yield pool


def _security(files: dict[str, str]) -> Security | None:
    """Dask's settings for mutual TLS. Without files, its own configuration applies."""
    from distributed import Security

    if not files:
        return None
    own = {
        f"tls_{role}_{part}": files[part]
        for role in ("client", "worker")
        for part in ("cert", "key")
    }
    return Security(require_encryption=True, tls_ca_file=files["ca_file"], **own)


def _connect(placement: Placement) -> Client:
    from distributed import Client

    address = placement.scheduler
    try:
        security = _security(placement.tls)
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False, security=security)
    except ssl.SSLError as error:
        raise UsageError(f"Cannot use the TLS files: {error.reason or error}.") from None
    except (ValueError, TypeError) as error:
        if str(address).startswith("tls://") and not placement.tls:
            raise UsageError(f"{address} needs --tls-ca-file, --tls-cert and --tls-key.") from None
        raise UsageError(f"Cannot use the scheduler address {address}: {error}") from None
    except (OSError, RuntimeError):
        raise DataError(
            f"No scheduler answers at {address}, or it refused us. "
            "Check the address, that it is running, and any certificates."
        ) from None


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Dask logs tracebacks for events that we handle and report ourselves."""
    import_module("distributed")  # which sets its own levels
    names = ("distributed", "distributed.client", "tornado", "tornado.application")
    loggers = [logging.getLogger(name) for name in names]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


async def _fetch(task: Any) -> Any:
    return await task


def _run_call(payload: bytes, pickled_batch: bytes) -> bytes | Exception:
    from distributed import get_worker

    # An error is returned, not raised, to keep it apart from those of the connection.
    try:
        work = unpack(payload, get_worker().address)
        return pickle.dumps(do_chunk(work, pickle.loads(pickled_batch)))
    except Exception as error:
        return error

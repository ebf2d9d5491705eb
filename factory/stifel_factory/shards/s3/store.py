"""The store on S3. An object is put whole in one request, so no reader sees a part of one."""

import math
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress

from stifel_factory.core.errors import FactoryError
from stifel_factory.core.files import explain_os_errors
from stifel_factory.shards.s3.bucket import CONNECTIONS, Bucket
from stifel_factory.shards.s3.lease import Lease
from stifel_factory.shards.store import Sizes

_KEYS_A_DELETION = 1000


class S3Store:
    def __init__(self, address: str) -> None:
        self._bucket = Bucket(address)
        self.location = self._bucket.address
        self._moves: list[Future[None]] = []

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return S3Store, (self.location,)  # a worker's copy holds no lock

    def read(self, name: str, last: int | None = None) -> bytes:
        part = {"Range": f"bytes=-{last}"} if last else {}
        try:
            return bytes(self._call("get_object", name, **part)["Body"])
        except EOFError:
            return b""

    def is_file(self, name: str) -> bool:
        try:
            return bool(self._bucket.key(name) and self._call("head_object", name))
        except FileNotFoundError:
            return False

    def names(self, folder: str) -> set[str]:
        return set(self.sizes(folder))

    def sizes(self, folder: str) -> Sizes:
        return dict(self._bucket.listing(folder))

    def free_bytes(self) -> float:
        return math.inf

    def create(self, name: str, content: bytes | memoryview) -> None:
        self._call("put_object", name, Body=bytes(content))

    @contextmanager
    def sole_writer(self) -> Iterator[None]:
        self._lease, self._movers = Lease(self._bucket), ThreadPoolExecutor(CONNECTIONS)
        with explain_os_errors(self.location), self._lease, self._movers:
            yield

    def make_folder(self, folder: str) -> None:
        """A folder is only a prefix of keys."""

    def replace(self, name: str, content: bytes, staging: str) -> None:
        self._lease.require()
        self.create(name, content)

    def move(self, source: str, name: str) -> None:
        # A copy and a deletion. One at a time, they would hold up a whole cluster.
        self._moves.append(self._movers.submit(self._move, source, name))

    def sync(self, folder: str) -> None:
        while self._moves:
            self._moves[-1].result()  # a failed move stays, so that no later sync vouches for it
            self._moves.pop()

    def delete(self, name: str) -> None:
        self._lease.require()
        self._call("delete_object", name)

    def clear(self, folder: str) -> None:
        for move in self._moves:
            move.cancel()
        wait(self._moves)
        with suppress(FactoryError):
            found = self._bucket.listing(folder, deep=True)
            keys = [{"Key": self._bucket.key(f"{folder}/{name}")} for name, _ in found]
            for start in range(0, len(keys), _KEYS_A_DELETION):
                self._lease.require()
                batch = {"Objects": keys[start : start + _KEYS_A_DELETION], "Quiet": True}
                self._bucket.call("delete_objects", Delete=batch)

    def _move(self, source: str, name: str) -> None:
        self._lease.require()
        origin = {"Bucket": self._bucket.name, "Key": self._bucket.key(source)}
        self._call("copy_object", name, CopySource=origin)
        self._call("delete_object", source)

    def _call(self, operation: str, name: str, **arguments: object) -> dict[str, bytes]:
        return self._bucket.call(operation, Key=self._bucket.key(name), **arguments)

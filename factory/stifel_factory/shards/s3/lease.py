"""One writer at a time, where no system frees a lock when its process dies.

The lock is an object that its holder rewrites every second. One that has stood still for ten is
taken over. Each write of it is conditional, and no two machines' clocks are compared.
"""

import threading
import time
import uuid
from contextlib import suppress
from types import TracebackType

from stifel_factory.core.errors import DataError, FactoryError
from stifel_factory.core.files import LOCK, busy_error
from stifel_factory.core.progress import log
from stifel_factory.shards.s3.bucket import Bucket, ConflictError

SECONDS_TO_EXPIRE = 10.0

_SECONDS_BETWEEN_RENEWALS = 1.0


class Lease:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket, self._key = bucket, bucket.key(LOCK)
        self._holder = uuid.uuid4().hex.encode()
        self._renewed = 0.0
        self._renewing, self._released = threading.Lock(), threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> None:
        # An empty one has no holder: it came along when the dataset was copied from a disk.
        if (found := self._read()) and found[0]:
            log.info("%s is locked. Waiting to see if its writer lives.", self._bucket.address)
        expires = time.monotonic() + SECONDS_TO_EXPIRE
        while found and found[0] and time.monotonic() < expires:
            time.sleep(_SECONDS_BETWEEN_RENEWALS / 4)
            if (latest := self._read()) not in (None, found):
                raise busy_error(self._bucket.address)
            found = latest
        if not self._write(over=found[1] if found else None):
            raise busy_error(self._bucket.address)
        self._heart.start()

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._released.set()
        self._heart.join()
        with suppress(FactoryError):  # then it expires by itself
            self._renew()
            self._bucket.call("delete_object", Key=self._key)

    def require(self) -> None:
        """Call it before each write. A holder that was stalled or cut off finds out here."""
        if time.time() - self._renewed > SECONDS_TO_EXPIRE / 2:
            self._renew()

    def _beat(self) -> None:
        while not self._released.wait(_SECONDS_BETWEEN_RENEWALS):
            with suppress(FactoryError):  # `require` reports it, in the thread that writes
                self._renew()

    def _renew(self) -> None:
        with self._renewing:
            found = self._read()
            if not (found and found[0].startswith(self._holder) and self._write(over=found[1])):
                self._renewed = 0
                raise DataError(
                    f"Another process has taken over {self._bucket.address} while this one was "
                    "stalled or cut off. Wait for it, then run the same command again."
                )

    def _read(self) -> tuple[bytes, str] | None:
        """The lock's content and its ETag."""
        try:
            answer = self._bucket.call("get_object", Key=self._key)
        except FileNotFoundError:
            return None
        return answer["Body"], answer["ETag"]

    def _write(self, over: str | None) -> bool:
        # Not the monotonic clock, which stands still while a laptop sleeps.
        began, content = time.time(), self._holder + uuid.uuid4().hex.encode()
        condition = {"IfMatch": over} if over else {"IfNoneMatch": "*"}
        with suppress(ConflictError, FileNotFoundError):
            self._bucket.call("put_object", Key=self._key, Body=content, **condition)
        # Read back: a retried request may conflict with its own first try.
        if won := (self._read() or [None])[0] == content:
            self._renewed = began
        return won

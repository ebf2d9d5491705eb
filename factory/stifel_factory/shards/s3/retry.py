"""Trying again against a budget of time. boto3's own tries are over in a third of a second."""

import math
import os
import random
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from stifel_factory.core.errors import DataError
from stifel_factory.core.progress import log
from stifel_factory.shards.s3.faults import TransientError

SECONDS_OF_PATIENCE = 70.0

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 4.0
_SECONDS_BEFORE_A_NOTE, _SECONDS_BETWEEN_NOTES = 0.5, 15.0
_SECONDS_OF_HURRY, _TRIES_IN_A_HURRY = 10.0, 3

T = TypeVar("T")


class RetryBudget:
    """Shared by a job's requests: once one gives up, the cleaning up does not wait in its turn."""

    def __init__(self) -> None:
        self._last_note = self._hurry_until = -math.inf

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return RetryBudget, ()  # another machine has another clock

    def heed_interrupt(self) -> None:
        """If this thread is cleaning up after Ctrl-C, no thread's request goes on waiting."""
        if isinstance(sys.exception(), KeyboardInterrupt):
            self._hurry_until = time.monotonic() + _SECONDS_OF_HURRY

    def retry(self, request: Callable[[], T]) -> T:
        began, tries = time.monotonic(), 0
        self.heed_interrupt()
        while True:
            try:
                return request()
            except TransientError as fault:
                tries += 1
                self._pause_or_give_up(fault, tries, began)

    def _pause_or_give_up(self, fault: TransientError, tries: int, began: float) -> None:
        now = time.monotonic()
        setting = os.environ.get("AWS_MAX_ATTEMPTS", "")  # boto3's own
        allowed = min(fault.tries, int(setting) if setting.isdecimal() else math.inf)
        if now < self._hurry_until:
            allowed = min(allowed, _TRIES_IN_A_HURRY)
        if tries >= allowed or now - began > SECONDS_OF_PATIENCE:
            self._hurry_until = now + _SECONDS_OF_HURRY
            raise DataError(f"{fault.cause}. {fault.cure}.") from None
        is_long = fault.tries == math.inf and now - began > _SECONDS_BEFORE_A_NOTE
        if is_long and now - self._last_note > _SECONDS_BETWEEN_NOTES:
            self._last_note, left = now, SECONDS_OF_PATIENCE - (now - began)
            log.warning("%s. Waiting, and trying again for %.0f s more.", fault.cause, left)
        # At random, so that a thousand workers do not all come back at once.
        pause = min(_FIRST_PAUSE * 2 ** (tries - 1), _LONGEST_PAUSE)
        time.sleep(pause * random.SystemRandom().uniform(0.5, 1))

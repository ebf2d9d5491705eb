"""Generators that misbehave on request, loaded as a user's plugin would be."""

import os
import time
from pathlib import Path

import pyarrow as pa

from stifel_factory import Generator, register


@register
class Flaky(Generator):
    """Its second shard fails, dies or waits for as long as the file `switch` says so."""

    name = "flaky"
    seeded = False
    switch: str

    def rows(self, start, stop):
        switch = Path(self.switch)
        while start == 100_001 and switch.exists():
            match switch.read_text():
                case "raise":
                    raise RuntimeError("out of luck")
                case "die once":
                    switch.unlink()
                    os._exit(1)
            time.sleep(0.02)
        return {"n": [str(n) for n in range(start, stop)]}


@register
class Broken(Generator):
    name = "broken"
    task = "triples"
    fault: str

    def rows(self, start, stop):
        rows = stop - start - (self.fault == "short")
        c = {"integers": 5, "nulls": None, "wrong": "6"}.get(self.fault, "5")
        return {"a": ["3"] * rows, "b": ["4"] * rows, "c": [c] * rows}


@register
class Blank(Generator):
    """Shards of a few hundred bytes, for tests that need a thousand of them."""

    name = "blank"
    seeded = False

    def rows(self, start, stop):
        return {"blank": pa.repeat(True, stop - start)}

"""Stifel's family of Pythagorean triples: row n is (2n + 1, 2n(n + 1), 2n(n + 1) + 1)."""

import itertools
import operator
from collections.abc import Iterator

import pyarrow as pa

from stifel_factory.core.digits import Quadratic, quadratic_text, successor_of_even
from stifel_factory.core.errors import UsageError
from stifel_factory.tasks.base.generator import Generator
from stifel_factory.tasks.base.task import Row
from stifel_factory.tasks.triples.definitions import Triple, stifel_triple


def triples(start: int = 1, stop: int | None = None) -> Iterator[Triple]:
    """The Stifel triples of n = start, start + 1, ... as Python integers, made on demand."""
    if operator.index(start) < 1:
        raise UsageError("Stifel triples begin at n = 1.")
    start = int(start)  # a NumPy integer would wrap
    return map(stifel_triple, itertools.count(start) if stop is None else range(start, stop))


def stifel_columns(start: int, stop: int) -> dict[str, pa.StringArray]:
    a = quadratic_text(Quadratic(1, 2).from_step(start), stop - start)
    b = quadratic_text(Quadratic(0, 2, 2).from_step(start), stop - start)
    return {"a": a, "b": b, "c": successor_of_even(b)}


class Stifel(Generator):
    """The Stifel triple (a, b, c) of each index n."""

    name = "stifel"
    task = "triples"
    seeded = False

    def rows(self, start: int, stop: int) -> dict[str, pa.StringArray]:
        return stifel_columns(start, stop)

    def check(self, index: int, row: Row) -> bool:
        a, b, c = stifel_triple(index)
        return row == {"a": str(a), "b": str(b), "c": str(c)}

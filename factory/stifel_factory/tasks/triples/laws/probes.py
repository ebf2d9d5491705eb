"""The rows that a model is asked about. They come in families, whose rows are made alike."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, cycle, permutations, product
from typing import NamedTuple

import pyarrow as pa

from stifel_factory.core.randomness import Rng, key
from stifel_factory.core.ranges import RowRange
from stifel_factory.tasks.triples.attacks.catalogue import ATTACKS, TrueTriple
from stifel_factory.tasks.triples.definitions import Triple, integers, stifel_triple
from stifel_factory.tasks.triples.euclid import Euclid
from stifel_factory.tasks.triples.moduli import products_of_primes

Accepts = Callable[[list[Triple]], Sequence[bool | None]]
"""None for a row that cannot be put to the model."""
Move = Callable[[Rng, Triple], Sequence[int]]

ROWS_A_FAMILY = 40
_STRAY_SHARE = 0.2
_WALKS = 2
_PRODUCTS = 500


class AnsweredFamily(NamedTuple):
    accepted: list[Triple]
    rejected: list[Triple]

    @property
    def strays(self) -> int:
        """So many of its answers may be slips, and not what the model means."""
        return int(_STRAY_SHARE * (len(self.accepted) + len(self.rejected)))

    @property
    def is_accepted(self) -> bool:
        return len(self.accepted) > self.strays


def probe(accepts: Accepts, scale: int, known: Sequence[list[Triple]] = ()) -> list[AnsweredFamily]:
    """Ask about true triples, attacks and `known` families. Then walk on from what was accepted.

    The walks find out what a model leaves unchecked: if it ignores c, it goes on accepting a row
    whose c is replaced, although no attack does that.
    """
    rng = Rng(key("probes") % 2**64)
    families = _ask(accepts, [*_first_families(rng, scale), *known])
    for _ in range(_WALKS):
        origins = [family.accepted for family in families if family.is_accepted]
        moved = [
            [move(rng, rng.choice(rng.choice(origins))) for _ in range(ROWS_A_FAMILY)]
            for move in (_moves() if origins else ())
        ]
        families += _ask(accepts, [[(a, b, c) for a, b, c in rows] for rows in moved])
    return families


def moved_by_moduli(rows: Sequence[Triple], digits: int) -> list[Triple]:
    """Move one side of true rows by a product of primes, or by a high power of 10."""
    distances = [10**digits, *products_of_primes(digits)[:_PRODUCTS]]
    moves = product(distances, ((1, 0, 0), (0, 1, 0), (0, 0, 1)))
    return [
        (a + distance * x, b + distance * y, c + distance * z)
        for (distance, (x, y, z)), (a, b, c) in zip(moves, cycle(rows))
    ]


def triples_in(table: pa.Table) -> list[Triple]:
    return list(zip(*integers(table), strict=True))


def _ask(accepts: Accepts, families: list[list[Triple]]) -> list[AnsweredFamily]:
    families = [[row for row in rows if min(row) > 0] for rows in families]
    distinct = list(dict.fromkeys(row for rows in families for row in rows))
    answers = dict(zip(distinct, accepts(distinct) if distinct else (), strict=True))
    return [
        AnsweredFamily(*([row for row in rows if answers[row] is said] for said in (True, False)))
        for rows in families
    ]


def _first_families(rng: Rng, scale: int) -> Iterator[list[Triple]]:
    def numbers(rows: int = ROWS_A_FAMILY) -> list[int]:
        return [rng.between(scale, 2 * scale) for _ in range(rows)]

    yield list(map(stifel_triple, numbers(5 * ROWS_A_FAMILY)))
    for attack in ATTACKS.values():
        attacked = (attack.apply(TrueTriple(n, rng.below(2**64))) for n in numbers())
        yield [triple for triple in attacked if triple]
    for positives in (1, 0):
        euclid = Euclid.configure({"m": (scale, 2 * scale), "positives": positives})
        yield triples_in(euclid.table(RowRange(1, 1 + 3 * ROWS_A_FAMILY)))
    yield list(zip(numbers(), numbers(), numbers(), strict=True))


def _moves() -> Iterator[Move]:
    for side in range(3):
        yield _shift({side: 1}, far=False)
        yield _shift({side: 1}, far=True)
    for first, second in combinations(range(3), 2):
        yield _shift({first: 1, second: 1}, far=True)
        yield _shift({first: 1, second: -1}, far=True)
    yield _shift({0: 1, 1: 1, 2: 1}, far=True)
    for order in list(permutations(range(3)))[1:]:
        yield _reorder(order)
    yield _multiply


def _shift(signs: dict[int, int], *, far: bool) -> Move:
    def move(rng: Rng, row: Triple) -> list[int]:
        # A far move is a multiple of 60, to slip past a check of parity or of the last digit.
        reach = min(row[side] for side in signs) // 120
        step = 60 * rng.between(1, 2 + reach) if far else rng.between(1, 10)
        step *= rng.choice((1, -1))
        return [value + step * signs.get(side, 0) for side, value in enumerate(row)]

    return move


def _reorder(order: Sequence[int]) -> Move:
    return lambda rng, row: [row[side] for side in order]


def _multiply(rng: Rng, row: Triple) -> list[int]:
    factor = rng.between(2, 1000)
    return [factor * value for value in row]

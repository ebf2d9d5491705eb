"""The polynomial equations that hold on given rows, apart from a few strays.

Each row is turned into the values of all monomials. An equation is a vector in their null space.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy.polys.matrices import DomainMatrix

from stifel_factory.core.randomness import Rng
from stifel_factory.tasks.triples.definitions import Triple
from stifel_factory.tasks.triples.laws.probes import AnsweredFamily

Powers = tuple[int, ...]

# With c first, c is what gets eliminated, and Stifel's law reads c - b - 1 and a**2 - 2*b - 1.
RING, *_ = sympy.ring("c, b, a", sympy.ZZ, "grlex")

_PRIME = 2**31 - 1
_ATTEMPTS = 8
# Any few rows satisfy some equation by accident, but its coefficients are as huge as they are.
_LARGEST_COEFFICIENT = 10**9


class Equations:
    """As a reduced Gröbner basis, so that equivalent equations come out the same."""

    def __init__(self, polynomials: Sequence[object]) -> None:
        self._basis = sympy.groebner(polynomials, *RING.symbols, order="grlex", domain=sympy.QQ)
        self._whole = [RING(p.clear_denoms()[1].as_expr()) for p in reversed(self._basis.polys)]

    def imply(self, other: "Equations") -> bool:
        return all(map(self._basis.contains, other._basis.exprs))

    def hold(self, row: Triple) -> bool:
        return not any(polynomial(*reversed(row)) for polynomial in self._whole)

    @property
    def texts(self) -> list[str]:
        """Expressions that equal 0, the simplest first."""
        return list(map(str, self._whole))


def equations_of(families: Sequence[AnsweredFamily], degree: int) -> Equations:
    """Those that hold on each family's accepted rows, but for as many as may be strays."""
    families = [family for family in families if family.is_accepted]
    if not families:
        return Equations([])
    powers = [p for p in product(range(degree + 1), repeat=3) if sum(p) <= degree]
    powers.sort(key=lambda p: (sum(p), p))
    values = [_monomials(row, powers) for row in _spanning_rows(families, powers)]
    matrix = DomainMatrix(values, (len(values), len(powers)), sympy.ZZ)
    found = [
        RING(dict(zip(powers, vector, strict=True))).primitive()[1]
        for vector in matrix.nullspace().to_list()
    ]
    return Equations([p.as_expr() for p in found if p.max_norm() <= _LARGEST_COEFFICIENT])


def _spanning_rows(families: Sequence[AnsweredFamily], powers: list[Powers]) -> list[Triple]:
    """A few rows with the same equations as all. A stray among them would only add to their
    number, so of several random choices the shortest is kept."""
    rows = [row for family in families for row in family.accepted]
    owners = np.repeat(np.arange(len(families)), [len(family.accepted) for family in families])
    strays = np.array([family.strays for family in families])
    values = np.array([[v % _PRIME for v in _monomials(row, powers)] for row in rows], np.int64)
    attempts = [_span(values.copy(), owners, strays, Rng(seed)) for seed in range(_ATTEMPTS)]
    return [rows[place] for place in min(attempts, key=len)]


def _span(
    values: NDArray[np.int64], owners: NDArray[np.intp], strays: NDArray[np.intp], rng: Rng
) -> list[int]:
    """Gaussian elimination modulo a prime, until no family has more rows left than strays."""
    chosen: list[int] = []
    while True:
        left = values.any(1)
        surplus = np.bincount(owners[left], minlength=len(strays)) - strays
        if surplus.max() <= 0:
            return chosen
        chosen.append(rng.choice(np.flatnonzero(left & (owners == surplus.argmax())).tolist()))
        pivot = values[chosen[-1]]
        column = np.flatnonzero(pivot)[0]
        values = (values * pivot[column] - np.outer(values[:, column], pivot)) % _PRIME


def _monomials(row: Triple, powers: list[Powers]) -> list[int]:
    a, b, c = row
    return [c**k * b**j * a**i for k, j, i in powers]

"""The library of terms, and the formulas that are made of them.

A wave is the cosine or sine of i·theta1 + j·theta2. A term is a wave times powers of p1 and p2.
A formula is a sum of terms, some of which are divided by one shared 1 + depth·wave.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from stifel_factory.core.limbs import Floats


class Term(NamedTuple):
    i: int = 0
    j: int = 0
    sine: int = 0
    p1_power: int = 0
    p2_power: int = 0
    divided: int = 0

    def __str__(self) -> str:
        powers = (("p1", self.p1_power), ("p2", self.p2_power))
        factors = [name if power == 1 else f"{name}**{power}" for name, power in powers if power]
        if self.i or self.j:
            angle = _sum([(self.i, "theta1"), (self.j, "theta2")])
            factors.append(f"{'sin' if self.sine else 'cos'}({angle})")
        return "*".join(factors)


class Formula(NamedTuple):
    terms: tuple[Term, ...]
    coefficients: Floats
    wave: Term
    depth: float
    """Between -1 and 1, so that the denominator is never 0."""

    def __call__(self, states: Floats) -> Floats:
        """The formula's value for each column of an array of theta1, theta2, p1 and p2."""
        values = divide(evaluate(self.terms, states), self.terms, self.denominator(states))
        return np.asarray(self.coefficients @ values)

    def denominator(self, states: Floats) -> Floats:
        return np.asarray(1 + self.depth * evaluate([self.wave], states)[0])

    def __str__(self) -> str:
        """The formula in a notation that Python and SymPy read."""
        pairs = sorted(zip(self.terms, self.coefficients, strict=True), key=lambda p: _rank(p[0]))
        whole, divided = ([(c, str(t)) for t, c in pairs if t.divided == d] for d in (0, 1))
        if divided:
            denominator = _sum([(1, ""), (self.depth, str(self.wave))])
            whole.append((1, f"({_sum(divided)})/({denominator})"))
        return _sum(whole)


def waves(harmonics: int) -> list[Term]:
    """Every wave, without those of the opposite angles, which differ only in sign."""
    multiples = range(-harmonics, harmonics + 1)
    angles = [angle for angle in product(multiples, multiples) if angle > (0, 0)]
    return [Term(i, j, sine) for i, j in angles for sine in (0, 1)]


def library(harmonics: int, degree: int) -> list[Term]:
    powers = [pair for pair in product(range(degree + 1), repeat=2) if sum(pair) <= degree]
    return [
        Term(wave.i, wave.j, wave.sine, x, y, divided)
        for wave, (x, y), divided in product([Term(), *waves(harmonics)], powers, (0, 1))
    ]


def evaluate(terms: Sequence[Term], states: Floats) -> Floats:
    """The (terms, rows) values of the terms, before any division."""
    theta1, theta2, p1, p2 = states
    of_angles = {
        (i, j, sine): (np.sin if sine else np.cos)(i * theta1 + j * theta2)
        for i, j, sine in {term[:3] for term in terms}
    }
    of_momenta = {(x, y): p1**x * p2**y for x, y in {term[3:5] for term in terms}}
    return np.array([of_angles[term[:3]] * of_momenta[term[3:5]] for term in terms])


def divide(values: Floats, terms: Sequence[Term], denominator: Floats) -> Floats:
    divided = values.copy()
    divided[[bool(term.divided) for term in terms]] /= denominator
    return divided


def _rank(term: Term) -> tuple[int, ...]:
    return term.p1_power + term.p2_power, abs(term.i) + abs(term.j), term.p2_power, -term.i


def _sum(parts: Sequence[tuple[float, str]]) -> str:
    """Write a sum of numbers times texts, with no factor 1 and no term 0."""
    text = ""
    for number, factor in parts:
        if number:
            size = f"{abs(number):.10g}"
            factors = [factor] if size == "1" and factor else filter(None, (size, factor))
            text += f" {'-' if number < 0 else '+'} {'*'.join(factors)}"
    return ("-" * text.startswith(" - ") + text[3:]) or "0"

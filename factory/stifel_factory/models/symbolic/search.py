"""Stepwise regression: add, drop or exchange one term for as long as the formula gets better.

A formula is better if it is shorter to describe together with its errors. So a term stays only
if it explains more than chance would, and noise needs no threshold of its own.
"""

from collections.abc import Iterator, Sequence
from math import log
from typing import NamedTuple

import numpy as np

from stifel_factory.core.limbs import Floats
from stifel_factory.models.symbolic.formula import Formula, Term, divide, evaluate, library, waves

_SCOUTED_ROWS = 500
_SCOUTED_TERMS = 12
_FINALISTS = 4
_SEARCHED_ROWS = 5000
_FIRST_DEPTHS = (-0.5, 0.5)
_DEEPEST = 0.999
_DEPTH_STEPS = 12
# Below this share of a squared length, a difference is the rounding of float64.
_NEGLIGIBLE = 1e-13


class Fit(NamedTuple):
    formula: Formula
    cost: float
    errors: Floats


def search(
    states: Floats, energies: Floats, harmonics: int, degree: int, max_terms: int
) -> Iterator[Formula]:
    """The best formula after each of three stages, which see more and more of the rows."""
    scout = _Regression(states, energies, _SCOUTED_ROWS, library(1, degree))
    starts = [
        Formula((Term(), Term(p1_power=degree, divided=1)), np.zeros(2), wave, depth)
        for wave in waves(harmonics)
        for depth in _FIRST_DEPTHS
    ]
    fits = [scout.improve(start, min(max_terms, _SCOUTED_TERMS)) for start in starts]
    fits.sort(key=lambda fit: fit.cost)
    yield fits[0].formula

    wide = _Regression(states, energies, _SEARCHED_ROWS, library(harmonics, degree))
    fits = [wide.improve(fit.formula, max_terms) for fit in fits[:_FINALISTS]]
    best = min(fits, key=lambda fit: fit.cost).formula
    yield best

    yield _Regression(states, energies, len(energies), best.terms).improve(best, max_terms).formula


class _Regression:
    def __init__(self, states: Floats, energies: Floats, rows: int, terms: Sequence[Term]) -> None:
        self._states, self._energies, self._terms = states[:, :rows], energies[:rows], terms
        self._values = evaluate(terms, self._states)
        self._places = {term: place for place, term in enumerate(terms)}
        self._prices = np.array(list(map(_price, terms)))
        self._least_error = _NEGLIGIBLE**2 * (1 + self._energies @ self._energies)

    def improve(self, start: Formula, max_terms: int) -> Fit:
        best = self._fit(start)
        while True:
            for terms in self._promising_changes(best, max_terms):
                fit = self._fit(best.formula._replace(terms=terms))
                if fit.cost < best.cost - 1:
                    best = fit
                    break
            else:
                return best

    def _fit(self, formula: Formula) -> Fit:
        """Least squares for the coefficients, and Gauss-Newton steps for the depth."""
        wave = evaluate([formula.wave], self._states)[0]
        best = self._fit_coefficients(formula, wave)
        for _ in range(_DEPTH_STEPS if any(term.divided for term in formula.terms) else 0):
            step = _least_squares(self._slopes(best.formula, wave), best.errors)[-1]
            depth = best.formula.depth
            depth = float(np.clip(depth + step, (depth - _DEEPEST) / 2, (depth + _DEEPEST) / 2))
            fit = self._fit_coefficients(formula._replace(depth=depth), wave)
            gain, best = best.cost - fit.cost, min(best, fit, key=lambda fit: fit.cost)
            if gain < 0.1:
                break
        return best

    def _fit_coefficients(self, formula: Formula, wave: Floats) -> Fit:
        values = self._values_in(formula, wave)
        coefficients = _least_squares(values, self._energies)
        errors = self._energies - coefficients @ values
        cost = self._error_cost(errors @ errors) + sum(map(_price, formula.terms))
        if any(term.divided for term in formula.terms):
            cost += _price(formula.wave)
        return Fit(formula._replace(coefficients=coefficients), float(cost), errors)

    def _promising_changes(self, fit: Fit, max_terms: int) -> Iterator[tuple[Term, ...]]:
        """The best few changes of one term. All are priced at once, by projection."""
        formula, terms = fit.formula, fit.formula.terms
        wave = evaluate([formula.wave], self._states)[0]
        values = divide(self._values, self._terms, formula.denominator(self._states))
        slopes = self._slopes(formula, wave)[: len(terms) + any(t.divided for t in terms)]
        basis, triangle = np.linalg.qr(_unit(slopes)[0].T)
        inside, lengths = (values @ basis).T, np.einsum("tr,tr->t", values, values)
        errors = fit.errors - basis @ (basis.T @ fit.errors)
        # Row k is the direction that only term k covers. The last row is for dropping none.
        freed = np.vstack([_unit(np.linalg.pinv(triangle)[: len(terms)])[0], np.zeros(len(slopes))])
        lost, regained = freed @ (basis.T @ self._energies), freed @ inside
        novelty = lengths - np.square(inside).sum(0) + np.square(regained)
        novelty[novelty <= _NEGLIGIBLE * lengths] = np.inf
        gains = np.square(values @ errors + lost[:, None] * regained) / novelty
        # The last column is for adding none.
        squares = errors @ errors + np.square(lost)[:, None] - np.pad(gains, ((0, 0), (0, 1)))
        refunds = np.array([*map(_price, terms), 0])
        costs = self._error_cost(squares) + np.append(self._prices, 0) - refunds[:, None]
        costs[:, [self._places[term] for term in terms]] = costs[-1, -1] = np.inf
        costs[-1, : len(self._terms) * (len(terms) >= max_terms)] = np.inf
        costs[: len(terms) == 1, -1] = np.inf
        for place in np.argsort(costs, axis=None)[:3]:
            dropped, added = divmod(int(place), costs.shape[1])
            if np.isfinite(costs[dropped, added]):
                yield (*terms[:dropped], *terms[dropped + 1 :], *self._terms[added : added + 1])

    def _values_in(self, formula: Formula, wave: Floats) -> Floats:
        values = self._values[[self._places[term] for term in formula.terms]]
        return divide(values, formula.terms, 1 + formula.depth * wave)

    def _slopes(self, formula: Formula, wave: Floats) -> Floats:
        """The derivatives of the formula's value by each coefficient, and last by the depth."""
        values = self._values_in(formula, wave)
        quotient = (formula.coefficients * [term.divided for term in formula.terms]) @ values
        return np.vstack([values, -quotient * wave / (1 + formula.depth * wave)])

    def _error_cost(self, squares: Floats) -> Floats:
        return len(self._energies) * np.log(np.maximum(squares, self._least_error))


def _price(term: Term) -> float:
    """A term's cost in units of twice the log-likelihood, so that a plainer term wins a tie."""
    return 4 * log(100) + 4 * (abs(term.i) + abs(term.j) + term.p1_power + term.p2_power)


def _unit(rows: Floats) -> tuple[Floats, Floats]:
    lengths = np.linalg.norm(rows, axis=1) + np.finfo(float).tiny
    return rows / lengths[:, None], lengths


def _least_squares(rows: Floats, target: Floats) -> Floats:
    units, lengths = _unit(rows)
    return np.asarray(np.linalg.lstsq(units.T, target)[0] / lengths)

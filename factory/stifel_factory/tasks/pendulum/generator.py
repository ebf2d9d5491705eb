"""Double-pendulum states, with an energy drawn uniformly from a band.

Only + - * / and square roots are used. IEEE 754 fixes their results to the bit, and leaves those
of a library's cosine open.
"""

from math import factorial, pi
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import field_validator

from stifel_factory.core.limbs import Floats
from stifel_factory.core.randomness import fractions, random_bits, scramble
from stifel_factory.core.ranges import parse_decimal
from stifel_factory.tasks.base.generator import Generator
from stifel_factory.tasks.base.task import Row, RowFault
from stifel_factory.tasks.pendulum import energy as pendulum

_G = pendulum.GRAVITY_HUNDREDTHS / 100
_SCALE = 10**pendulum.DECIMALS
_MAX_JOULES = 10**6
_COSINE_TERMS = [(-1) ** k / factorial(2 * k) for k in range(16)]


class Pendulum(Generator):
    """Double-pendulum states (theta1, theta2, p1, p2) and their total energy."""

    name = "pendulum"
    task = "pendulum"

    energy: str = "0:20"
    """The band LOW:HIGH, in joules, that the energy is drawn from."""

    def rows(self, start: int, stop: int) -> dict[str, list[str]]:
        low, high = self._band
        row_bits = random_bits(self.seed, "state", start, stop)
        draws = np.zeros((5, stop - start))
        table = np.zeros((5, stop - start), np.int64)
        pending, attempt = np.arange(stop - start), 0
        while len(pending):
            # The energy is drawn again only now and then, so that hard ones stay as likely.
            for i in range(attempt % 64 > 0, 5):
                draws[i, pending] = fractions(scramble(row_bits[pending], attempt, i))
            target = (low + draws[0, pending] * (high - low)) / _SCALE
            state, possible = _state_with_energy(target, 2 * draws[1:, pending] - 1)
            state = np.rint(state * _SCALE)
            energy = np.rint(_energy(state / _SCALE) * _SCALE)
            good = possible & (low <= energy) & (energy < high)
            table[:, pending[good]] = np.vstack([state, energy])[:, good]
            pending, attempt = pending[~good], attempt + 1
        columns = zip(pendulum.COLUMNS, table.tolist(), strict=True)
        return {name: list(map(pendulum.format_fixed, values)) for name, values in columns}

    def check(self, index: int, row: Row) -> bool | RowFault:
        low, high = self._band
        return low <= pendulum.read_fixed(row["energy"]) < high and super().check(index, row)

    @property
    def _band(self) -> list[int]:
        return [pendulum.read_fixed(end) for end in self.energy.split(":")]

    @field_validator("energy", mode="before")
    @classmethod
    def _format_band(cls, given: Any) -> str:
        ends = given.split(":") if isinstance(given, str) else given
        if len(ends) != 2:
            raise ValueError("write it LOW:HIGH, such as 30:100")
        low, high = (round(parse_decimal(str(end)) * _SCALE) for end in ends)
        if high - low < _SCALE // 100 or high > _MAX_JOULES * _SCALE:
            raise ValueError(f"HIGH must be 0.01 or more above LOW, and at most {_MAX_JOULES:,}")
        return ":".join(pendulum.format_fixed(end).rstrip("0").rstrip(".") for end in (low, high))


def _state_with_energy(target: Floats, spread: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Random angles and a random direction of momentum, scaled to make up the energy."""
    # 1 - cos x >= 2 (x / pi)^2, so no wider angle could have this little potential energy.
    theta1 = spread[0] * pi * np.minimum(1, np.sqrt(target / (4 * _G)))
    theta2 = spread[1] * pi * np.minimum(1, np.sqrt(target / (2 * _G)))
    spare = target - _potential(theta1, theta2)
    unit = _kinetic(theta1 - theta2, spread[2], spread[3])
    possible = (spare >= 0) & (unit > 1e-6)
    scale = np.sqrt(np.where(possible, spare, 0) / np.where(possible, unit, 1))
    return np.array([theta1, theta2, scale * spread[2], scale * spread[3]]), possible


def _energy(state: Floats) -> Floats:
    theta1, theta2, p1, p2 = state
    return _kinetic(theta1 - theta2, p1, p2) + _potential(theta1, theta2)


def _kinetic(difference: Floats, p1: Floats, p2: Floats) -> Floats:
    cos = _cos(difference)
    return (p1 * p1 + 2 * p2 * p2 - 2 * p1 * p2 * cos) / (2 * (2 - cos * cos))


def _potential(theta1: Floats, theta2: Floats) -> Floats:
    return _G * (3 - 2 * _cos(theta1) - _cos(theta2))


def _cos(x: Floats) -> Floats:
    """For |x| up to 2 pi."""
    x = np.minimum(np.abs(x), 2 * pi - np.abs(x))
    square, total = x * x, np.zeros_like(x)
    for term in reversed(_COSINE_TERMS):
        total = total * square + term
    return total

"""Plugins with laws that no model here was made for."""

from math import cos, sin

from stifel_factory import Generator, register
from stifel_factory.core.randomness import Rng, random_bits


@register
class Cubic(Generator):
    """c = a³ + ab + 7 or nearly, with a and b below `size`."""

    name = "cubic"
    task = "triples"

    size: int = 1000
    a_size: int | None = None

    def rows(self, start, stop):
        rows = []
        for rng in map(Rng, random_bits(self.seed, "cubic", start, stop).tolist()):
            a, b = rng.between(1, self.a_size or self.size), rng.between(1, self.size)
            error = rng.below(2) * rng.between(1, 100)
            rows.append((str(a), str(b), str(a**3 + a * b + 7 + error), error == 0))
        return dict(zip(["a", "b", "c", "is_cubic"], zip(*rows, strict=True), strict=True))


@register
class MartianPendulum(Generator):
    """3 kg and 0.5 kg on rods of 2 m and 0.7 m, with g = 3.71 m/s²."""

    name = "martian"
    task = "pendulum"

    angle: float = 0.4
    momentum: float = 2

    def rows(self, start, stop):
        reaches = (self.angle, self.angle, self.momentum, self.momentum)
        states = [
            [round(reach * (rng.below(2 * 10**9) / 10**9 - 1), 6) for reach in reaches]
            for rng in map(Rng, random_bits(self.seed, "martian", start, stop).tolist())
        ]
        rows = [[f"{value:.6f}" for value in (*state, martian_energy(*state))] for state in states]
        names = ["theta1", "theta2", "p1", "p2", "energy"]
        return dict(zip(names, zip(*rows, strict=True), strict=True))

    def check(self, index, row):
        *state, energy = map(float, row.values())
        return abs(martian_energy(*state) - energy) < 1e-6


def martian_energy(theta1, theta2, p1, p2, m1=3, m2=0.5, l1=2, l2=0.7, g=3.71):
    d = theta1 - theta2
    moving = m2 * (l2 * p1) ** 2 + (m1 + m2) * (l1 * p2) ** 2 - 2 * m2 * l1 * l2 * p1 * p2 * cos(d)
    kinetic = moving / (2 * m2 * (l1 * l2) ** 2 * (m1 + m2 * sin(d) ** 2))
    return kinetic + (m1 + m2) * g * l1 * (1 - cos(theta1)) + m2 * g * l2 * (1 - cos(theta2))

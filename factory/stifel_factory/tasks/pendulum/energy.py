"""The double pendulum: two masses of 1 kg on rods of 1 m, g = 9.81 m/s², 0 J when hanging at rest.

Angles are from the downward vertical, and p1, p2 are their conjugate momenta. With d their
difference, the energy is

    (p1² + 2 p2² - 2 p1 p2 cos d) / (2 (2 - cos² d))  +  g (3 - 2 cos theta1 - cos theta2)
"""

import re

from stifel_factory.core.errors import shorten

STATE = ("theta1", "theta2", "p1", "p2")
COLUMNS = (*STATE, "energy")
DECIMALS = 6
GRAVITY_HUNDREDTHS = 981

_ONE = 10**30
_TWO_PI = 6_283185307179586476925286766559
_UNIT: int = _ONE // 10**DECIMALS


def read_fixed(text: str) -> int:
    """A decimal such as -1.25, in millionths."""
    match = re.fullmatch(rf"([+-]?[0-9]{{1,9}})(?:\.([0-9]{{1,{DECIMALS}}}))?", text.strip())
    if not match:
        raise ValueError(f"{shorten(text)!r} is not a decimal of at most {DECIMALS} places")
    return int(match[1] + (match[2] or "").ljust(DECIMALS, "0"))


def format_fixed(millionths: int) -> str:
    whole, fraction = divmod(abs(millionths), 10**DECIMALS)
    return f"{'-' * (millionths < 0)}{whole}.{fraction:0{DECIMALS}}"


def energy(theta1: int, theta2: int, p1: int, p2: int) -> int:
    """From millionths to millionths of a joule, in integers of 30 decimals."""
    theta1, theta2, p1, p2 = (value * _UNIT for value in (theta1, theta2, p1, p2))
    cos_d = _cos(theta1 - theta2)
    moving = p1 * p1 + 2 * p2 * p2 - 2 * p1 * p2 * cos_d // _ONE
    kinetic = moving // (2 * (2 * _ONE - cos_d * cos_d // _ONE))
    potential = GRAVITY_HUNDREDTHS * (3 * _ONE - 2 * _cos(theta1) - _cos(theta2)) // 100
    return (kinetic + potential + _UNIT // 2) // _UNIT


def _cos(x: int) -> int:
    x %= _TWO_PI
    total = term = _ONE
    square, order = x * x // _ONE, 0
    while term:
        order += 2
        term = term * square // (_ONE * order * (order - 1))
        total += -term if order % 4 else term
    return total

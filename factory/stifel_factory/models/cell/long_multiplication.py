"""The wiring of the cell verifier: long multiplication, with its one step left open.

A step takes the digits (x, y, accumulator, carry) to (digit, carry). This module only routes digits
between steps and compares the results, so whatever arithmetic is done is the step's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stifel_factory.core.limbs import longest, to_digits

DigitRows = NDArray[np.int16]  # (places, rows), least significant first
DigitStep = Callable[[DigitRows, DigitRows, DigitRows, DigitRows], tuple[DigitRows, DigitRows]]

INPUTS = np.indices((10, 10, 10, 10), np.int16).reshape(4, -1)
"""Every (x, y, accumulator, carry), in the order of `address`."""
REACHABLE = INPUTS[3] <= INPUTS[1]
"""9y + 9 + y < 10 (y + 1), so a right step never carries more than its y. That leaves 5,500."""


class Verdicts(NamedTuple):
    is_stifel: NDArray[np.bool_]
    is_pythagorean: NDArray[np.bool_]


def address(x: DigitRows, y: DigitRows, accumulator: DigitRows, carry: DigitRows) -> DigitRows:
    """Where a step's inputs stand in a table."""
    return ((x * 10 + y) * 10 + accumulator) * 10 + carry


def decide(batch: pa.Table, step: DigitStep) -> Verdicts:
    a, b, c = (to_digits(batch[s], longest(batch[s])).T.astype(np.int16, order="C") for s in "abc")
    pythagorean = _equal(_add(_square(a, step), _square(b, step), step), _square(c, step))
    successor = _add(b, np.ones_like(b[:1]), step)
    return Verdicts(pythagorean & _equal(successor, c), pythagorean)


def _square(number: DigitRows, step: DigitStep) -> DigitRows:
    """Each digit y has its own row of the multiplication, and all rows advance together."""
    accumulator, carry = np.zeros((2, *number.shape), np.int16)
    lower_half = np.empty_like(number)
    for place, x in enumerate(number):
        digits, carry = step(x, number, accumulator, carry)
        lower_half[place], accumulator[:-1] = digits[0], digits[1:]
    return np.vstack([lower_half, _add(accumulator, carry, step)])


def _add(left: DigitRows, right: DigitRows, step: DigitStep) -> DigitRows:
    """Add by the same step, as left × 1 + right."""
    left, right = _widened(left, right)
    total, one, carry = [], np.ones_like(left[0]), np.zeros_like(left[0])
    for x, accumulator in zip(left, right, strict=True):
        digit, carry = step(x, one, accumulator, carry)
        total.append(digit)
    return np.array([*total, carry])


def _equal(left: DigitRows, right: DigitRows) -> NDArray[np.bool_]:
    return np.asarray(np.equal(*_widened(left, right)).all(axis=0))


def _widened(*numbers: DigitRows) -> list[DigitRows]:
    places = max(map(len, numbers))
    return [np.pad(number, ((0, places - len(number)), (0, 0))) for number in numbers]

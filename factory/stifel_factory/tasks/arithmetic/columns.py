"""Exact arithmetic on whole columns of decimal strings."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stifel_factory.core.arrays import decimal, flags, from_texts, to_numpy
from stifel_factory.core.digits import string_buffers, without_leading_zeros
from stifel_factory.core.limbs import limbs_to_text, longest, sum_of_products, to_limbs

_INT64_DIGITS = 18
_ZERO = ord("0")
_OPERATIONS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.floor_divide}


def calculate(
    operator: str, left: pa.StringArray, right: pa.StringArray
) -> tuple[NDArray[np.bool_], pa.StringArray]:
    """Return which results are negative, and their digits. Operands are ≥ 0 and divisors > 0."""
    widths = longest(left), longest(right)
    if (sum(widths) if operator == "*" else max(widths)) <= _INT64_DIGITS:
        x, y = (to_numpy(column.cast(pa.int64()), np.int64) for column in (left, right))
        results = _OPERATIONS[operator](x, y)
        return results < 0, decimal(np.abs(results))
    if operator == "/":
        pairs = zip(left.to_pylist(), right.to_pylist(), strict=True)
        return np.zeros(len(left), bool), from_texts([f"{int(x) // int(y)}" for x, y in pairs])
    if operator == "*":
        x, y = map(to_limbs, (left, right), widths)
        return np.zeros(len(left), bool), limbs_to_text(sum_of_products((x, y)))
    return _add_or_subtract(operator, left, right, max(widths) + 1)


def _add_or_subtract(
    operator: str, left: pa.StringArray, right: pa.StringArray, width: int
) -> tuple[NDArray[np.bool_], pa.StringArray]:
    """Work on all rows as one long number. A spare column in each row stops its carries."""
    left, right = (pc.ascii_lpad(column, width, "0") for column in (left, right))
    x, y = (string_buffers(c)[1].view(np.int8).reshape(-1, width) for c in (left, right))
    if operator == "+":
        negative, digits = np.zeros(len(x), bool), x + y - 2 * _ZERO
        digits += _carries(digits > 9, digits == 9)
        digits -= (digits > 9).view(np.int8) * 10
    else:
        negative, digits = flags(pc.less(left, right)), x - y
        digits *= 1 - 2 * negative.view(np.int8)[:, None]
        digits -= _carries(digits < 0, digits == 0)
        digits += (digits < 0).view(np.int8) * 10
    digits += _ZERO
    return negative, without_leading_zeros(digits.view(np.uint8))


def _carries(makes: NDArray[np.bool_], passes: NDArray[np.bool_]) -> NDArray[np.int8]:
    """Find the columns that a carry reaches, by one binary sum with a bit for each column."""
    made, passed = (int.from_bytes(np.packbits(columns).tobytes()) for columns in (makes, passes))
    reached = ((made | passed) + made) ^ passed
    bits = np.frombuffer(reached.to_bytes(-(-makes.size // 8)), np.uint8)
    return np.unpackbits(bits, count=makes.size).view(np.int8).reshape(makes.shape)

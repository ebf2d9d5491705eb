"""Ranges of row indices, read exactly and cut into shards."""

import re
from dataclasses import dataclass
from fractions import Fraction

from stifel_factory.core.errors import UsageError, shorten
from stifel_factory.core.progress import log

SHARD_ROWS = 100_000

# Python converts int and str up to 4,300 digits, and a triple has twice the digits of its n.
MAX_INDEX_DIGITS = 1_024
MAX_NUMBER_DIGITS = 4_000

_SUFFIX_POWERS = {"": 0, "k": 3, "m": 6, "b": 9, "g": 9, "t": 12}
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_POWER = re.compile(rf"({_DIGITS})(?:\^|\*\*)({_DIGITS})")
_RATIO = re.compile(r"[0-9]+/[1-9][0-9]*")
_DECIMAL = re.compile(rf"({_DIGITS}(?:\.[0-9]+)?)(?:e([+-]?[0-9]+)|([kmbgt]))?")


@dataclass(frozen=True)
class RowRange:
    """The indices start, start + 1, ..., stop - 1. Unlike `range`, of any length."""

    start: int
    stop: int

    def __str__(self) -> str:
        return f"{self.start}:{self.stop}"

    @property
    def brief(self) -> str:
        return f"{shorten(self.start, 30)}:{shorten(self.stop, 30)}"

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def shard_count(self) -> int:
        return -(-self.rows // SHARD_ROWS)

    def shard(self, ordinal: int) -> "RowRange":
        start = self.start + ordinal * SHARD_ROWS
        return RowRange(start, min(start + SHARD_ROWS, self.stop))


RangeLike = str | range | tuple[int, int] | RowRange


def require_readable_length(digits: int) -> None:
    if digits > MAX_NUMBER_DIGITS:
        raise ValueError(f"a number has more than {MAX_NUMBER_DIGITS:,} digits")


def parse_number(text: str) -> int:
    """A whole number written as 1000, 1_000, 1e3, 2.5e9, 10^50, 100k, 5M or 10B."""
    value = parse_decimal(text)
    if value.denominator != 1:
        raise UsageError(f"{shorten(text)} is fractional; give a whole number.")
    return int(value)


def parse_decimal(text: str) -> Fraction:
    """The same spellings, and also 0.25, 1e-6 or 1/3."""
    formatted = text.strip().lower()
    too_large = UsageError(
        f"{shorten(text)} is too large: the limit is {MAX_INDEX_DIGITS:,} digits."
    )
    if len(formatted) > 2 * MAX_INDEX_DIGITS:
        raise too_large
    if formatted.startswith("-"):
        raise UsageError(f"{shorten(text)} is negative; give a number of 0 or more.")
    # Exponents are bounded before they are applied: 1e999999999 would take hours to expand.
    if match := _POWER.fullmatch(formatted):
        base, exponent = int(match[1]), int(match[2])
        if (base.bit_length() - 1) * exponent > 4 * MAX_INDEX_DIGITS:
            raise too_large
        value = Fraction(base**exponent)
    elif match := _DECIMAL.fullmatch(formatted):
        exponent = int(match[2]) if match[2] else _SUFFIX_POWERS[match[3] or ""]
        if exponent > 3 * MAX_INDEX_DIGITS:
            raise too_large
        if exponent < -2 * MAX_INDEX_DIGITS:
            raise UsageError(f"{shorten(text)} is fractional, and too small to be of use.")
        value = Fraction(match[1]) * Fraction(10) ** exponent
    elif _RATIO.fullmatch(formatted):
        value = Fraction(formatted)
    else:
        raise UsageError(
            f"Cannot read {shorten(text)!r} as a number; write it like 1000, 1e50, 10^50 or 5M."
        )
    if value >= 10**MAX_INDEX_DIGITS:
        raise too_large
    return value


def parse_range(given: RangeLike, *, lowest: int = 1) -> RowRange:
    """Read START:STOP or START:+COUNT. A START of 0 is lifted to `lowest`."""
    counted = False
    if isinstance(given, str):
        first, colon, second = (part.strip() for part in given.partition(":"))
        if not (first and colon and second):
            raise UsageError(
                f"Cannot read the range {shorten(given)!r}; "
                "write START:STOP or START:+COUNT, such as 1:+10M."
            )
        counted = second.startswith("+")
        start = parse_number(first)
        stop = parse_number(second.removeprefix("+")) + (start if counted else 0)
    else:
        start, stop = _bounds(given)
    if max(abs(start), abs(stop)) >= 10**MAX_INDEX_DIGITS:
        raise UsageError(f"The range is too large: the limit is {MAX_INDEX_DIGITS:,} digits.")
    written = RowRange(start, stop).brief
    if start < 0:
        raise UsageError(f"The range {written} is negative; indices begin at {lowest}.")
    if stop < start:
        raise UsageError(f"The range {written} is reversed. For a count, write START:+COUNT.")
    if start < lowest:
        start, stop = lowest, stop + (lowest - start if counted else 0)
        log.info("Indices begin at %d, so this range starts at %d.", lowest, lowest)
    if stop <= start:
        raise UsageError(f"The range {written} is empty; STOP is excluded.")
    return RowRange(start, stop)


def _bounds(given: range | tuple[int, int] | RowRange) -> tuple[int, int]:
    match given:
        case RowRange() | range(step=1):
            return given.start, given.stop
        case tuple((int() as start, int() as stop)):
            return start, stop
    raise UsageError(
        "A range is text such as '1:+10M', a pair of ints, or a range with step 1; "
        "floats are not exact."
    )

import logging

import pytest

from stifel_factory import UsageError
from stifel_factory.core.ranges import RowRange, parse_number, parse_range


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e50", 10**50),
        ("2.5e9", 2_500_000_000),
        ("10^50", 10**50),
        ("1_000_000", 10**6),
        ("100k", 10**5),
        ("5M", 5 * 10**6),
        ("10B", 10**10),
        ("1.5k", 1500),
        ("1E+23", 10**23),
        ("9007199254740993", 2**53 + 1),
        ("1.2345678901234567890123e22", 12345678901234567890123),
        ("1e1000", 10**1000),
    ],
)
def test_numbers_are_read_exactly(text, value):
    assert parse_number(text) == value


@pytest.mark.parametrize(
    ("given", "start", "stop"),
    [
        ("5:9", 5, 9),
        (" 5 : +9 ", 5, 14),
        ("0:+10", 1, 11),
        ("0:10", 1, 10),
        (range(3, 8), 3, 8),
        ((10**60, 10**60 + 1), 10**60, 10**60 + 1),
    ],
)
def test_ranges(given, start, stop):
    assert parse_range(given) == RowRange(start, stop)


def test_a_start_of_zero_is_announced(caplog):
    with caplog.at_level(logging.INFO, "stifel_factory"):
        parse_range("0:+10")
    assert "begin at 1" in caplog.text


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("9:5", "reversed"),
        ("5:5", "empty"),
        ("5:+0", "empty"),
        ("0:1", "empty"),
        ("-5:9", "negative"),
        ("1:+-5", "negative"),
        ((-1, 5), "negative"),
        ("1.5:9", "fractional"),
        ("1:1e-999999999", "fractional"),
        ("1:1e999999999", "too large"),
        ("1:9^999999999", "too large"),
        ("1:" + "9" * 5000, "too large"),
        ((1, 10**5000), "too large"),
        ("9" * 1024 + ":+5", "too large"),
        ("100", "START:STOP"),
        ("1:", "START:STOP"),
        ("1:2:3", "Cannot read"),
        ("1:١٢", "Cannot read"),
        ((1, 1e6), "floats"),
        (range(1, 9, 2), "step 1"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "python",
)
def test_bad_ranges_name_their_cause(given, cause):
    with pytest.raises(UsageError, match=cause):
        parse_range(given)

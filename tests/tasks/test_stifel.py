from itertools import islice
from math import isqrt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stifel_factory import UsageError, triples
from stifel_factory.core.digits import Quadratic, quadratic_text
from stifel_factory.tasks.triples.stifel import stifel_columns


def assert_exact(start, rows):
    numbers = range(start, start + rows)
    made = {
        name: column.to_pylist() for name, column in stifel_columns(start, start + rows).items()
    }
    assert made["a"] == [str(2 * n + 1) for n in numbers]
    assert made["b"] == [str(2 * n * (n + 1)) for n in numbers]
    assert made["c"] == [str(2 * n * (n + 1) + 1) for n in numbers]


@given(st.integers(1, 10**120), st.integers(1, 300))
def test_any_range(start, rows):
    assert_exact(start, rows)


@pytest.mark.parametrize("digits", [*range(1, 45), 100, 101, 1000, 2001])
def test_where_a_number_gains_a_digit(digits):
    for n in (10 ** min(digits, 1000) // 2, isqrt(10**digits // 2)):
        assert_exact(max(1, n - 40), 80)


@given(st.integers(1, 10**30), st.integers(1, 60))
def test_where_a_carry_runs_through_many_limbs(head, zeros):
    for n in (head * 10**zeros // 2, isqrt(head * 10**zeros // 2)):
        assert_exact(max(1, n - 20), 40)


@pytest.mark.slow
@pytest.mark.parametrize(
    "start",
    [1, 2**31 - 50_000, isqrt(2**63) - 50_000, isqrt(2**127) - 50_000, 10**50 - 50_001, 7**59],
)
def test_a_whole_shard_across_machine_word_limits(start):
    assert_exact(start, 100_000)


def test_the_largest_limb_sums_do_not_wrap():
    values = Quadratic(10**40 - 1, 10**20 - 1, 8)
    assert quadratic_text(values, 40_000).to_pylist() == [str(values.at(i)) for i in range(40_000)]


def test_triples_are_lazy_python_integers():
    assert list(islice(triples(), 2)) == [(3, 4, 5), (5, 12, 13)]
    assert list(triples(3, 4)) == [(7, 24, 25)]
    a, b, c = next(triples(np.int64(2**62)))
    assert a == 2**63 + 1
    assert a * a + b * b == c * c
    with pytest.raises(UsageError):
        triples(0)

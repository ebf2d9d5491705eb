"""Distances by which a side can be moved without a checker by remainders noticing.

Such a checker accepts a side that is off by a multiple of its modulus. So one probe that is off by
a product of many primes tries them all at once.
"""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import count, islice
from math import gcd, isqrt, prod

import numpy as np

_PRODUCT_DIGITS = 300
_SIEVED_BELOW = 2**22
_FIRST_PRIMES = 200
_NEAR_A_POWER = 4
_SMALL_PRIMES = prod(n for n in range(2, 200) if all(n % d for d in range(2, n)))
# Primes of number-theoretic transforms and of cryptography, which lie near no power.
_WELL_KNOWN = (
    *(c * 2**k + 1 for c, k in ((119, 23), (5, 25), (7, 26), (45, 24), (15, 27), (479, 21))),
    *(2**64 - 2**32 + 1, 2**255 - 19, 2**256 - 2**32 - 977, 2**521 - 1, 2**607 - 1),
)


@cache
def _primes() -> list[int]:
    """Return the first primes, those that people choose as a modulus, and all below 2**22."""
    sieve = np.ones(_SIEVED_BELOW, bool)
    sieve[:2] = False
    for n in range(2, isqrt(_SIEVED_BELOW) + 1):
        if sieve[n]:
            sieve[n * n :: n] = False
    powers = [*(2**k for k in (*range(12, 131), 160, 192, 256)), *(10**k for k in range(4, 41))]
    near = [
        prime
        for power in sorted(powers)
        for step in (-2, 2)
        for prime in islice(filter(_seems_prime, count(power + step // 2, step)), _NEAR_A_POWER)
    ]
    sieved = np.flatnonzero(sieve).tolist()
    return [*sieved[:_FIRST_PRIMES], *_WELL_KNOWN, *near, *sieved[_FIRST_PRIMES:]]


@cache
def _batches() -> list[tuple[int, list[int]]]:
    return list(_products(_primes(), 10**_PRODUCT_DIGITS))


def products_of_primes(digits: int) -> list[int]:
    """Return products of at most so many digits, which together have every prime that fits."""
    limit = 10 ** min(digits, _PRODUCT_DIGITS)
    return [product for product, _ in _products((p for p in _primes() if p < limit), limit)]


@lru_cache(16)
def divisors(number: int) -> list[int]:
    """Return proper divisors that are made of the known primes, large ones first."""
    if number < 2:
        return []
    factors = [
        prime
        for product, primes in _batches()
        if (shared := gcd(number, product)) > 1
        for prime in primes
        if shared % prime == 0
    ]
    factors, found = sorted(set(factors)), set(factors)
    size = len(factors)
    while size > 1:
        found |= {prod(factors[start : start + size]) for start in range(0, len(factors), size)}
        size = (size + 1) // 2
    found |= {number // divisor for divisor in found}
    return sorted(found - {1, number}, reverse=True)


def _products(primes: Iterable[int], limit: int) -> Iterator[tuple[int, list[int]]]:
    product, batch = 1, list[int]()
    for prime in primes:
        if product * prime >= limit:
            yield product, batch
            product, batch = 1, []
        product *= prime
        batch.append(prime)
    yield product, batch


def _seems_prime(number: int) -> bool:
    """Fermat's test. A composite number that passes it does no harm in a probe."""
    return gcd(number, _SMALL_PRIMES) == 1 and pow(2, number - 1, number) == 1

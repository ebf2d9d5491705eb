"""The columns and splits of a corpus."""

from typing import Any

from stifel_factory.core.errors import unknown
from stifel_factory.core.randomness import key
from stifel_factory.core.ranges import parse_number

COLUMNS = ("prompt", "answer", "group", "split")
SPLITS = ("train", "validation", "test")
SPLIT_NAMES = {name: name for name in SPLITS} | dict.fromkeys(("val", "valid", "dev"), SPLITS[1])
"""The names that imported files may use for the splits."""
DISJOINT_SHARES = (80, 10, 10)

Shares = tuple[int, int, int]


def split_at(place: int, shares: Shares) -> str:
    """Return the split that a number from 0 to sum(shares) - 1 falls in."""
    return SPLITS[(place >= shares[0]) + (place >= shares[0] + shares[1])]


def split_of_expression(formatted: str, shares: Shares, seed: int) -> str:
    """Choose a split by a hash of the expression, so that no expression is in two."""
    return split_at(key(seed, "split", formatted) % sum(shares), shares)


def read_shares(given: Any) -> Any:
    """Parse the option `splits`, such as 80,10,10 or 80/20."""
    parts = given.replace("/", ",").split(",") if isinstance(given, str) else given
    shares = [parse_number(str(part)) for part in parts]
    if sum(shares) != 100 or len(shares) > 3:
        raise ValueError("give up to three percentages that sum to 100")
    return (*shares, 0, 0)[:3]


def require_split(name: str) -> str:
    if name not in SPLITS:
        raise unknown("split", name, SPLITS)
    return name

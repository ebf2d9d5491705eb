"""How scores are written for people, on the command line and in a report alike."""

import math
from collections.abc import Mapping, Sequence

from stifel_factory.core.ranges import parse_number

_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def scale_name(name: str) -> str:
    digits = str(parse_number(name))
    return f"10{str(len(digits) - 1).translate(_RAISED)}" if digits.rstrip("0") == "1" else name


def percent(share: float) -> str:
    """Without the sign. Never rounds a miss up to a perfect score."""
    return f"{100 * (share if share == 1 else min(share, 0.9999)):.2f}"


def percent_interval(ends: Sequence[float]) -> str:
    """Rounded outwards."""
    return f"[{math.floor(ends[0] * 1e4) / 100:g}, {math.ceil(ends[1] * 1e4) / 100:g}]"


def three_places(value: float) -> str:
    return f"{value:,.3f}"


def failure_line(failure: Mapping[str, str]) -> str:
    return "{prompt} {answer!r}, not {exact}".format_map(failure)

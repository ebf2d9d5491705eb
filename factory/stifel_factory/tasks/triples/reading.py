"""The yes-or-no question for each label of a triple, and how a reply to it is read."""

import math

from stifel_factory.tasks.base.replies import Reading
from stifel_factory.tasks.text.reading import TRUTH_VALUES, YES_OR_NO

QUESTIONS = {
    "is_stifel": "Is it true that a^2 + b^2 = c^2 and c = b + 1?",
    "is_pythagorean": "Is it true that a^2 + b^2 = c^2?",
}


def read_yes_or_no(reply: str, reading: Reading) -> float:
    """Return 1 for yes, 0 for no, and NaN if the reply says neither."""
    # The question is "Is it true that…?". Only an opening True or False is sure to answer it, and
    # not one of its two equations.
    word = YES_OR_NO.read(reply, reading) or TRUTH_VALUES.read(
        reply, "whole" if reading == "whole" else "line"
    )
    return float(word.lower() in ("yes", "true")) if word else math.nan

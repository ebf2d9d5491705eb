"""The yes-or-no question for each label of a triple, and how a reply to it is read."""

import math

from stifel_factory.tasks.base.replies import Reading
from stifel_factory.tasks.text.reading import Notation

QUESTIONS = {
    "is_stifel": "Is it true that a^2 + b^2 = c^2 and c = b + 1?",
    "is_pythagorean": "Is it true that a^2 + b^2 = c^2?",
}

# "No idea" is not a no, and neither is the end of "yes or no".
_YES_OR_NO = Notation(
    r"\b(?:yes|no(?!-\w| +(?!(?:it|this|that|they|the|because|since|or)\b)[a-z]))\b", r"or\b|/"
)
_TRUE_OR_FALSE = Notation(r"\b(?:true|false)\b", r"or\b|/")


def read_yes_or_no(reply: str, reading: Reading) -> float:
    """Return 1 for yes, 0 for no, and NaN if the reply says neither."""
    # The question is "Is it true that…?". Only an opening True or False is sure to answer it, and
    # not one of its two equations.
    word = _YES_OR_NO.read(reply, reading) or _TRUE_OR_FALSE.read(
        reply, "whole" if reading == "whole" else "line"
    )
    return float(word.lower() in ("yes", "true")) if word else math.nan

"""The yes or no question of each label, and the answer in a reply to it."""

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


def read_yes_or_no(reply: str, reading: Reading) -> float:
    """1, 0, or NaN if the reply says neither."""
    word = _YES_OR_NO.read(reply, reading)
    return float(word.lower() == "yes") if word else math.nan

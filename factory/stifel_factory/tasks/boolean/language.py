"""Boolean logic over True and False. NOT binds first, then AND and NAND, XOR, OR and NOR."""

import re

from stifel_factory.core.errors import shorten
from stifel_factory.tasks.expressions.language import Language, Operator

_VALUES = ("False", "True")
_TOKEN = re.compile(r"TRUE|FALSE|NAND|NOR|NOT|AND|XOR|OR|\w+|\S")


def _split(text: str) -> list[str]:
    tokens = _TOKEN.findall(text.upper())
    return [token.title() if token.title() in _VALUES else token for token in tokens]


def _read_value(text: str) -> int:
    if text not in _VALUES:
        raise ValueError(f"{shorten(text)!r} is neither True nor False")
    return _VALUES.index(text)


LANGUAGE = Language(
    binary={
        "AND": Operator(3, lambda x, y: x & y),
        "OR": Operator(1, lambda x, y: x | y),
        "XOR": Operator(2, lambda x, y: x ^ y),
        "NAND": Operator(3, lambda x, y: 1 - (x & y)),
        "NOR": Operator(1, lambda x, y: 1 - (x | y)),
    },
    prefix={"NOT": lambda x: 1 - x},
    split=_split,
    read_value=_read_value,
    format_value=_VALUES.__getitem__,
    space=" ",
)

"""Finds the answer in a reply, which may show steps, run on to other problems, or be prose."""

import re

from stifel_factory.tasks.base.replies import Reading

_THOUGHTS = re.compile(r"\A.*</think>\s*|<think>.*", re.DOTALL)
_BOX = re.compile(r"\\boxed\s*\{((?:[^{}]|\{[^{}]*\})*+)\}")
_MARKUP = [
    (re.compile(pattern), plain)
    for pattern, plain in {
        r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}": r"(\1)/(\2)",
        r"\\(?:times|cdot|div)": "*",
        r"\\(?:ne|le|ge)q?\b": "≠",
        r"(?<!\d)\*\*|\*\*(?!\d)|[$`{}\"]|\\(?:text|mathbf|boxed|[][(),!])": "",
        r"<[/|]?[A-Za-z]\w*\|?>": "\n",
        r"[-=]>": "→",
    }.items()
]
_BROKEN_STEP = re.compile(r"= *\r?\n|\r?\n *=(?! ?=)")
_DENIAL = r"[<>!~]=|[<>≠≤≥]|\bnot\b"


class Notation:
    """How the answers of a task are written, as regular expressions."""

    def __init__(self, value: str, operator: str) -> None:
        flags = re.IGNORECASE | re.ASCII
        term = rf"(?:(?:{_DENIAL}|-?\() *){{0,50}}+(?:{value})(?: *\))*+"
        self._alone = re.compile(rf"\(*({value})\)*", flags)
        self._expression = re.compile(rf"{term}(?: *(?:{operator}) *(?:{term}|\Z))*+", flags)

    def is_plain_value(self, text: str) -> bool:
        """Whether this is a value in its plain form."""
        return self._value(text) == text

    def read(self, reply: str, reading: Reading, prompt: str = "") -> str | None:
        """The value that the reply gives as its answer."""
        if (bare := self._value(reply.strip())) or reading == "whole":
            return bare
        reply = _THOUGHTS.sub("", reply)
        if reading == "line":
            return self._on_own_line(_without_markup(reply), prompt)
        if boxes := _BOX.findall(reply):
            return self._on_own_line(_without_markup(boxes[-1]).strip(), prompt)
        # An operand is no answer, or a reply that only repeats the question would have one.
        found = map(self._value, self._expression.findall(_without_markup(reply))[::-1])
        return next(filter(None, found), None)

    def _on_own_line(self, text: str, prompt: str) -> str | None:
        head, equals, tail = text.partition("=")
        if equals and "".join((head + equals).split()) == "".join(prompt.split()):
            text = tail
        line = re.split(r"[\r\n;]", _BROKEN_STEP.sub("=", text.strip()), maxsplit=1)[0]
        first, rest = self._opening(line)
        runs_on = rest.startswith((",", ".", "|")) or self._expression.match(rest)
        if "=" not in line or (first and runs_on):
            return first
        steps, _, last = line.rpartition("=")
        if steps.endswith(tuple("<>!~")) or re.match(r" *\r?\n", text):  # then: another problem
            return None
        return self._opening(last)[0] or (None if rest.startswith("=") else first)

    def _opening(self, text: str) -> tuple[str | None, str]:
        """The value that it begins with, if that is no operand, and what follows."""
        found = self._expression.match(text := text.strip())
        return (self._value(found[0]), text[found.end() :].lstrip()) if found else (None, text)

    def _value(self, text: str) -> str | None:
        if not (found := self._alone.fullmatch(text)):
            return None
        return re.sub(r"^\+|,|\.0+$", "", re.sub("[−–]", "-", found[1]))


_OPERATOR = r"\*\*|[-+*/×·÷−–^x%<>]"
NUMBERS = Notation(
    # With all that makes it another number: 42.5, 42e3, and the spaced digits of 42 000.
    r"(?<!\w)(?<!\d\.)(?:\A- |[-−–+])?(?:\d++(?:,\d{3}(?!\d))*+|(?<!\.)(?=\.\d))(?:\.\d+)*+"
    rf"(?:e[-+]?\d+)?+(?: (?:\d{{3}}|\d)(?!\d| *(?:{_OPERATOR})))*+(?!\w)",
    _OPERATOR,
)


def read_text(reply: str, reading: Reading, lines: int) -> str | None:
    """An answer of any characters, which is known only to have so many `lines`."""
    reply = _THOUGHTS.sub("", reply).strip()
    if reading == "line":
        return "\n".join(reply.split("\n")[:lines]) or None
    boxes: list[str] = _BOX.findall(reply)
    return (boxes[-1] if boxes else "\n".join(reply.split("\n")[-lines:])) or None


def _without_markup(text: str) -> str:
    for pattern, plain in _MARKUP:
        text = pattern.sub(plain, text)
    return text

"""A user's expressions as rows. Answers are computed, and compared with those given."""

import math
import re
from dataclasses import dataclass
from typing import ClassVar

from stifel_factory.core.errors import shorten
from stifel_factory.core.progress import log
from stifel_factory.tasks.base.importer import Converted, Record, unquote
from stifel_factory.tasks.expressions.language import Language, group_of, reverse_numbers
from stifel_factory.tasks.text.importer import CorpusImporter

# What wraps or pads an example: a sign that no expression has, or a token such as <s> or [PAD].
_MARKER_SIGNS = "$_@"
_WRAPPERS = "|#~&^%!"  # only around a whole example, since they may mean something within one
_MARKER_TOKEN = re.compile(r"</?\|?[A-Za-z_]{1,16}\|?>|\[(?:PAD|BOS|EOS|CLS|SEP)\]")
_MAY_HAVE_MARKERS = re.compile(rf"[{_MARKER_SIGNS}<\[]")
_NO_ANSWER = ("", "?")
_TOO_MANY_FOR_CHANCE = 5


@dataclass
class _Tally:
    """How a file's answers are wrong, which tells slips from another task or spelling."""

    given: int = 0
    wrong: int = 0
    right_if_reversed: int = 0
    """Of the wrong ones."""
    wrong_if_reversed: int = 0
    """Of the right ones."""
    largest: int = 0
    errors_divisor: int = 0
    first_mistake: str = ""


class ExpressionImporter(CorpusImporter):
    language: ClassVar[Language]
    beginning: ClassVar[re.Pattern[str]]
    """How an example of this language begins."""
    other_equals: ClassVar[re.Pattern[str]]
    """What files write for the equals sign, in an example that has none."""
    computed = ("answer",)
    advice = "Mend it, or keep every example as it is with --task text."

    def __init__(self, reversed_answers: bool = False, split: str | None = None) -> None:
        super().__init__(split=split)
        self._reversed = reversed_answers
        self._tally = _Tally()
        self._computed = 0
        self._pads = False  # whether the file writes leading zeros, so that our answers should

    @classmethod
    def is_example(cls, line: str) -> bool:
        text = cls._with_equals(line)
        return "=" in text and bool(cls.beginning.match(text))

    @classmethod
    def read_example(cls, line: str) -> Record:
        prompt, equals, answer = unquote(cls._with_equals(line).rstrip(",")).partition("=")
        if not equals:
            raise ValueError(f"{shorten(line.strip())!r} has no equals sign")
        return {"prompt": prompt, "answer": answer}

    @classmethod
    def claims(cls, record: Record) -> bool:
        return cls.is_example(f"{record['prompt']}=")

    @classmethod
    def _with_equals(cls, text: str) -> str:
        text = _without_markers(text)
        if text and text[0] == text[-1] and text[0] in _WRAPPERS and "=" in text:
            text = text.strip(f"{text[0]} ")
        return text if "=" in text else cls.other_equals.sub("=", text, count=1)

    def convert(self, record: Record) -> Converted:
        language, (asked, given) = self.language, self._texts(record)
        unanswered = given in _NO_ANSWER
        if unanswered and self._tally.given:  # as at the end of a file that was cut short
            raise ValueError(f"{shorten(asked)!r} has no answer, though those before it have")
        try:
            prompt, answer = language.prompt(asked), language.tidy(given)
            answer = reverse_numbers(answer) if self._reversed else answer
            expression = language.parse(prompt)
            value = language.value(expression)
            right = not unanswered and language.is_right(prompt, answer)
        except ValueError as error:
            line = shorten(f"{asked.removesuffix('=')}={given}")
            raise ValueError(f"cannot read {line!r} as {self.task}: {error}") from None
        self._pads |= bool(re.search(r"\b0\d", prompt + answer))
        mistake = None
        if unanswered:
            self._computed += 1
        else:
            if not right:
                line = shorten(prompt + language.space + answer)
                mistake = f"{line} should give {shorten(language.format(value))}"
            self._count(answer, value, mistake)
        if not right:
            width = len(answer) if self._pads and answer.isdigit() else 0
            answer = language.format(value).zfill(width)
        row = {"prompt": prompt, "answer": language.space + answer, "group": group_of(expression)}
        split = self.split_of(record, language.format(expression))
        return Converted({**row, "split": split}, mistake)

    def finish(self) -> None:
        tally = self._tally
        most, several = 2 * tally.wrong > tally.given, tally.wrong >= _TOO_MANY_FOR_CHANCE
        found = f"{tally.wrong:,} of its {tally.given:,} answers are wrong ({tally.first_mistake})."
        flag = "leave --reversed out" if self._reversed else "give --reversed"
        all_reversed = tally.right_if_reversed == tally.wrong and not tally.wrong_if_reversed
        if (several and all_reversed) or (most and 2 * tally.right_if_reversed > tally.wrong):
            raise ValueError(f"{found} Their digits are in the other order: {flag}.")
        # Only about half of the sums modulo a number differ from plain sums.
        if several and tally.errors_divisor > max(tally.largest, 1):
            raise ValueError(
                f"{found} They are right modulo {shorten(tally.errors_divisor)}, which is another "
                "task: --task text keeps them as they are."
            )
        if most:
            raise ValueError(
                f"{found} If this is another task, --task text keeps them as they are. "
                f"If their digits are in the other order, {flag}."
            )
        if self._computed:
            log.warning(
                "Prompts without an answer: %s. Theirs are computed.", f"{self._computed:,}"
            )

    def _texts(self, record: Record) -> tuple[str, str]:
        cells = (record["prompt"], record.get("answer"))
        asked, given = ("" if cell is None else unquote(str(cell)) for cell in cells)
        asked = self._with_equals(asked)
        if "answer" not in record:  # the cell may hold a whole example
            asked, _, given = asked.partition("=")
        return _without_markers(asked), _without_markers(given)

    def _count(self, answer: str, value: int, mistake: str | None) -> None:
        tally, last = self._tally, answer.rpartition("=")[2].strip()
        given = self.language.read_value(last)
        backwards = self.language.read_value(reverse_numbers(last))
        tally.given += 1
        tally.largest = max(tally.largest, abs(given))
        if mistake:
            tally.wrong += 1
            tally.right_if_reversed += backwards == value != given
            tally.errors_divisor = math.gcd(tally.errors_divisor, value - given)
            tally.first_mistake = tally.first_mistake or mistake
        else:
            tally.wrong_if_reversed += backwards != value


def _without_markers(text: str) -> str:
    if _MAY_HAVE_MARKERS.search(text):
        text = _MARKER_TOKEN.sub(" ", text).strip(f"{_MARKER_SIGNS} \t")
    return text.strip()

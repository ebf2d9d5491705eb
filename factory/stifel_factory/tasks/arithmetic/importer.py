"""Imports arithmetic. One operation with its right answer, the usual case, skips the parser."""

import re

from stifel_factory.tasks.arithmetic.language import LANGUAGE
from stifel_factory.tasks.base.importer import Converted, Record
from stifel_factory.tasks.expressions.importer import ExpressionImporter

# With this many digits, no result passes the limit. A division by zero is left to the parser.
_OPERATION = re.compile(r" *([0-9]{1,1024}) *([-+*]|/(?= *0*[1-9])) *([0-9]{1,1024}) *+=? *")
_PLAIN_LINE = re.compile(r"([-+*/ 0-9]++)=([- 0-9]++)")


class ArithmeticImporter(ExpressionImporter):
    task = "arithmetic"
    language = LANGUAGE
    beginning = re.compile(r"[\s\"'(−-]*[0-9][0-9,.eE\s)]*[-+*/×÷−–·=]")
    other_equals = re.compile(r"(?<!_)_(?=\s*-?[0-9]+$)")  # as in `43+8   _51`

    @classmethod
    def read_line(cls, line: str) -> Record:
        if found := _PLAIN_LINE.fullmatch(line):
            return {"prompt": found[1], "answer": found[2]}
        return super().read_line(line)

    def convert(self, record: Record) -> Converted:
        if found := _OPERATION.fullmatch(record["prompt"]):
            left, sign, right = found.groups()
            x, y, answer = int(left), int(right), record.get("answer", "").strip()
            answer = answer[::-1] if self._reversed else answer
            value = str(LANGUAGE.binary[sign].apply(x, y))
            if answer == value or (len(answer) <= 2048 and answer == value.zfill(len(answer))):
                problem, prompt = f"{x}{sign}{y}", f"{left}{sign}{right}="
                self._has_answers = True
                self._pads = self._pads or answer != value or len(prompt) > len(problem) + 1
                return Converted({"prompt": prompt, "answer": answer, "group": sign}, None, problem)
        return super().convert(record)

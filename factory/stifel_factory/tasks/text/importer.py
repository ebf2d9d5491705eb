"""A user's prompts and answers as rows: what every corpus shares, and the task `text`."""

import re
from typing import ClassVar

from stifel_factory.core.errors import UsageError, shorten, unknown
from stifel_factory.tasks.base.importer import Converted, Importer, Record, unquote
from stifel_factory.tasks.base.splits import (
    DISJOINT_SHARES,
    SPLIT_NAMES,
    SPLITS,
    split_of_expression,
)

_EQUALS = re.compile(r"(?<![=<>!])=(?!=)")


class CorpusImporter(Importer):
    columns: ClassVar = {
        "prompt": ("input", "query", "question", "context", "problem", "instruction", "text"),
        "answer": ("target", "response", "gold", "completion", "output", "solution", "result"),
    }
    extras: ClassVar[tuple[str, ...]] = ("split",)

    def __init__(self, reversed_answers: bool = False, split: str | None = None) -> None:
        if split is not None and split.casefold() not in SPLIT_NAMES:
            raise unknown("split", split, SPLITS)
        self._split = split

    def split_of(self, record: Record, problem: str) -> str:
        """The user's choice, or the file's, or else by a hash of the problem."""
        if not (named := unquote(str(self._split or record.get("split") or "")).casefold()):
            return split_of_expression(problem, DISJOINT_SHARES, seed=0)
        if named not in SPLIT_NAMES:
            raise ValueError(
                f"the split {shorten(named)!r} is not one of {', '.join(SPLITS)}. "
                "--split NAME puts the whole file in one"
            )
        return SPLIT_NAMES[named]


class TextImporter(CorpusImporter):
    task = "text"
    extras = ("split", "group")
    verbatim = True
    forms = "with --task text: any PROMPT=ANSWER or PROMPT, a tab and ANSWER a line, or any columns"

    def __init__(self, reversed_answers: bool = False, split: str | None = None) -> None:
        if reversed_answers:
            raise UsageError("--task text keeps answers as they are. Leave --reversed out.")
        super().__init__(split=split)
        self._has_groups: bool | None = None

    @classmethod
    def is_example(cls, line: str) -> bool:
        return "\t" in line.strip() or bool(_EQUALS.search(line))

    @classmethod
    def read_example(cls, line: str) -> Record:
        if (tabs := line.strip().count("\t")) > 1:
            raise ValueError("it has more than two cells. Name the columns in a header")
        if tabs:
            prompt, answer = line.strip("\t").split("\t", 1)
            return {"prompt": prompt, "answer": answer}
        if not (equals := _EQUALS.search(line)):
            raise ValueError(f"{shorten(line.strip())!r} has no equals sign and no tab")
        return {"prompt": line[: equals.end()], "answer": line[equals.end() :]}

    def convert(self, record: Record) -> Converted:
        prompt, answer = _text(record["prompt"]), _text(record["answer"])
        if not (prompt.strip() and answer.strip()):
            raise ValueError(f"its {'answer' if prompt.strip() else 'prompt'} is empty")
        if self._has_groups is None:
            self._has_groups = "group" in record
        group = {"group": _text(record.get("group")) or "none"} if self._has_groups else {}
        split = self.split_of(record, prompt.strip())
        return Converted({"prompt": prompt, "answer": answer, **group, "split": split})


def _text(cell: object) -> str:
    if isinstance(cell, list | dict | bytes):
        raise ValueError(f"{shorten(cell)} is not one text. --columns chooses another key")
    text = "" if cell is None else str(cell).lower() if isinstance(cell, bool) else str(cell)
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise ValueError(f"{shorten(text)!r} holds half of a character")
    return text

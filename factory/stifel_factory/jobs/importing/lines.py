"""Reads text that is not a table: one example a line, or any layout that a pattern describes."""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile, pairwise

from stifel_factory.core.errors import UsageError, shorten
from stifel_factory.jobs.importing.source import (
    MAX_CHARACTERS,
    TOO_LONG,
    BadLineError,
    Cells,
    Source,
    is_comment,
)
from stifel_factory.tasks.base.importer import Importer, Record

# As in `1. `, `1) ` or `1: `. A dash counts only before a tuple, a tab before an example.
_NUMBERING = re.compile(
    r" {0,9}(\d{1,9})"
    r"(?:[.):]\s++|\s*+[-–]\s*+(?=[(\[][^=,]*+,[^=]*+$)|\t(?=[\w($][^\t=]*+=[^\t]))"
)
_SEPARATOR_LINES = re.compile(r"\s*+(?:^[\W_]*$)?\s*", re.MULTILINE)
_BLOCK_CHARACTERS = 10 * MAX_CHARACTERS


def importer_of_lines(source: Source, importers: Sequence[type[Importer]]) -> type[Importer] | None:
    """The importer that knows the first example."""
    lines = [_without_number(text) for _, text in source.head if not is_comment(text)]
    return next((found for line in lines for found in importers if found.is_example(line)), None)


def read_lines(source: Source, importer: type[Importer]) -> Iterator[tuple[int, Record]]:
    head = [text.strip() for _, text in source.head if not is_comment(text)]
    head = list(dropwhile(lambda text: not importer.is_example(_without_number(text)), head))
    numbers = [int(found[1]) for text in head if (found := _NUMBERING.match(text))]
    numbered = len(numbers) == len(head) and all(x < y for x, y in pairwise(numbers))
    head = list(map(_without_number, head)) if numbered else head
    joined, wrapped = importer.semicolons, False
    if importer.verbatim:  # these signs may be part of the text, unless every example has them
        pieces = [piece.strip() for text in head for piece in text.split(";") if piece.strip()]
        joined = all(map(importer.is_example, pieces[:-1] or pieces)) and (
            len(head) == 1 < len(pieces) or all(text.endswith(";") for text in head)
        )
        joined &= importer.is_example(pieces[-1]) or len(source.head[0][1]) == MAX_CHARACTERS
        wrapped = all(text[0] == text[-1] == "$" for text in (pieces if joined else head))
        if "\t" in head[0]:
            joined = wrapped = False
        for sign, is_marker in (("numbering", numbered), (";", joined), ("$", wrapped)):
            if is_marker:
                source.note(f"Each example is read without its {sign}", *source.head[0])
    begun = False
    for number, line in source.lines(";" if joined else "\n"):
        text = _without_number(line) if numbered else line
        if is_comment(text) and not (importer.verbatim and "\t" in text.strip()):
            source.skip("a comment", number, line)
        elif begun := begun or importer.is_example(text) or not re.search(r"[^\W\d]|^\W*$", text):
            try:
                yield number, importer.read_line(text.strip().strip("$") if wrapped else text)
            except ValueError as error:
                raise BadLineError(number, error) from None
        else:
            source.skip("a title", number, line)


def _without_number(line: str) -> str:
    return line[found.end() :] if (found := _NUMBERING.match(line)) else line


def compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"--pattern is not a regular expression: {error}.") from None
    if not compiled.groupindex or compiled.fullmatch(""):
        raise UsageError(
            "--pattern must match some text, and name its groups, as in "
            r"'Q: (?P<prompt>.+)\nA: (?P<answer>.+)'."
        )
    return compiled


def read_matches(source: Source, pattern: re.Pattern[str]) -> Iterator[Cells]:
    """Yield each match. Between two, there may only be lines without letters or digits."""
    with source.open() as file:
        text, place, number, more, begun = "", 0, 1, True, False
        while True:
            if more and len(text) - place < 2 * MAX_CHARACTERS:
                keep = min(place, 1)  # the character before, so that ^ sees where a line begins
                more = bool(block := file.read(_BLOCK_CHARACTERS))
                text, place = text[place - keep :] + block, keep
            found = pattern.search(text, place, place + 2 * MAX_CHARACTERS)
            start, stop = found.span() if found else (len(text), len(text))
            if not _SEPARATOR_LINES.fullmatch(text, place, start) or (found and start == stop):
                gap = text[place:start] or text[place:]
                first = number + gap[: len(gap) - len(gap.lstrip())].count("\n")
                if begun or not found or not gap.endswith("\n"):
                    raise BadLineError(first, f"--pattern does not match {shorten(gap.strip())!r}")
                for line in filter(str.strip, gap.split("\n")):
                    source.skip("a title", first, line)
            if not (found or more):
                return
            if found:
                if stop - place >= MAX_CHARACTERS:
                    raise BadLineError(number, TOO_LONG)
                yield number + text.count("\n", place, start), found.groupdict()
            number, place, begun = number + text.count("\n", place, stop), stop, True

"""What `import` asks of a task: to know its records in a user's file, and to make rows of them."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

Record = Mapping[str, Any]
"""An example's cells as the file has them, under the task's names for its columns."""


class Converted(NamedTuple):
    row: dict[str, str | bool]
    mistake: str | None = None
    """What the file had wrong. The row itself is right."""


class Importer:
    """One is made for each file. Its methods raise ValueError with the cause."""

    task: ClassVar[str]
    columns: ClassVar[Mapping[str, tuple[str, ...]]]
    """The columns that make an example, each with the other names that files give it."""
    computed: ClassVar[tuple[str, ...]] = ()
    """Those of them that a file may leave out."""
    extras: ClassVar[tuple[str, ...]] = ()
    """Further columns that are read where a file has them."""
    bare_numbers: ClassVar[bool] = False
    """Whether a row of numbers without a header is an example."""
    verbatim: ClassVar[bool] = False
    """Whether text is kept as it is. Any file would fit, so the user has to name the task."""
    forms: ClassVar[str]
    """What its files look like, for a refusal."""
    advice: ClassVar[str] = "Mend it, or leave it out."
    """For a bad example among good ones."""
    checked: ClassVar[str] = "answer"
    """The word for what a file can have wrong."""

    def __init__(self, reversed_answers: bool = False, split: str | None = None) -> None:
        """Raises UsageError for an option that does not apply."""

    @classmethod
    def is_example(cls, line: str) -> bool:
        """Whether a line of a text file looks like one. It may still turn out to be bad."""
        return False

    @classmethod
    def read_example(cls, line: str) -> Record:
        raise NotImplementedError

    @classmethod
    def claims(cls, record: Record) -> bool:
        """Whether a record that no task can read was meant for this one."""
        return True

    def convert(self, record: Record) -> Converted:
        raise NotImplementedError

    def finish(self) -> None:
        """Judge the file as a whole. The cause is given in whole sentences."""


def unquote(cell: str) -> str:
    """Also undoes ="123" and '123, by which spreadsheets keep a number as text."""
    cell = cell.strip()
    return cell.removeprefix("=" if cell.startswith('="') else "").strip("\"'“”").strip()

"""What every task provides."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from stifel_factory.tasks.expressions import Language

Row = Mapping[str, Any]


class Task(NamedTuple):
    name: str
    columns: tuple[str, ...]
    """The columns that a dataset of this task has at least."""
    check: Callable[[Row], bool]
    """Whether a row's mathematics and labels are right, by plain Python integers."""
    inputs: tuple[str, ...] = ()
    """The columns that a model is shown."""
    read_input: Callable[[str], str] = str
    """What a user typed, as it would stand in such a column. Raises ValueError with the cause."""
    language: Language | None = None
    """For a corpus, what its prompts are written in."""

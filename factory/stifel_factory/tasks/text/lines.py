"""A line format stands between a corpus's rows and the text that a network reads and writes."""

from typing import ClassVar, Protocol, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stifel_factory.core.recipe import Document, Recipe

Coordinates = NDArray[np.int32]
"""(tokens, axes): where each token of a line would stand on paper, counted from 0."""
ABSENT = -1
"""The coordinate of a token on an axis that it does not have."""


class Layout(Protocol):
    """What a prompt settles about its line before any of the answer is written."""

    @property
    def longest_answer(self) -> int: ...

    @property
    def longest_number(self) -> int: ...

    def coordinates(self) -> Coordinates:
        """From the token before the prompt to the last token of the longest answer."""


class LineFormat(Document):
    """The corpus's own: a line is the stored prompt and the stored answer."""

    alphabet: ClassVar[str] = ""
    """Symbols that a model knows even if its training rows lack them."""
    tidies_spacing: ClassVar[bool] = False
    """Whether spaces mean nothing in an answer, so that word tokens can leave them out."""
    longhand: ClassVar["type[LineFormat] | None"] = None
    """The task's format in which every line has a layout, if it has one."""

    task: str
    scratchpad: bool = False
    """Whether the model rewrites each line, so that the corpus's own format has no effect."""
    trace: bool = False
    """Whether a rewritten line has steps before the result."""

    @classmethod
    def fit(
        cls, prompts: pa.Array, sample: pa.Table, recipe: Recipe, scratchpad: bool, trace: bool
    ) -> tuple[Self, list[str]]:
        """The format for a `sample` of the training rows and its `prompts`, with a note for each
        wish that it cannot grant."""
        return cls(task=recipe.task), ["Text is never rewritten: scratchpad is off."] * scratchpad

    @classmethod
    def fit_longhand(cls, prompts: pa.Array, recipe: Recipe, padded: bool) -> Self:
        """Of a `longhand` format: raises UsageError if a training prompt has no layout."""
        raise NotImplementedError

    @property
    def axes(self) -> int:
        """Of its layouts' coordinates."""
        return 0

    def layout(self, prompt: str) -> Layout | None:
        """For a prompt as the network reads it."""
        return None

    def unscorable_reason(self, prompt: str) -> str | None:
        """Why there is no line in this format for a prompt as the network would read it."""
        return None

    def prompts(self, asked: pa.Array) -> pa.Array:
        return asked

    def answers(self, rows: pa.Table) -> pa.Array:
        """What the model should write for standardised rows. It is never used to predict."""
        return rows["answer"].combine_chunks()

    def read(self, written: str) -> str:
        """The answer in what the model wrote."""
        return written

    def lines(self, rows: pa.Table) -> tuple[pa.Array, pa.Array]:
        return self.prompts(rows["prompt"].combine_chunks()), self.answers(rows)

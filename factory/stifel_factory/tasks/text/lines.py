"""Line formats, which turn a corpus's rows into the text that a network reads and writes."""

from typing import ClassVar, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stifel_factory.core.errors import UsageError, shorten
from stifel_factory.core.recipe import Document, Recipe
from stifel_factory.tasks.base.replies import Worked

Coordinates = NDArray[np.int32]
"""(tokens, axes): where each token of a line would stand on paper."""
ABSENT = -(2**30)
"""The coordinate of a token on an axis that it does not have."""

STEPS_MARKER = "⇒"
SEPARATOR = "⇥"
"""How the token between a prompt and its answer is shown."""


class Layout(Protocol):
    """The lengths that a prompt fixes for its line, before any of the answer is written."""

    @property
    def longest_answer(self) -> int: ...

    @property
    def longest_number(self) -> int: ...


class LineFormat(Document):
    """The corpus's own format: the stored prompt, any stored steps, and the stored answer."""

    alphabet: ClassVar[str] = ""
    """Symbols that a model knows even if its training rows lack them."""
    tidies_spacing: ClassVar[bool] = False
    """Whether spaces mean nothing in an answer, so that word tokens can leave them out."""
    longhand: ClassVar["type[LineFormat] | None"] = None
    """The task's format in which every line has a layout and coordinates, if it has one."""

    task: str
    scratchpad: bool = False
    """Whether the model rewrites each line, so that the corpus's own format has no effect."""
    trace: bool = False
    """Whether a rewritten line has steps before the result."""
    marker: str = ""
    """What stands between a row's stored steps and its answer. Empty if steps are not learned."""
    prompt_end: str = ""
    """The sign that ended each prompt of an earlier stage. Others are given the separator."""
    lowest: int = 0
    """The lowest coordinate in the training lines, if that is below 0."""

    @classmethod
    def fit(
        cls, prompts: pa.Array, sample: pa.Table, recipe: Recipe, scratchpad: bool, trace: bool
    ) -> tuple[Self, list[str]]:
        """The format for a `sample` of training rows, and a note on each setting it turns off."""
        return cls(task=recipe.task), ["Text is never rewritten: scratchpad is off."] * scratchpad

    @classmethod
    def fit_longhand(cls, sample: pa.Table, recipe: Recipe, padded: bool) -> Self:
        """The same for a `longhand` format, which refuses rows that it has no working for."""
        raise NotImplementedError

    def extended(self, rows: pa.Table) -> Self:
        """A format that can also teach these rows: the same object, if this one can."""
        if not self.marker:
            return self
        if pc.any(found := pc.match_substring(rows["answer"], self.marker)).as_py():
            raise UsageError(
                f"The sign {self.marker} ends a network's steps, so it cannot be part of the "
                f"answer {shorten(rows['answer'].filter(found)[0].as_py())!r}. Use another sign."
            )
        return self

    @property
    def axes(self) -> int:
        """How many coordinates a token has."""
        return 0

    def coordinates(self, prompt: str, written: int) -> Coordinates:
        """For the token before a prompt, the prompt, and the `written` tokens after it.

        There may be more, or fewer where the format knows that the line must have ended.
        """
        raise NotImplementedError

    def layout(self, prompt: str) -> Layout | None:
        """The layout of a prompt, given as the network reads it."""
        return None

    def unscorable_reason(self, prompt: str) -> str | None:
        """Why this format has no line for a prompt, given as the network would read it."""
        return None

    def prompts(self, asked: pa.Array) -> pa.Array:
        """The prompts as the network reads them."""
        if not self.prompt_end:
            return asked
        marked = pc.binary_join_element_wise(asked, SEPARATOR, "")
        return pc.if_else(pc.ends_with(asked, self.prompt_end), asked, marked)

    def answers(self, rows: pa.Table) -> pa.Array:
        """The answers of standardised rows as the network should write them."""
        return rows["answer"].combine_chunks()

    def read(self, written: str) -> str:
        """An answer that the network wrote, in the ordinary spelling."""
        return written

    def targets(self, rows: pa.Table) -> pa.Array:
        """All that the network should write after each prompt. It is never used to predict."""
        answers = self.answers(rows)
        if not (self.marker and "steps" in rows.column_names):
            return answers
        steps = rows["steps"].combine_chunks()
        worked = pc.binary_join_element_wise(steps, answers, self.marker)
        return pc.if_else(pc.equal(steps, ""), answers, worked)

    def lines(self, rows: pa.Table) -> tuple[pa.Array, pa.Array]:
        return self.prompts(rows["prompt"].combine_chunks()), self.targets(rows)

    def reply(self, written: str) -> Worked:
        """The answer and the working in what a network wrote after a prompt."""
        steps, _, final = written.rpartition(self.marker) if self.marker else ("", "", written)
        reply = Worked(self.read(final))
        rewritten = reply.strip() != written.strip() and not self.marker
        reply.working = written if rewritten else steps
        return reply

"""The settings of the GPT. It needs no torch."""

from typing import Literal, Self

import pyarrow as pa
from pydantic import Field, model_validator

from stifel_factory.core.errors import UsageError
from stifel_factory.core.recipe import Recipe
from stifel_factory.models.neural.settings import NetworkSettings
from stifel_factory.models.text.profile import CorpusProfile
from stifel_factory.models.text.settings import LanguageSettings

MAX_LINE = 8192
"""The most tokens in a line of which each sees all before it."""
MAX_WINDOWED_LINE = 100_000

_SPARE_DIGITS = 99  # as in the paper on abacus


class GptSettings(LanguageSettings, NetworkSettings):
    heads: int = Field(4, ge=1)
    """Attention heads, each of width // heads."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """The share of attention weights and block outputs dropped in training."""
    style: Literal["coursework", "gpt2"] = "gpt2"
    """ReLU and no bias on query, key and value; or GELU with it."""
    initial_scale: float = Field(0.02, gt=0)
    """The standard deviation of the first weights."""
    positions: Literal["learned", "none", "rope", "abacus", "coupled", "windowed"] = "learned"
    """How it knows where a token stands. coupled and windowed use the generator's coordinates,
    or else longhand's."""
    max_positions: int = Field(0, ge=0, le=MAX_LINE)
    """The size of a table of positions: a line's tokens for learned, a number's digits for
    abacus and coupled. 0 for the training's longest line, or 99 more than its longest number."""
    attention_window: int = Field(1, ge=1, le=8)
    """With positions=windowed, how far a token sees along each axis."""

    @property
    def uses_coordinates(self) -> bool:
        return self.positions in ("coupled", "windowed")

    @property
    def pads_longhand(self) -> bool:
        """The abacus method is meant to work without padding."""
        return self.positions != "abacus"

    def most_digits(self, profile: CorpusProfile) -> int | None:
        """The longest number that it has positions for, if its table counts digits."""
        if self.positions not in ("abacus", "coupled"):
            return None
        return self.max_positions or profile.longest_number + _SPARE_DIGITS

    def most_tokens(self, profile: CorpusProfile) -> int:
        """The most tokens that it attends over, in training or after it."""
        if self.window or self.positions == "learned":
            return self.window or self.max_positions or profile.longest_line
        return MAX_WINDOWED_LINE if self.positions == "windowed" else MAX_LINE

    def require_fitting(self, found: CorpusProfile) -> None:
        super().require_fitting(found)
        if self.positions == "abacus" and not found.longest_number:
            raise UsageError("positions=abacus counts digits, and these lines have none.")
        least, unit = found.longest_number, "digits"
        if self.positions == "learned":
            least, unit = found.longest_line, "tokens"
        if (self.positions == "learned" or self.most_digits(found)) and (
            0 < self.max_positions < least
        ):
            raise UsageError(f"max_positions must hold the training lines: {least:,} {unit}.")

    def profile(self, rows: pa.Table, recipe: Recipe) -> CorpusProfile:
        found = super().profile(rows, recipe)
        if self.positions == "abacus" and not found.longhand:
            note = (
                "abacus counts a number's digits from the left, which aligns columns only where "
                "numbers are written units first, as with longhand=true."
            )
            return found.changed(notes=[*found.notes, note])
        return found

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.heads > self.width:
            raise ValueError("there cannot be more heads than width")
        if self.positions == "rope" and self.width // self.heads % 2:
            raise ValueError("positions=rope turns pairs of features: width // heads must be even")
        return self

    @model_validator(mode="after")
    def _positions_fit_the_lines(self) -> Self:
        if self.uses_coordinates and (self.window or not self.mask):
            raise ValueError(
                f"positions={self.positions} lays out a line by its whole prompt, so it needs "
                "window=0 and mask=true"
            )
        if self.positions == "abacus" and self.tokens == "words":
            raise ValueError("positions=abacus needs a token for each digit: tokens=characters")
        if self.positions == "learned" and self.window and self.max_positions:
            raise ValueError("with a window, learned positions end at the window: max_positions=0")
        return self

"""The base class of text generators whose prompts have twins, such as 3+5= and 5+3=."""

from typing import Annotated, Literal

from stifel_factory.tasks.base.generator import FormerDefault
from stifel_factory.tasks.base.task import Row
from stifel_factory.tasks.text.generator import TextGenerator


class GeneratorWithTwins(TextGenerator):
    not_for_suites = ("splits", "holdout")

    holdout: Annotated[Literal["twins", "original"], FormerDefault("original")] = "twins"
    """With twins, a prompt is in the same split as the one with its operands swapped. With
    original, the two may be in different splits, as in the published studies."""

    def first_twin(self, prompt: str) -> str:
        """Return the one prompt that stands for this one and its twin."""
        raise NotImplementedError

    def _split(self, row: Row) -> str:
        if self.holdout == "twins":
            row = {"prompt": self.first_twin(row["prompt"])}
        return super()._split(row)

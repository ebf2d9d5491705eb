"""The line format of a generator that gives its own coordinates, for `coupled` and `windowed`."""

import hashlib
from contextlib import suppress
from functools import cached_property, lru_cache
from operator import index
from typing import Any, Self, cast

import numpy as np

from stifel_factory.core.errors import UsageError, shorten
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.registry import generator_for
from stifel_factory.tasks.text.generator import TextGenerator
from stifel_factory.tasks.text.lines import ABSENT, SEPARATOR, Coordinates, LineFormat

_MAX_AXES = 6
_MAX_COORDINATE = 10**6
_PROBES = 16


class CoordinatesError(UsageError):
    """A generator's `coordinates` raised an error, or returned something else than it should."""


class GeneratorFormat(LineFormat):
    """Lines are as stored. The generator is looked up by its recipe, so no code is stored."""

    recipe: Recipe
    axis_count: int
    probes: dict[str, int]
    """Some training prompts, each with the number of tokens that follow it."""
    probes_sha256: str
    """The digest of their coordinates, by which an edit to the generator is noticed."""

    @classmethod
    def of(cls, recipe: Recipe, lines: dict[str, int], marker: str) -> Self:
        """`lines` are training prompts, each with the number of tokens that follow it."""
        generator = cast(TextGenerator, generator_for(recipe))
        found = [_ask(generator, prompt, written) for prompt, written in lines.items()]
        probes = dict(list(lines.items())[:_PROBES])
        for prompt, written in probes.items():
            short, exact, long = (_ask(generator, prompt, n) for n in (0, written, written + 1))
            if not (np.array_equal(long[:-1], exact) and np.array_equal(long[: len(short)], short)):
                raise CoordinatesError(
                    f"{recipe.generator}.coordinates moves a token of {shorten(prompt)!r} when "
                    "`written` changes, which would give away the length of the answer. Let "
                    "`written` decide only how many tuples there are."
                )
        return cls(
            task=recipe.task,
            marker=marker,
            recipe=recipe,
            axis_count=found[0].shape[1],
            lowest=int(min(line.min(initial=0, where=line != ABSENT) for line in found)),
            probes=probes,
            probes_sha256=_digest(generator, probes),
        )

    @property
    def axes(self) -> int:
        return self.axis_count

    def coordinates(self, prompt: str, written: int) -> Coordinates:
        asked = prompt.removesuffix(SEPARATOR) if self.prompt_end else prompt
        found = _ask(self._generator, asked, written + len(prompt) - len(asked))
        if found.shape[1] != self.axes:
            raise CoordinatesError(
                f"{self.recipe.generator}.coordinates gives {found.shape[1]} axes for "
                f"{shorten(prompt)!r} and {self.axes} elsewhere. Use None for an unused axis."
            )
        return found

    def unscorable_reason(self, prompt: str) -> str | None:
        try:
            self.coordinates(prompt, 1)
        except CoordinatesError:
            return f"the generator {self.recipe.generator} has no coordinates for the prompt"
        return None

    @cached_property
    def _generator(self) -> TextGenerator:
        name = self.recipe.generator
        try:
            generator = cast(TextGenerator, generator_for(self.recipe))
        except UsageError as error:
            raise UsageError(f"This model needs the coordinates of {name}. {error}") from None
        with suppress(CoordinatesError):  # it gave them when the model was trained
            if _digest(generator, self.probes) == self.probes_sha256:
                return generator
        raise UsageError(
            f"{name}.coordinates has changed since this model was trained. Restore it, or train "
            "into another folder."
        )


def gives_coordinates(recipe: Recipe) -> bool:
    """Whether a recipe's generator defines `coordinates`. It must be loaded."""
    generator = generator_for(recipe)
    return isinstance(generator, TextGenerator) and generator.defines("coordinates")


def _ask(generator: TextGenerator, prompt: str, written: int) -> Coordinates:
    try:
        given = tuple(map(tuple, generator.coordinates(prompt, written)))
        if len(given) != len(prompt) + written:
            raise ValueError(f"it gave {len(given)} tuples, not {len(prompt) + written}")
        return _as_array(given)
    except Exception as error:  # it is the user's code
        raise CoordinatesError(
            f"{generator.name}.coordinates({shorten(prompt)!r}, {written}) failed with "
            f"{type(error).__name__}: {shorten(error, 200)}. It must return a tuple of integers "
            "or None for each character of the prompt, and one for each written token."
        ) from error


@lru_cache(64)
def _as_array(given: tuple[tuple[Any, ...], ...]) -> Coordinates:
    """Lines of one shape share an array. The token before the prompt has no axis."""
    axes = len(given[0]) if given else 1
    if not 1 <= axes <= _MAX_AXES or any(len(token) != axes for token in given):
        raise ValueError(f"its tuples must all have one length, from 1 to {_MAX_AXES}")
    if any(abs(index(x)) > _MAX_COORDINATE for token in given for x in token if x is not None):
        raise ValueError(f"a coordinate is further than {_MAX_COORDINATE:,} from 0")
    tokens = [[ABSENT if x is None else x for x in token] for token in given]
    return np.array([[ABSENT] * axes, *tokens], np.int32)


def _digest(generator: TextGenerator, probes: dict[str, int]) -> str:
    lines = [_ask(generator, prompt, written).tolist() for prompt, written in probes.items()]
    return hashlib.sha256(repr(lines).encode()).hexdigest()

"""The domain of any generator, which is known only by the rows that it makes."""

from collections.abc import Iterator, Sequence
from typing import Any

from stifel_factory.core.errors import shorten
from stifel_factory.core.ranges import RowRange
from stifel_factory.tasks.base.domain import Domain, DomainRequest, Family
from stifel_factory.tasks.base.generator import GRADED_BY, Generator
from stifel_factory.tasks.base.task import Row, ScoredTask

_FIRST_BLOCK_ROWS, _LARGEST_BLOCK_ROWS = 16, 512
_LENGTHS_APART = 64


class RowDomain(Domain[Row]):
    """Its rows cannot be shrunk, so it has a family for each length and asks short rows too."""

    def __init__(self, task: ScoredTask, request: DomainRequest) -> None:
        self._task, self._generators = task, request.generators()
        self.recipe = self._generators[0].recipe
        self.description = describe_generators(self._generators)

    def row(self, given: Row) -> Row:
        return {name: value for name, value in given.items() if name != "split"}

    def families(self) -> list[Family]:
        parts = [part for generator in self._generators for part in _by_length(generator)]
        return [Family(_family_name(part), self._rows(part)) for part in parts]

    def traits(self, given: Row) -> list[str]:
        return [f"{name} {given[name]}" for name in ("group", "attack") if name in given]

    def _rows(self, generator: Generator) -> Iterator[Row]:
        """Yield the rows that it builds by default, and then as many more as it can make."""
        own = generator.default_range() or RowRange(1, 2)
        start, size = own.start, _FIRST_BLOCK_ROWS
        while True:
            block = RowRange(
                start, min(start + size, own.stop) if start < own.stop else start + size
            )
            try:
                if start >= own.stop:
                    generator.validate_range(block)
                rows = generator.table(block)
            except Exception:  # a user's generator may have no rows past its own, and not say so
                if start < own.stop:
                    raise
                return
            yield from self._task.standardise(rows, generator.recipe).to_pylist()
            start, size = block.stop, min(2 * size, _LARGEST_BLOCK_ROWS)


def describe_generators(generators: Sequence[Generator]) -> str:
    first, last = generators[0], generators[-1]
    options: dict[str, Any] = {
        name: value
        for name, value in first.recipe.options.items()
        if name not in (GRADED_BY, "splits", "holdout")
    }
    for name in first.length_options:
        if (least := getattr(first, name, None)) is not None:
            most = getattr(last, name)
            options[name] = least if least == most else f"{least} to {most}"
    settings = ", ".join(f"{name}={shorten(value)}" for name, value in options.items())
    return f"Every input that the generator {first.name} makes{settings and f' with {settings}'}."


def _by_length(generator: Generator) -> list[Generator]:
    """Split a generator with one RANGE of lengths into one for each of them."""
    kind, name = type(generator), generator.length_options[0]
    if ":" not in str(getattr(generator, name, "")) or len(generator.length_ranges()) != 1:
        return [generator]
    [span] = generator.length_ranges()
    if span.rows > _LENGTHS_APART:
        return [generator]
    own = kind.former_defaults() | generator.recipe.options
    lengths = range(span.start, span.stop)
    return [kind.configure(own | {name: f"{n}:{n + 1}"}, generator.seed) for n in lengths]


def _family_name(generator: Generator) -> str:
    name = generator.length_options[0]
    length = getattr(generator, name, None)
    return "random rows" if length is None else f"rows with {name}={length}"

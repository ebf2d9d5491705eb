"""From the arguments of `evaluate` to the suites that they ask for."""

from collections.abc import Mapping
from contextlib import suppress

import pyarrow as pa

from stifel_factory.core.errors import FactoryError, UsageError
from stifel_factory.core.randomness import key
from stifel_factory.core.ranges import RowRange, parse_number, parse_range
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.capabilities import Scaled, tasks_with
from stifel_factory.tasks.base.generator import Generator
from stifel_factory.tasks.base.registry import find_generator, generator_for
from stifel_factory.tasks.base.suites import Suite, SuiteOptions, listed
from stifel_factory.tasks.base.task import Task, find_task

_MAX_LENGTHS = 1024
_MAX_GRID_SIDE = 64
_SEED = key("suite", "lengths") % 2**64


class LengthSuite(Suite):
    def __init__(self, axis: str, name: str, generator: Generator, rows: int) -> None:
        self.axis, self.name, self.recipe = axis, name, generator.recipe
        self._generator, self._range = generator, RowRange(1, rows + 1)

    def rows(self) -> pa.Table:
        return self._generator.table(self._range)


def suites_for(options: SuiteOptions, recipe: Recipe | None) -> tuple[Task, list[Suite]]:
    """`recipe` is that of the model's training, if it has had one."""
    if options.lengths is not None:
        suites = _by_length(options, read_lengths(options.lengths), recipe)
        return find_task(suites[0].recipe.task), suites
    task = next(iter(tasks_with(Scaled).values()))
    if not (suites := task.suites_by_scale(options, recipe)):
        raise UsageError("Give at least one scale.")
    return task, suites


def trained_lengths(recipe: Recipe | None) -> list[tuple[int, int]] | None:
    with suppress(FactoryError):  # its plugin is not loaded, or its lengths are no RANGE
        if recipe and (ranges := generator_for(recipe).length_ranges()):
            return [(lengths.start, lengths.stop - 1) for lengths in ranges]
    return None


def _by_length(options: SuiteOptions, lengths: list[int], recipe: Recipe | None) -> list[Suite]:
    kind, inherited = _source(options.generator, recipe)

    def suite(axis: str, name: str, *operands: int) -> Suite:
        chosen = kind.options_at(inherited, options.options, *operands)
        return LengthSuite(axis, name, kind.configure(chosen, _SEED), options.rows)

    suites = [suite("lengths", str(length), length) for length in lengths]
    if options.grid:
        if len(lengths) > _MAX_GRID_SIDE:
            raise UsageError(f"A grid has at most {_MAX_GRID_SIDE} lengths a side.")
        suites += [suite("grid", f"{x}x{y}", x, y) for x in lengths for y in lengths]
    return suites


def _source(
    name: str | None, recipe: Recipe | None
) -> tuple[type[Generator], Mapping[str, object]]:
    """The generator, and the options that it inherits from the model's training."""
    if recipe and name in (None, recipe.generator):
        if (own := generator_for(recipe)).regenerable:
            return type(own), recipe.options
    elif name:
        return find_generator(name), {}
    raise UsageError(
        "The model has no recipe to make longer rows from. Name one, such as --generator addition."
    )


def read_lengths(given: str) -> list[int]:
    """Numbers and RANGEs."""
    too_many = UsageError(f"Give from 1 to {_MAX_LENGTHS:,} lengths.")
    lengths: list[int] = []
    for part in listed(given):
        span = parse_range(part, lowest=0) if ":" in part else None
        if span and span.rows > _MAX_LENGTHS:
            raise too_many
        lengths += range(span.start, span.stop) if span else [parse_number(part)]
    if not 1 <= len(lengths) <= _MAX_LENGTHS:
        raise too_many
    return list(dict.fromkeys(lengths))

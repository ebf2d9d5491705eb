"""From the arguments of `evaluate` to the suites that they ask for."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from stifel_factory.core.errors import FactoryError, UsageError
from stifel_factory.core.randomness import key
from stifel_factory.core.ranges import RowRange, parse_number, parse_range
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.generator import Generator
from stifel_factory.tasks.base.registry import find_generator, generator_for
from stifel_factory.tasks.base.scores import Scores
from stifel_factory.tasks.base.suites import Listed, Suite, SuiteRequest, listed
from stifel_factory.tasks.base.task import Task, find_task, tasks

_MAX_LENGTHS = 1024
_MAX_GRID_SIDE = 64
_SEED = key("suite", "lengths") % 2**64


@dataclass(frozen=True, kw_only=True)
class SuiteScores:
    """By the name of each suite. The fields are the suites' axes."""

    scales: dict[str, Scores] | None = None
    lengths: dict[str, Scores] | None = None
    grid: dict[str, Scores] | None = None
    trained_lengths: list[tuple[int, int]] | None = None
    """The least and the greatest, for each operand."""


class LengthSuite(Suite):
    def __init__(self, axis: str, name: str, generator: Generator, rows: int) -> None:
        self.axis, self.name, self.recipe = axis, name, generator.recipe
        self._generator, self._range = generator, RowRange(1, rows + 1)

    def rows(self) -> pa.Table:
        return self._generator.table(self._range)


def require_fitting_arguments(
    has_data: bool, split: str | None, limit: int | None, request: SuiteRequest
) -> None:
    if has_data + (request.scale is not None) + (request.lengths is not None) != 1:
        raise UsageError("Give a dataset or --scale or --lengths, and only one of them.")
    if request.scale is None and (request.attacks or request.scale_of_c):
        raise UsageError("--attacks and --scale-of-c go with --scale.")
    if request.lengths is None and request.grid:
        raise UsageError("--grid goes with --lengths.")
    if has_data and (request.rows is not None or request.generator or request.options):
        raise UsageError(
            "--rows, --generator and --set go with --scale or --lengths. For a sample of a "
            "dataset, use --limit."
        )
    if not has_data and (split or limit is not None):
        raise UsageError("--split and --limit go with a dataset. A suite's size is --rows.")
    if limit is not None and limit < 1:
        raise UsageError("--limit must be at least 1.")


def suites_for(request: SuiteRequest, recipe: Recipe | None) -> tuple[Task, list[Suite]]:
    """`recipe` is that of the model's training, if it has had one."""
    if request.lengths is not None:
        suites = _by_length(request, _read_lengths(request.lengths), recipe)
        return find_task(suites[0].recipe.task), suites
    task = next(task for task in tasks().values() if task.has_scales)
    if not (suites := task.suites_by_scale(request, recipe)):
        raise UsageError("Give at least one scale.")
    return task, suites


def trained_lengths(recipe: Recipe | None) -> list[tuple[int, int]] | None:
    with suppress(FactoryError):  # its plugin is not loaded, or its lengths are no RANGE
        if recipe and (ranges := generator_for(recipe).length_ranges()):
            return [(lengths.start, lengths.stop - 1) for lengths in ranges]
    return None


def _by_length(request: SuiteRequest, lengths: list[int], recipe: Recipe | None) -> list[Suite]:
    kind, inherited = _source(request.generator, recipe)

    def suite(axis: str, name: str, *operands: int) -> Suite:
        options = kind.options_at(inherited, request.options or {}, *operands)
        return LengthSuite(axis, name, kind.configure(options, _SEED), request.row_count)

    suites = [suite("lengths", str(length), length) for length in lengths]
    if request.grid:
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


def _read_lengths(given: Listed) -> list[int]:
    """Numbers and RANGEs."""
    too_many = UsageError(f"Give from 1 to {_MAX_LENGTHS:,} lengths.")
    if isinstance(given, range) and given[_MAX_LENGTHS:]:
        raise too_many
    lengths: list[int] = []
    for part in listed(given):
        span = parse_range(part, lowest=0) if ":" in part else None
        if span and span.rows > _MAX_LENGTHS:
            raise too_many
        lengths += range(span.start, span.stop) if span else [parse_number(part)]
    if not 1 <= len(lengths) <= _MAX_LENGTHS:
        raise too_many
    return list(dict.fromkeys(lengths))

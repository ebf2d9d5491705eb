"""Figures of accuracy by length: for `eval --plot`, and for a report."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from stifel_factory.core.canvas import legend, panels, pen
from stifel_factory.tasks.base.scores import Scores
from stifel_factory.tasks.base.suites import SuiteScores

Results = Mapping[str, Sequence[SuiteScores[Any]]]
"""For each model, what `evaluate` gave for each of its seeds."""

_TRAINED = "trained lengths"
_MOST_TICKS = 14
_MOST_LABELLED_CELLS = 10
_MOST_DIGIT_LINES = 6


def curve(results: Results) -> Figure:
    """The band is the range over the seeds, or for one seed the 95% interval."""
    figure, [axes] = panels(1, 1, 3.6)
    lengths = _lengths(results)
    for position, (title, seeds) in enumerate(results.items()):
        found = [[_at(seed, length) for seed in seeds] for length in lengths]
        # A length with no score leaves a gap. It is not drawn as 0.
        mean, low, high = 100 * np.array(list(map(_mean_and_band, found))).T
        style = pen(position, linewidth=2.4 * 0.87**position, markersize=7 * 0.9**position)
        axes.plot(lengths, mean, label=title, **style)
        axes.fill_between(lengths, low, high, color=style["color"], alpha=0.15, linewidth=0)
    if lengths[0] > 0 and lengths[-1] > 8 * lengths[0]:
        axes.set_xscale("log")
    for low, high in {trained[0] for seeds in results.values() if (trained := _trained(seeds))}:
        axes.axvspan(max(low - 0.2, 0), high + 0.2, color="#999999", alpha=0.2, label=_TRAINED)
    ticks = lengths[:: math.ceil(len(lengths) / _MOST_TICKS)]
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.set_xticks([], minor=True)
    axes.set(xlabel="length", ylabel="exact answers, %", ylim=(-3, 103))
    legend(figure, 4)
    return figure


def heat_maps(results: Results) -> Figure:
    """A panel for each model, with the mean over its seeds. A cell with no score is white."""
    figure, grid = panels(len(results), 3, 4.4 if len(results) < 3 else 3)
    lengths = _lengths(results)
    for axes, (title, seeds) in zip(grid, results.items(), strict=True):
        cells = [
            [
                100 * _mean_and_band([(seed.grid or {})[f"{x}x{y}"] for seed in seeds])[0]
                for x in lengths
            ]
            for y in lengths
        ]
        colours = colormaps["cividis"].with_extremes(bad="white")
        image = axes.imshow(cells, cmap=colours, vmin=0, vmax=100, origin="lower")
        if len(lengths) <= _MOST_LABELLED_CELLS:
            for (y, x), value in np.ndenumerate(cells):
                text = "n/a" if math.isnan(value) else str(math.floor(value + 1e-9))
                axes.text(x, y, text, ha="center", va="center", color="w" if value < 50 else "k")
        _outline_trained(axes, lengths, _trained(seeds))
        axes.set_xticks(range(len(lengths)), list(map(str, lengths)))
        axes.set_yticks(range(len(lengths)), list(map(str, lengths)))
        axes.set(title=title, xlabel="first operand's length", ylabel="second operand's length")
        axes.grid(False)
    figure.colorbar(image, axes.inset_axes((1.04, 0, 0.04, 1)), label="exact answers, %")
    if any(axes.patches for axes in grid):
        legend(figure)
    return figure


def by_digit(results: Results) -> Figure:
    """A panel for each model, with its first seed, and a line for some of the lengths."""
    figure, grid = panels(len(results), 3, 2.6, sharey=True)
    lengths = _lengths(results)
    shown = lengths[:: -math.ceil(len(lengths) / _MOST_DIGIT_LINES)][::-1]
    for axes, (title, seeds) in zip(grid, results.items(), strict=True):
        for position, length in enumerate(shown):
            digits = _at(seeds[0], length).by_digit
            heights = [100 * digit.accuracy for digit in digits]
            style = pen(position, markersize=3 * (len(digits) < 30))
            axes.plot(range(1, len(digits) + 1), heights, label=f"length {length}", **style)
        axes.set(title=title, xlabel="digit of the answer", ylim=(-3, 103))
    grid[0].set_ylabel("right, %")
    legend(figure, 6)
    return figure


def _lengths(results: Results) -> list[int]:
    return sorted(map(int, next(iter(results.values()))[0].lengths or ()))


def _trained(seeds: Sequence[SuiteScores[Any]]) -> list[tuple[int, int]]:
    return seeds[0].trained_lengths or []


def _at(scores: SuiteScores[Any], length: int) -> Any:
    return (scores.lengths or {})[str(length)]


def _mean_and_band(seeds: list[Scores]) -> tuple[float, float, float]:
    """Where rows are unscorable, the line is the lower bound, and the band reaches the upper."""
    scored = [(s.bounds or (s.accuracy, s.accuracy), s) for s in seeds if s.accuracy is not None]
    if not scored:
        return math.nan, math.nan, math.nan
    lows, highs = np.array([bounds for bounds, _ in scored], float).T
    first = scored[0][1]
    band = first.interval if len(seeds) == 1 and not first.bounds else None
    low, high = band or (lows.min(), highs.max())
    return fmean(lows), low, high


def _outline_trained(axes: Axes, lengths: list[int], trained: list[tuple[int, int]]) -> None:
    spans = [[i for i, n in enumerate(lengths) if low <= n <= high] for low, high in trained]
    if spans and all(spans):
        across, up = spans[0], spans[-1]
        corner, size = (across[0] - 0.5, up[0] - 0.5), (len(across), len(up))
        axes.add_patch(
            Rectangle(corner, *size, fill=False, color="#d55e00", lw=3, zorder=3, label=_TRAINED)
        )

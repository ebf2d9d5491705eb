"""Figures of sweeps, seeds, training curves, lengths and bigrams."""

from collections.abc import Mapping
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from stifel_factory.core.canvas import Picture, legend, panels, pen
from stifel_factory.evaluation import length_figures
from stifel_factory.pipelines.jobs import Section
from stifel_factory.pipelines.report.tables import (
    Column,
    grouped,
    is_swept_by_scale,
    main_score,
    score_columns,
)
from stifel_factory.tasks.base.formatting import percent, scale_name
from stifel_factory.tasks.base.report import Outcome
from stifel_factory.tasks.base.suites import SuiteScores


def sweep(section: Section, outcomes: list[Outcome]) -> list[Picture]:
    """A line for each model; by scale, a panel for each model and a line for each scale."""
    variants = [variant for variant in grouped(outcomes, "variant") if variant]
    models, (name, score) = grouped(outcomes, "model"), main_score(section)
    scales = section.scales if is_swept_by_scale(section) else []
    figure, grid = panels(len(models) if scales else 1, 3, 3.2, sharey=True)

    def draw(axes: Axes, values: Mapping[str, float], title: str, position: int, line: str) -> None:
        shown = [variant for variant in variants if variant in values]
        heights = [_factor(score) * values[variant] for variant in shown]
        # Later lines are thinner, so that one that lies on another still shows.
        style = pen(position, linewidth=2.6 * 0.8**position, markersize=8 * 0.83**position)
        axes.plot(list(map(variants.index, shown)), heights, line, label=title, **style)

    def means(column: Column, own: list[Outcome]) -> dict[str, float]:
        found = {n: column.values(o for o in own if o.variant in (n, "")) for n in variants}
        return {variant: fmean(values) for variant, values in found.items() if values}

    for position, (model, own) in enumerate(models.items()):
        for order, scale in enumerate(scales):
            values = means(score_columns(section)[scale], own)
            draw(grid[position], values, f"tested at {scale_name(scale)}", order, "-")
            grid[position].set_title(model)
        if not scales:
            draw(grid[0], means(score, own), model, position, "-")
            if (published := section.evaluation.published.get(model, {})).keys() & variants:
                draw(grid[0], published, f"{model}, published", len(models) + position, "--")
    name = next(iter(section.task.metrics([]))) if scales else name
    for axes in grid:
        axes.set_xticks(range(len(variants)), variants)
        axes.set_xlabel(section.evaluation.axis)
    grid[0].set_ylabel(_with_unit(name, score))
    legend(figure, 6)
    return [Picture.of(figure, f"{name.capitalize()} by {section.evaluation.axis or 'value'}.")]


def seeds(section: Section, outcomes: list[Outcome]) -> list[Picture]:
    models, (name, score) = grouped(outcomes), main_score(section)
    figure, [axes] = panels(1, 1, 0.5 + 0.4 * len(models))
    for position, own in enumerate(models.values()):
        values = _factor(score) * np.array(score.values(own))
        offsets = (np.arange(len(values)) - (len(values) - 1) / 2) * 0.5 / max(len(values), 1)
        axes.plot(values, position + offsets, linestyle="", **pen(position))
    axes.set_yticks(range(len(models)), list(models))
    axes.set(xlabel=_with_unit(name, score), ylim=(len(models) - 0.5, -0.5))
    return [Picture.of(figure, f"{name.capitalize()}, a point for each seed.")]


def curves(section: Section, outcomes: list[Outcome]) -> list[Picture]:
    trained = [o for o in outcomes if o.training and o.training["curve"]]
    logged = {key for o in trained if o.training for line in o.training["curve"] for key in line}
    titles = {
        "loss": "training loss",
        "validation_loss": "validation loss",
        "validation_accuracy": "validation accuracy, % (training: dashed)",
        "validation_error": "mean absolute error on validation rows",
    }
    logged |= {"validation_accuracy"} if "train_accuracy" in logged else set()
    if not (keys := [key for key in titles if key in logged]):
        return []
    figure, grid = panels(len(keys), 2 if len(keys) == 4 else 3, 2.6, sharex=True)
    for axes, key in zip(grid, keys, strict=True):
        is_share = key == "validation_accuracy"
        for position, (title, own) in enumerate(grouped(trained).items()):
            for training in filter(None, (outcome.training for outcome in own)):
                for drawn in ("train_accuracy", key) if is_share else (key,):
                    points = {
                        line["step"]: line[drawn] for line in training["curve"] if drawn in line
                    }
                    heights = np.array(list(points.values())) * (100 if is_share else 1)
                    style = pen(position, markersize=3 * (len(points) < 20), linewidth=1.2)
                    dashes, name = ("-", title) if drawn == key else ("--", "")
                    axes.plot(list(points), heights, dashes, label=name, **style)
        axes.set(title=titles[key], xlabel="step")
        _spread_out(axes, "x")
        if not is_share:
            _spread_out(axes, "y")
    legend(figure)
    return [Picture.of(figure, "Training curves, a line for each seed.")]


def bigram(section: Section, outcomes: list[Outcome]) -> list[Picture]:
    tables = {o.title: o.artifacts["bigram"] for o in outcomes if "bigram" in o.artifacts}
    if not tables:
        return []
    figure, grid = panels(len(tables), 2, 4.2)
    for axes, (title, table) in zip(grid, tables.items(), strict=True):
        counts = np.array(table["counts"])
        shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        image = axes.imshow(shares, cmap="Blues", vmin=0)
        symbols = ["end", *({"\n": "↵", " ": "␣"}.get(s, s) for s in table["symbols"][1:])]
        axes.set_xticks(range(len(symbols)), symbols)
        axes.set_yticks(range(len(symbols)), symbols)
        axes.set(title=title, xlabel="next symbol", ylabel="symbol", anchor="C")
        axes.grid(False)
        figure.colorbar(image, axes.inset_axes((1.04, 0, 0.04, 1)), label="share of the row, %")
    return [Picture.of(figure, "How often each symbol follows each other in the training lines.")]


def lengths(section: Section, outcomes: list[Outcome]) -> list[Picture]:
    caption = (
        "Exact answers by length. A band is the range over the seeds, or the 95% interval of a "
        "single one. A length that a model cannot be asked is left out."
    )
    return [Picture.of(length_figures.curve(_scores_by_model(outcomes)), caption)]


def length_grid(section: Section, outcomes: list[Outcome]) -> list[Picture]:
    caption = "Exact answers by the lengths of both operands, as the mean over the seeds."
    return [Picture.of(length_figures.heat_maps(_scores_by_model(outcomes)), caption)]


def digits(section: Section, outcomes: list[Outcome]) -> list[Picture]:
    caption = "Accuracy at each digit of the answer: from a number's units, or a text's start."
    return [Picture.of(length_figures.by_digit(_scores_by_model(outcomes)), caption)]


def _scores_by_model(outcomes: list[Outcome]) -> length_figures.Results:
    return {
        title: [o.scores for o in own if isinstance(o.scores, SuiteScores)]
        for title, own in grouped(outcomes).items()
    }


def _factor(score: Column) -> int:
    return 100 if score.format is percent else 1


def _with_unit(name: str, score: Column) -> str:
    return f"{name}, %" if score.format is percent else name


def _spread_out(axes: Axes, which: str) -> None:
    """A logarithmic axis, where the values differ in size by enough to need one."""
    columns = (line.get_xdata() if which == "x" else line.get_ydata() for line in axes.lines)
    values = np.concatenate([np.asarray(column, float) for column in columns])
    if len(positive := values[values > 0]) and positive.max() > 200 * positive.min():
        axis = axes.xaxis if which == "x" else axes.yaxis
        (axes.set_xscale if which == "x" else axes.set_yscale)("log")
        axis.set_major_locator(LogLocator(numticks=6))
        axis.set_major_formatter("{x:,g}")  # the default one writes TeX
        axis.set_minor_formatter(NullFormatter())

"""Figures of verifiers: accuracy by scale, and by attack."""

import math
from statistics import fmean

import numpy as np
from matplotlib import colormaps

from stifel_factory.core.ranges import parse_number
from stifel_factory.evaluation.canvas import Picture, legend, panels, pen
from stifel_factory.pipelines.jobs import Section
from stifel_factory.pipelines.outcome import Outcome
from stifel_factory.pipelines.report.tables import grouped, score_columns
from stifel_factory.tasks.base.scores import Json
from stifel_factory.tasks.triples.attacks.catalogue import NO_ATTACK

# The first n at which each happens to a true triple. A test finds them again.
WALLS = {
    "the float64 residual leaves 0": 13_777,
    "c² overflows int64": 38_968,
    "c passes 2⁵³": 67_108_864,
}

_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def scale_name(name: str) -> str:
    digits = str(parse_number(name))
    return f"10{str(len(digits) - 1).translate(_RAISED)}" if digits.rstrip("0") == "1" else name


def scales(section: Section, outcomes: list[Outcome]) -> list[Picture]:
    """A panel for each model: in one, most lines would lie on top of each other."""
    models, columns, of_c = grouped(outcomes), score_columns(section), section.evaluation.scale_of_c
    names = sorted(section.scales, key=parse_number)
    places = {name: _place(parse_number(name)) for name in names}
    exponents = [f"{round(math.log10(parse_number(name)), 1):g}" for name in names]
    figure, grid = panels(len(models), 4, 2.2 if len(models) > 4 else 2.8, sharey=True)
    for axes, (title, own) in zip(grid, models.items(), strict=True):
        for (wall, n), dashes in zip(WALLS.items(), (":", "-.", "-"), strict=True):
            at = _place(2 * n * n if of_c else n)
            axes.axvline(at, color="#999999", linestyle=dashes, linewidth=0.9, label=wall)
        for outcome in own:
            ours = [100 * (columns[name].values([outcome]) or [math.nan])[0] for name in names]
            axes.plot(list(places.values()), ours, label="measured", **pen(0))
        published = section.evaluation.published.get(own[0].model, {})
        if theirs := {places[n]: 100 * published[n] for n in names if n in published}:
            axes.plot(list(theirs), list(theirs.values()), "--", label="published", **pen(1))
        axes.set_xticks(list(places.values()), exponents, fontsize=8)
        axes.set(title=title, ylim=(min(45, axes.get_ylim()[0]), 104))
    figure.supxlabel(f"size of {'c' if of_c else 'n'}, as a power of ten", fontsize=9)
    figure.supylabel("balanced accuracy, %", fontsize=9)
    legend(figure)
    return [Picture.of(figure, "Balanced accuracy by scale, a line for each seed. Chance is 50%.")]


def attacks(section: Section, outcomes: list[Outcome]) -> list[Picture]:
    models = grouped(outcomes)
    shown = list(dict.fromkeys(section.scales[:1] + section.scales[-1:])) or [""]
    figure, grid = panels(len(shown), 1, 0.9 + 0.22 * len(models))
    colours = colormaps["cividis"].with_extremes(bad="white")
    for axes, scale in zip(grid, shown, strict=True):
        tests = [[_groups(o.scores, scale) for o in own] for own in models.values()]
        found = {code for seeds in tests for groups in seeds for code in groups}
        codes = sorted(found, key=lambda code: (code != NO_ATTACK, code))
        cells = [[_mean(seeds, code) for code in codes] for seeds in tests]
        image = axes.imshow(cells, cmap=colours, vmin=0, vmax=100, aspect="auto")
        ticks = ["true" if code == NO_ATTACK else code for code in codes]
        axes.set_xticks(range(len(codes)), ticks, rotation=90, fontsize=7)
        axes.set_yticks(range(len(models)), list(models))
        axes.set_yticks(np.arange(1, len(models)) - 0.5, minor=True)
        axes.grid(False)
        axes.grid(which="minor", axis="y", color="white", linewidth=1.5)
        axes.tick_params(which="minor", left=False)
        axes.set(title=f"at {scale_name(scale)}" if scale else "", axisbelow=False)
    figure.colorbar(image, ax=grid, label="right, %", fraction=0.02, pad=0.01)
    caption = (
        "Accuracy on true triples and on each attack; white where it has no rows. A model that "
        "rejects everything is right on every attack, so read the first column first."
    )
    return [Picture.of(figure, caption)]


def _place(scale: int) -> float:
    """The logarithm of the number of digits, which keeps the walls apart."""
    return math.log1p(math.log10(scale))


def _groups(scores: Json, scale: str) -> Json:
    return dict((scores["scales"][scale] if scale else scores)["groups"])


def _mean(seeds: list[Json], code: str) -> float:
    found = [groups.get(code, {}).get("accuracy") for groups in seeds]
    return math.nan if None in found else 100 * fmean(found)

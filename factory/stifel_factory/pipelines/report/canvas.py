"""What the figures share: their style, a grid of panels, and the step to PNG."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999"]
_MARKERS = "os^Dv<>P"
_STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's label is a $
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.markersize": 4.5,
}
WIDTH = 10


@dataclass(frozen=True)
class Picture:
    caption: str
    png: bytes

    @classmethod
    def of(cls, figure: Figure, caption: str) -> "Picture":
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
        return cls(caption, buffer.getvalue())


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def panels(count: int, across: int, height: float, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """`height` is that of one row, in inches."""
    down = math.ceil(count / across)
    figure = Figure((WIDTH, height * down + 0.6), layout="constrained")
    grid = list(figure.subplots(down, math.ceil(count / down), squeeze=False, **sharing).flat)
    for spare in grid[count:]:
        spare.remove()
    for axes in grid[:count]:
        axes.grid(axis="y")
        axes.set_axisbelow(True)
    return figure, grid[:count]


def pen(position: int, **style: float) -> dict[str, Any]:
    return {
        "color": _COLOURS[position % len(_COLOURS)],
        "marker": _MARKERS[position % len(_MARKERS)],
        **style,
    }


def legend(figure: Figure, across: int = 5) -> None:
    """One for all panels, with each label once."""
    pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    handles = {label: handle for pair in pairs for handle, label in pair}
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=across)

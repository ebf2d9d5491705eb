"""What the figures share: their style, a grid of panels, and the step to files."""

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
    "pdf.fonttype": 42,  # journals refuse the default kind of font
    "svg.hashsalt": "",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.markersize": 4.5,
}
WIDTH = 10
# With what each would otherwise note of the day and the software.
FORMATS: dict[str, dict[str, None]] = {
    "png": {"Software": None},
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}


@dataclass(frozen=True)
class Picture:
    caption: str
    files: dict[str, bytes]
    """By their ending."""

    @classmethod
    def of(cls, figure: Figure, caption: str) -> "Picture":
        return cls(caption, {ending: rendered(figure, ending) for ending in FORMATS})


def rendered(figure: Figure, ending: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=ending, dpi=130, metadata=FORMATS[ending])
    return buffer.getvalue()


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

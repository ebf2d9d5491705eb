"""The figure of the pendulum: predicted against true energy, and the bias."""

import numpy as np

from stifel_factory.core.canvas import Picture, legend, panels, pen
from stifel_factory.tasks.base.report import FigureData

_ENERGY_BINS = 20


def energy(data: FigureData) -> Picture:
    figure, (scatter, bias) = panels(2, 2, 3.6)
    for position, (title, seeds) in enumerate(data.models.items()):
        true, predicted = (np.array(seeds[0].artifacts["energy"][k]) for k in ("true", "predicted"))
        scatter.plot(true, predicted, ".", color=pen(position)["color"], markersize=2.5, alpha=0.5)
        bins = np.array_split(np.argsort(true), min(_ENERGY_BINS, len(true)))
        errors = [(predicted - true)[rows].mean() for rows in bins]
        bias.plot([true[rows].mean() for rows in bins], errors, label=title, **pen(position))
    ends = [true.min(), true.max()]
    scatter.plot(ends, ends, color="#999999", linewidth=1, label="exact")
    bias.plot(ends, [0, 0], color="#999999", linewidth=1)
    scatter.set(xlabel="true energy, J", ylabel="predicted energy, J")
    bias.set(xlabel="true energy, J", ylabel="bias, J")
    legend(figure)
    caption = f"Predicted against true energy, and the bias, on the first {len(true):,} states."
    return Picture.of(figure, caption)

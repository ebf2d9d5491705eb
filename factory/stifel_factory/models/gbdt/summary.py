"""Any number of rows in fixed memory: rows with nearly equal features become one weighted row.

Features are laid on a grid in asinh(x), which is linear near 0 and logarithmic far from it, so
that small integers stay apart while huge values share cells. Each cell keeps a count and sums.
When there are too many cells, the grid is made twice as coarse. No row is left out, and the result
does not depend on their order.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from stifel_factory.core.limbs import Floats
from stifel_factory.models.folder import Arrays

MAX_CELLS = 2**17

# Values are summed as whole multiples of this, so that the sums are exact in any order.
_UNIT = 2.0**-16
_FINEST_CELL = 2**4


class WeightedRows(NamedTuple):
    features: Floats
    targets: Floats
    weights: Floats


class Summary:
    def __init__(self, classes: bool, saved: Arrays | None = None) -> None:
        """With `classes`, rows with different targets never share a cell."""
        self._classes = classes
        columns = dict(saved or {})
        self._cell_size = int(columns.pop("cell_size", [_FINEST_CELL])[0])
        self._parts = [pl.DataFrame(dict(sorted(columns.items())))] if columns else []

    def add(self, features: Floats, targets: Floats) -> None:
        units = np.rint(np.arcsinh(features) / _UNIT)
        columns = {"rows": np.ones(len(targets)), "target": np.rint(targets / _UNIT)}
        for i, values in enumerate(units.T):
            columns |= {f"sum{i}": values, f"cell{i}": (values // self._cell_size).astype(np.int32)}
        if self._classes:
            columns["cell_class"] = targets.astype(np.int32)
        self._parts.append(pl.DataFrame(dict(sorted(columns.items()))))
        if sum(part.height for part in self._parts) > 3 * MAX_CELLS:
            self._merge()

    def arrays(self) -> Arrays:
        columns = {column.name: column.to_numpy() for column in self._merge()}
        return columns | {"cell_size": np.array([self._cell_size])}

    def rows(self) -> WeightedRows:
        """Each cell as one row at its mean."""
        cells = self._merge().sort(pl.col("^cell.*$"))
        weights = cells["rows"].to_numpy()
        means = cells.select(pl.col(r"^sum\d$")).to_numpy() / weights[:, None] * _UNIT
        return WeightedRows(np.sinh(means), cells["target"].to_numpy() / weights * _UNIT, weights)

    def _merge(self) -> pl.DataFrame:
        cells = pl.concat(self._parts)
        while True:
            cells = cells.group_by(pl.col("^cell.*$")).sum().select(cells.columns)
            if cells.height <= MAX_CELLS:
                self._parts = [cells]
                return cells
            self._cell_size *= 2
            cells = cells.with_columns(pl.col(r"^cell\d$") // 2)

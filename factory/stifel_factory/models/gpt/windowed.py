"""`windowed`: a token attends only to the earlier tokens whose coordinates lie near its own.

Two tokens are neighbours if they share an axis, and lie within the window on every axis that they
share. No table is indexed by a coordinate: each head learns a bias for each axis and difference,
and an embedding says which axes a token has. So a token's view is the same at any length. This is
the coordinates of position coupling under a bias like that of Duan et al. (arXiv 2310.11984).
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stifel_factory.models.gpt.positions import Positions, Window, stacked
from stifel_factory.tasks.text.lines import ABSENT, Coordinates

_GAIN = 10  # a bias must reach several nats, which Adam's steps would take too long to add up to


class Windowed(Positions):
    wires_in = "With windowed positions, columns and a local window over them are wired in."

    def __init__(self, axes: int, width: int, layers: int, heads: int, window: int) -> None:
        super().__init__()
        self.axes, self.reach, self.layers = axes, window, layers
        self.kinds = nn.Embedding(2**axes, width)
        # For each axis: the differences, then "the key lacks it" and "only the key has it".
        # It is kept flat because weight decay goes to every matrix.
        self.relations = 2 * window + 3
        self.biases = nn.Parameter(torch.zeros(axes * self.relations * layers * heads))

    def place(self, coordinates: Sequence[Coordinates], length: int) -> Tensor:
        """Each token's coordinates, and then its neighbours' indices."""
        shapes = {id(row): row for row in coordinates}  # rows of one shape share an array
        tables = {key: _table(row.tobytes(), self.axes, self.reach) for key, row in shapes.items()}
        places = stacked([tables[id(row)] for row in coordinates], length)
        places[:, :, self.axes] = np.arange(length)  # even padding sees itself
        return torch.from_numpy(places)

    def embed(self, tokens: Tensor, places: Tensor, start: int) -> Tensor:
        has = places[:, start : tokens.shape[1], : self.axes] != ABSENT
        embedded: Tensor = self.kinds((has << torch.arange(self.axes, device=has.device)).sum(-1))
        return embedded

    def window(self, places: Tensor, start: int, stop: int) -> Window:
        coordinates, neighbours = places[:, :, : self.axes], places[:, start:stop, self.axes :]
        row, query, slot = (neighbours != ABSENT).nonzero(as_tuple=True)
        key = neighbours[row, query, slot].long()
        here, there = coordinates[row, start + query], coordinates[row, key]
        shared = (here != ABSENT) & (there != ABSENT)
        unshared = self.relations - 2 + (there != ABSENT)
        relation = torch.where(shared, there - here + self.reach, unshared)
        relation = relation + self.relations * torch.arange(self.axes, device=key.device)
        table = self.biases.view(self.axes * self.relations, -1) * _GAIN
        values = table.index_select(0, relation.T.flatten()).view(self.axes, len(key), -1).sum(0)

        keys, column = key.unique(return_inverse=True)
        shape = (len(places), stop - start, len(keys))
        cell = (row * shape[1] + query) * shape[2] + column
        hidden = table.new_full((table.shape[1], shape[0] * shape[1] * shape[2]), -torch.inf)
        biases = hidden.index_copy_(1, cell, values.T).view(self.layers, -1, *shape)
        return Window(keys, biases.transpose(1, 2))


@lru_cache(64)
def _table(packed: bytes, axes: int, window: int) -> Coordinates:
    """(tokens, axes + most neighbours): the coordinates, the token itself, and the others."""
    coordinates = np.frombuffer(packed, np.int32).reshape(-1, axes)
    queries, keys = _earlier_neighbours(coordinates, window)
    slots = np.arange(len(queries)) - np.searchsorted(queries, queries)
    others = np.full((len(coordinates), slots.max(initial=0) + 1), ABSENT)
    others[queries, slots] = keys
    return np.column_stack([coordinates, np.arange(len(coordinates)), others]).astype(np.int32)


def _earlier_neighbours(coordinates: Coordinates, window: int) -> NDArray[np.int64]:
    """The (2, pairs) indices of neighbours, sorted by the later token.

    They are found by a join on cells, since a long line has too many pairs to try.
    """
    has, axes = coordinates != ABSENT, coordinates.shape[1]
    kinds, kind_of = np.unique(has, axis=0, return_inverse=True)
    moves = np.array(list(product(range(-window, window + 1), repeat=axes)))
    extents = coordinates.max(0, initial=0) - coordinates.min(0, initial=0, where=has) + window + 1
    strides = np.cumprod([1, *extents[:-1].tolist()])
    found = [np.empty((2, 0), np.int64)]
    for seeing, seen in product(range(len(kinds)), repeat=2):
        if not (shared := kinds[seeing] & kinds[seen]).any():
            continue
        cells, steps = coordinates @ (strides * shared), np.unique(moves @ (strides * shared))
        queries, keys = np.flatnonzero(kind_of == seeing), np.flatnonzero(kind_of == seen)
        keys = keys[np.argsort(cells[keys])]
        wanted = (cells[queries, None] + steps).ravel()
        first = np.searchsorted(cells[keys], wanted)
        counts = np.searchsorted(cells[keys], wanted, "right") - first
        matches = np.repeat(first - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        pairs = np.stack([np.repeat(queries.repeat(len(steps)), counts), keys[matches]])
        found.append(pairs[:, pairs[1] < pairs[0]])
    pairs = np.concatenate(found, axis=1)
    return pairs[:, np.argsort(pairs[0], kind="stable")]

"""Position schemes, which tell the GPT where a token stands. `windowed` has a file of its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stifel_factory.core.errors import UsageError
from stifel_factory.tasks.text.lines import ABSENT, Coordinates

_ROPE_BASE = 10_000.0


class Window(NamedTuple):
    """The earlier tokens that a span of tokens attends to."""

    keys: Tensor
    """Their indices in the line."""
    biases: Tensor
    """Added to the attention scores: (layers, rows, heads, span, keys), -inf where hidden."""


class Positions(nn.Module):
    """`none`: order shows only through the causal mask (Kazemnejad et al., arXiv 2305.19466).

    The other schemes override its methods. A span is the tokens from `start` on that the GPT
    computes in one pass: a whole line in training, and one token in decoding.
    """

    wires_in = ""
    """What the scheme tells the network about the task, for a report."""

    def place(self, coordinates: Sequence[Coordinates], length: int) -> Tensor:
        """The `places`: what the scheme keeps of each row's coordinates, (rows, length, any)."""
        return torch.empty(0)

    def embed(self, tokens: Tensor, places: Tensor, start: int) -> Tensor | float:
        """What is added to the span's token embeddings. `tokens` is the text up to its end."""
        return 0.0

    def rotate(self, heads: Tensor, start: int) -> Tensor:
        """The span's queries or keys, (rows, heads, span, head width), as attention uses them."""
        return heads

    def window(self, places: Tensor, start: int, stop: int) -> Window | None:
        """The tokens that the span attends to, or None if each attends to all before it."""
        return None


class Learned(Positions, nn.Embedding):
    """`learned`: a vector for each index in the line, as in GPT-2 (Radford et al., 2019)."""

    def embed(self, tokens: Tensor, places: Tensor, start: int) -> Tensor:
        return self.weight[start : tokens.shape[1]]


class Rope(Positions):
    """`rope`: rotary positions (Su et al., arXiv 2104.09864).

    Each pair of features of a query or key turns by an angle in proportion to the token's index,
    so that an attention score depends only on the distance between the two tokens.
    """

    def rotate(self, heads: Tensor, start: int) -> Tensor:
        span, pairs = heads.shape[2], heads.shape[3] // 2
        speeds = _ROPE_BASE ** -(torch.arange(pairs, device=heads.device) / pairs)
        angles = torch.arange(start, start + span, device=heads.device)[:, None] * speeds
        cos, sin = angles.cos().to(heads.dtype), angles.sin().to(heads.dtype)
        x, y = heads.chunk(2, dim=-1)
        return torch.cat([x * cos - y * sin, x * sin + y * cos], dim=-1)


class Abacus(Positions):
    """`abacus`: a digit's position is its place in its number (McLeish et al., arXiv 2405.17399).

    Other symbols have position 0. In training, the places of a whole batch are raised by one random
    offset, so that short numbers train the rows of the table that long ones will need.
    """

    wires_in = "With abacus positions, a digit's place in its number is wired in."
    is_digit: Tensor

    def __init__(self, is_digit: list[bool], width: int, highest: int, offsets: int) -> None:
        super().__init__()
        self.table, self.offsets = nn.Embedding(highest + 1, width), offsets
        self.register_buffer("is_digit", torch.tensor(is_digit), persistent=False)

    def embed(self, tokens: Tensor, places: Tensor, start: int) -> Tensor:
        is_digit = self.is_digit[tokens]
        digits_so_far = is_digit.cumsum(1)
        before_number = (digits_so_far * ~is_digit).cummax(1).values
        positions = (digits_so_far - before_number)[:, start:]
        if self.training:
            positions = positions + is_digit[:, start:] * int(torch.randint(self.offsets, ()))
        # Only a number that the model wrote too long can run off the table.
        embedded: Tensor = self.table(positions.clamp(max=self.table.num_embeddings - 1))
        return embedded


class Coupled(Positions):
    """`coupled`: tokens with one coordinate share a learned position (Cho et al., 2405.20671).

    Each axis has a table, whose row 0 stands for a token without that axis (arXiv 2410.15787). In
    training each line starts at a random row of each table, and otherwise at row 1.
    """

    wires_in = "With coupled positions, which tokens share a column is wired in."

    def __init__(self, axes: int, width: int, highest: int, lowest: int = 0) -> None:
        super().__init__()
        self.lowest, self.highest = lowest, highest
        self.tables = nn.ModuleList(nn.Embedding(highest - lowest + 2, width) for _ in range(axes))

    def place(self, coordinates: Sequence[Coordinates], length: int) -> Tensor:
        given = torch.from_numpy(stacked(coordinates, length))
        shift = torch.zeros(len(given), 1, given.shape[2], dtype=torch.long)
        if self.training:
            spare = (self.highest - given.amax(1, keepdim=True).clamp(min=-1)).clamp(min=0)
            shift += (torch.rand(shift.shape) * (spare + 1)).long()
        rows = (given + shift).clamp(self.lowest, self.highest) - self.lowest + 1
        return torch.where(given == ABSENT, 0, rows)

    def embed(self, tokens: Tensor, places: Tensor, start: int) -> Tensor | float:
        rows = places[:, start : tokens.shape[1]].unbind(-1)
        return sum(table(row) for table, row in zip(self.tables, rows, strict=True))


def stacked(tables: Sequence[Coordinates], length: int) -> Coordinates:
    """(rows, length, widest): each table cut to the length, or filled up with ABSENT."""
    if not tables:
        raise UsageError(
            "These positions need each line's coordinates. Call the model on prompts, which runs "
            "the network and its hooks, or pass network.place(coordinates, length)."
        )
    widest = max(table.shape[1] for table in tables)
    result = np.full((len(tables), length, widest), ABSENT, np.int32)
    for row, table in zip(result, tables, strict=True):
        row[: len(table), : table.shape[1]] = table[:length]
    return result

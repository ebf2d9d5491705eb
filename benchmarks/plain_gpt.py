"""The coursework's kind of model, as a peer: eager, float32, and a module for each head."""

import torch
from torch import Tensor, nn


class Head(nn.Module):
    def __init__(self, width: int, size: int, window: int, dropout: float) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, size, bias=False) for _ in range(3))
        self.dropout = nn.Dropout(dropout)
        self.future = torch.ones(window, window, dtype=torch.bool).triu(1)

    def forward(self, x: Tensor) -> Tensor:
        length, keys = x.shape[1], self.key(x)
        scores = self.query(x) @ keys.mT / keys.shape[-1] ** 0.5
        weights = scores.masked_fill(self.future[:length, :length], -torch.inf).softmax(-1)
        return self.dropout(weights) @ self.value(x)


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, window: int, dropout: float) -> None:
        super().__init__()
        size = width // heads
        self.norm = nn.LayerNorm(width)
        self.heads = nn.ModuleList(Head(width, size, window, dropout) for _ in range(heads))
        self.merge = nn.Sequential(nn.Linear(heads * size, width), nn.Dropout(dropout))
        self.feed = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.ReLU(),
            nn.Linear(4 * width, width),
            nn.Dropout(dropout),
        )

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        x = x + self.merge(torch.cat([head(normed) for head in self.heads], dim=-1))
        return x + self.feed(x)


class PlainGpt(nn.Module):
    def __init__(
        self, symbols: int, width: int, heads: int, layers: int, window: int, dropout: float
    ) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(symbols, width), nn.Embedding(window, width)
        stack = [Layer(width, heads, window, dropout) for _ in range(layers)]
        self.rest = nn.Sequential(*stack, nn.LayerNorm(width), nn.Linear(width, symbols))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.rest(self.tokens(tokens) + self.positions.weight[: tokens.shape[1]])

"""The GPT's block, its attention, and its cache of keys and values."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from stifel_factory.models.gpt.settings import GptSettings

_SHORT = 256


def dropout(values: Tensor, share: float) -> Tensor:
    """torch's own draws a number for each value on a CPU, which can take a third of a step."""
    if not share or values.device.type != "cpu":
        return functional.dropout(values, share) if share else values
    bits = torch.empty((values.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = bits.view(torch.int16)[: values.numel()].view(values.shape)
    # Above the threshold the difference is at least 1, and at or below it at most 0.
    kept = (draws.float() - round(share * 2**16 - 2**15)).clamp_(0, 1).div_(1 - share)
    return values * kept.to(values.dtype)


class Block(nn.Module):
    def __init__(self, settings: GptSettings) -> None:
        super().__init__()
        width, self.heads, self.dropout = settings.width, settings.heads, settings.dropout
        inner = width // self.heads * self.heads  # the heads may be narrower than the model
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * inner, bias=settings.style == "gpt2")
        self.merge = nn.Linear(inner, width)
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width),
            nn.GELU() if settings.style == "gpt2" else nn.ReLU(inplace=True),
            nn.Linear(4 * width, width),
        )

    def project(self, hidden: Tensor) -> Tensor:
        """Queries, keys and values, each (rows, heads, span, head width)."""
        projected: Tensor = self.query_key_value(self.attention_norm(hidden))
        return projected.view(*hidden.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4)

    def forward(self, hidden: Tensor, attended: Tensor) -> Tensor:
        share = self.dropout * self.training
        hidden = hidden + dropout(self.merge(attended.transpose(1, 2).flatten(2)), share)
        # In three dimensions a Linear returns a view, and a ReLU in place on one costs two copies.
        fed = self.feed(self.feed_norm(hidden).flatten(0, 1))
        return hidden + dropout(fed, share).view_as(hidden)


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, share: float) -> Tensor:
    """Without a bias the queries are the last of the keys' tokens, and each sees those before."""
    span, past = query.shape[2], key.shape[2] - query.shape[2]
    learns_bias = bias is not None and bias.requires_grad
    learns_in_bfloat16 = query.requires_grad and query.dtype == torch.bfloat16 and span <= _SHORT
    # The CPU's fused kernel has no dropout nor a gradient for the bias, and its fallback is slow.
    # On short lines in bfloat16, it also takes three times as long to find the gradients.
    fused = query.device.type != "cpu" or not (share or learns_bias or learns_in_bfloat16)
    if fused and bias is None and (not past or span == 1):
        return functional.scaled_dot_product_attention(query, key, value, None, share, not past)
    if bias is None:
        bias = query.new_full((span, past + span), -torch.inf).triu(past + 1)
    if fused:
        return functional.scaled_dot_product_attention(query, key, value, bias, share)
    scores = (query * query.shape[-1] ** -0.5) @ key.mT + bias
    return dropout(scores.softmax(-1), share) @ value


class Cache:
    """One layer's keys and values, in room that is allocated once."""

    def __init__(self, max_length: int) -> None:
        self._max_length = max_length
        self._both: Tensor | None = None

    def extend(self, key: Tensor, value: Tensor, start: int) -> tuple[Tensor, Tensor]:
        """All keys and values so far."""
        rows, heads, span, width = key.shape
        if self._both is None:
            self._both = key.new_empty(2, rows, heads, self._max_length, width)
        keys, values = self._both[:, :, :, : start + span]
        keys[:, :, start:], values[:, :, start:] = key, value
        return keys, values

    def keep(self, rows: Tensor) -> None:
        if self._both is not None:
            self._both = self._both[:, rows]

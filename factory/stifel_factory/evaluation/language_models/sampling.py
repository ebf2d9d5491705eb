"""Logits processors that steer the greedy search of transformers, each row in its own way."""

import hashlib
import json
from collections.abc import Sequence

import torch
from torch import Tensor

from stifel_factory.evaluation.language_models.backend import Request


class FirstTokens:
    """Allows a row only some tokens as its first. None allows all."""

    def __init__(self, allowed: Sequence[list[int] | None], prompt_length: int) -> None:
        self._allowed, self._prompt_length = allowed, prompt_length

    def __call__(self, tokens: Tensor, logits: Tensor) -> Tensor:
        if tokens.shape[1] == self._prompt_length:
            for row, allowed in enumerate(self._allowed):
                if allowed is not None:
                    kept = logits[row, allowed]
                    logits[row] = -torch.inf
                    logits[row, allowed] = kept
        return logits


class GumbelNoise:
    """Adds Gumbel noise, so that the largest logit is a sample at the request's temperature.

    Each row's noise is seeded by its prompt and its sample's number. So a reply depends neither
    on the rest of its batch, nor on which replies the cache already had.
    """

    def __init__(self, requests: Sequence[Request]) -> None:
        self._rows = [
            (row, request.temperature, torch.Generator().manual_seed(_seed(request)))
            for row, request in enumerate(requests)
            if request.temperature
        ]

    def __call__(self, tokens: Tensor, logits: Tensor) -> Tensor:
        for row, temperature, generator in self._rows:
            uniform = torch.rand(logits.shape[1], generator=generator, dtype=torch.float64)
            logits[row] -= temperature * (-uniform.log()).log().to(logits.dtype).to(logits.device)
        return logits


def _seed(request: Request) -> int:
    digest = hashlib.sha256(json.dumps([request.prompt, request.sample]).encode()).digest()
    return int.from_bytes(digest[:8])

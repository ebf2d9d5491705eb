"""A small GPT: a position scheme, pre-norm blocks, a final norm and an untied output layer."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from stifel_factory.models.folder import Job
from stifel_factory.models.gpt.layers import Block, Cache, attend
from stifel_factory.models.gpt.positions.base import Positions
from stifel_factory.models.gpt.positions.choice import positions_for
from stifel_factory.models.gpt.settings import GptSettings
from stifel_factory.models.neural.text_network import TOKENS_AT_ONCE, TextNetwork
from stifel_factory.tasks.text.lines import Coordinates

_LONGEST_SPAN = 64
_LONG_PROMPTS_TOGETHER = 256
_CACHE_BYTES = 2**26


class Gpt(nn.Module):
    def __init__(
        self, settings: GptSettings, vocab_size: int, context: int, positions: Positions
    ) -> None:
        super().__init__()
        self.context = context
        self.tokens, self.positions = nn.Embedding(vocab_size, settings.width), positions
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(settings.width)
        self.output = nn.Linear(settings.width, vocab_size)
        self.dropout = settings.dropout
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=settings.initial_scale)
            if isinstance(module, nn.Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)

    def place(self, coordinates: Sequence[Coordinates], length: int) -> Tensor:
        return self.positions.place(coordinates, length).to(self.output.weight.device)

    def forward(
        self, tokens: Tensor, places: Tensor, start: int = 0, caches: Sequence[Cache] = ()
    ) -> Tensor:
        """(rows, length) to logits (rows, length - start, vocab_size). The caches hold the rest."""
        positions, share = self.positions, self.dropout * self.training
        hidden = self.tokens(tokens[:, start:]) + positions.embed(tokens, places, start)
        window = positions.window(places, start, tokens.shape[1])
        for layer, block in enumerate(self.blocks):
            assert isinstance(block, Block)
            query, key, value = block.project(hidden).unbind()
            query, key = positions.rotate(query, start), positions.rotate(key, start)
            if caches:
                key, value = caches[layer].extend(key, value, start)
            if window and start:
                key, value = key.index_select(2, window.keys), value.index_select(2, window.keys)
            bias = window.biases[layer] if window else None
            hidden = block(hidden, attend(query, key, value, bias, share))
        logits: Tensor = self.output(self.norm(hidden))
        return logits


class GptDecoder:
    """Keeps each layer's keys and values, so that a new token costs one token's work."""

    def __init__(self, gpt: Gpt, coordinates: Sequence[Coordinates], length: int) -> None:
        """For lines of up to `length` tokens."""
        self._gpt, self._places, self._done = gpt, gpt.place(coordinates, length), 0
        self._caches = [Cache(min(length, gpt.context)) for _ in gpt.blocks]

    def next_logits(self, text: Tensor) -> Tensor:
        if text.shape[1] > self._gpt.context:  # the context slides, so every position changes
            logits: Tensor = self._gpt(text[:, -self._gpt.context :], self._places)
            return logits[:, -1]
        span = min(_LONGEST_SPAN, math.ceil(TOKENS_AT_ONCE / len(text)))
        for start in range(self._done, text.shape[1], span):
            logits = self._gpt(text[:, : start + span], self._places, start, self._caches)
        self._done = text.shape[1]
        return logits[:, -1]

    def keep(self, rows: Tensor) -> None:
        self._places = self._places[rows] if len(self._places) else self._places
        for cache in self._caches:
            cache.keep(rows)


class GptModel(TextNetwork):
    settings: GptSettings

    def __init__(self, settings: GptSettings, job: Job, profile: NDArray[np.uint8]) -> None:
        super().__init__(settings, job, profile)
        positions = positions_for(settings, self.profile)
        context = settings.most_tokens(self.profile)
        self.gpt = Gpt(settings, self.tokenizer.vocab_size, context, positions)

    def logits(self, tokens: Tensor) -> Tensor:
        places = self.gpt.place(self._coordinates(tokens), tokens.shape[1])
        logits: Tensor = self.gpt(tokens, places)
        return logits

    def decoder(self, prompts: Tensor, length: int) -> GptDecoder:
        return GptDecoder(self.gpt, self._coordinates(prompts), prompts.shape[1] + length)

    def rows_together(self, prompt_tokens: int, answer_tokens: int) -> int:
        tokens = min(prompt_tokens + answer_tokens, self.gpt.context)
        cached_bytes = tokens * self.settings.layers * self.settings.width * 8
        wanted = max(super().rows_together(prompt_tokens, answer_tokens), _LONG_PROMPTS_TOGETHER)
        return max(1, min(wanted, _CACHE_BYTES // cached_bytes))

    def unscorable_reason(self, prompt: str, tokens: int, answer_tokens: int) -> str | None:
        settings, profile, layout = self.settings, self.profile, self.line_format.layout(prompt)
        if most_digits := settings.most_digits(profile):
            numbers = map(len, re.findall("[0-9]+", prompt))
            if (layout.longest_number if layout else max(numbers, default=0)) > most_digits:
                return f"a number may pass the {most_digits:,} digits that it has positions for"
        unextended = settings.positions == "learned" and not settings.max_positions
        if not layout and unextended and tokens > (limit := profile.longest_prompt):
            return f"the prompt is longer than the {limit} tokens that the model has positions for"
        if 1 + tokens + answer_tokens > (limit := max(self.gpt.context, profile.longest_line)):
            return f"its line is longer than the {limit:,} tokens that the model takes"
        return None

    def report(self) -> dict[str, Any]:
        """A preset's summary cannot know what `--set positions` has wired in."""
        results = super().report()
        notes = filter(None, [results.get("note"), self.gpt.positions.wires_in])
        return results | ({"note": note} if (note := " ".join(notes)) else {})

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [weight for weight in self.gpt.blocks.parameters() if weight.ndim == 2]

    def _coordinates(self, lines: Tensor) -> list[Coordinates]:
        if not self.settings.uses_coordinates:
            return []
        return [layout.coordinates() for layout in self.layouts(lines)]

"""A network on a corpus: its batches and its loss.

The GPT and a user's own network each supply `logits`, and what `answering` asks of them.
"""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from stifel_factory.core.progress import log
from stifel_factory.models.folder import Job
from stifel_factory.models.neural.answering import answer_rows, sample_lines
from stifel_factory.models.neural.generation import Decoder
from stifel_factory.models.neural.hardware import fast_precision
from stifel_factory.models.neural.network import Network
from stifel_factory.models.text.profile import PROFILE, CorpusProfile, training_rows
from stifel_factory.models.text.settings import LanguageSettings
from stifel_factory.models.text.tokenizer import END, UNKNOWN, Lines, TokenArray
from stifel_factory.models.training import Training
from stifel_factory.tasks.base.predictor import Answers, Loss
from stifel_factory.tasks.text.lines import Layout

TokenBatch = tuple[TokenArray, TokenArray]
"""Inputs and targets, each (rows, length)."""

TOKENS_AT_ONCE = 8192

_UNSCORED = -100
_VALIDATION_BATCHES = 4


class TextNetwork(Network):
    rows_at_once = 10_000
    needs_answer_length = True

    def __init__(self, settings: LanguageSettings, job: Job, profile: NDArray[np.uint8]) -> None:
        super().__init__(settings, job)
        self.settings, self.profile = settings, CorpusProfile.from_array(profile)
        self.line_format, self.tokenizer = self.profile.line_format, self.profile.tokenizer
        self.context = settings.context(self.profile)
        self.register_buffer(PROFILE, torch.tensor(profile))
        self._warned = False

    def logits(self, tokens: Tensor) -> Tensor:
        """(rows, length) to (rows, length, vocab_size)."""
        raise NotImplementedError

    def decoder(self, prompts: Tensor, length: int) -> Decoder:
        """For up to `length` tokens after these prompts."""
        raise NotImplementedError

    def unscorable_reason(self, prompt: str, tokens: int, answer_tokens: int) -> str | None:
        """Why it cannot take a prompt, as it reads it and of so many tokens, with its answer."""
        return None

    def rows_together(self, prompt_tokens: int, answer_tokens: int) -> int:
        """How many prompts are answered at once."""
        return max(1, TOKENS_AT_ONCE // prompt_tokens)

    def layouts(self, lines: Tensor) -> list[Layout]:
        """Of longhand lines. Nothing after a prompt is looked at."""
        texts = (self.tokenizer.decode(line) for line in lines[:, 1:].tolist())
        found = (self.line_format.layout(text[: text.find("=") + 1]) for text in texts)
        return [layout for layout in found if layout]

    @classmethod
    def for_training(cls, settings: LanguageSettings, training: Training) -> Self:
        if training.resumed:
            return cls(settings, training.job, training.resumed.arrays[f"network/{PROFILE}"])
        profile = settings.profile(training_rows(training.dataset), training.job.recipe)
        for note in profile.notes:
            log.warning("%s", note)
        if profile.line_format.scratchpad:
            log.info(
                "The model overrides the corpus's format: it rewrites %s as %s. So reverse, pad "
                "and trace in the corpus make no difference%s.",
                profile.stored_line,
                profile.example_line,
                "" if profile.longhand else "; --set scratchpad=false keeps them",
            )
        return cls(settings, training.job, profile.as_array())

    @classmethod
    def for_weights(cls, settings: LanguageSettings, job: Job, weights: dict[str, Tensor]) -> Self:
        return cls(settings, job, weights[PROFILE].numpy())

    def report(self) -> dict[str, Any]:
        return self.profile.results()

    # Training

    def rows_a_step(self, batch_size: int) -> int:
        window = self.settings.window
        return math.ceil(batch_size * window / self.profile.mean_line) if window else batch_size

    def forward(self, batch: pa.Table) -> Tensor:
        lines = self._encode(batch)
        if self.training:
            self._warn_of_odd_lines(lines, batch.num_rows)
        if self.settings.window:
            examples = [self._windows(lines, self.settings.window)]
        else:
            examples = list(self._rows(lines, self.settings.mask))
        with fast_precision(self.device, self.settings.precision):
            nats, count = self._nats(examples)
        return nats / max(count, 1)

    def validation_loss(self, rows: pa.Table) -> float:
        repeats = _VALIDATION_BATCHES if self.settings.window else 1
        return sum(float(self(rows)) for _ in range(repeats)) / repeats

    def _warn_of_odd_lines(self, lines: Lines, rows: int) -> None:
        """The profile is of some shards only."""
        values, lengths = lines.tokens
        too_long = not self.settings.window and lengths.max(initial=0) > self.context
        if not self._warned and (too_long or len(lengths) < rows or UNKNOWN in values):
            self._warned = True
            log.warning(
                "Some training lines have a new symbol, or more than the %s tokens of the longest "
                "line sampled at the start. They are left out or cut short.",
                self.profile.longest_line,
            )

    def _encode(self, batch: pa.Table) -> Lines:
        if self.profile.longhand:  # a line that is cut short, or of another kind, has no layout
            prompts = self.line_format.prompts(batch["prompt"].combine_chunks()).to_pylist()
            batch = batch.filter(pa.array(list(map(self._fits_training, prompts)), pa.bool_()))
        return self.tokenizer.encode_lines(*self.line_format.lines(batch))

    def _fits_training(self, prompt: str) -> bool:
        layout, longest = self.line_format.layout(prompt), self.profile.longest_line
        return layout is not None and 1 + len(prompt) + layout.longest_answer <= longest

    def _windows(self, lines: Lines, window: int) -> TokenBatch:
        """Windows at random places in the batch's lines, joined into a ring."""
        (text, lengths), given = lines
        starts = torch.randint(len(text), (self.settings.batch_size, 1)).numpy()
        places = (starts + np.arange(window)) % len(text)
        targets = text[(places + 1) % len(text)]
        scored = targets != UNKNOWN
        if self.settings.mask:
            line_starts = np.repeat(np.cumsum(lengths) - lengths, lengths)
            in_line = places - line_starts[places]
            scored &= in_line >= np.repeat(given, lengths)[places] - 1
            # Not an answer whose prompt is cut off by the window's start: nothing can predict it.
            scored &= in_line <= np.arange(window) + 1
        return np.maximum(text[places], END), np.where(scored, targets, _UNSCORED)

    def _rows(self, lines: Lines, answers_only: bool) -> Iterator[TokenBatch]:
        """A line a row. Lines go with others of about their length, to save on padding."""
        tokens, scored = lines._replace(given=lines.given * answers_only).padded()
        targets, lengths = np.where(scored, tokens[:, 1:], _UNSCORED), lines.tokens.lengths
        readable = (tokens != UNKNOWN).all(axis=1)
        size_class = np.ceil(np.log2(lengths) * 1.25)
        for size in np.unique(size_class[readable]):
            [rows] = np.nonzero(readable & (size_class == size))
            stop = lengths[rows].max()
            for part in np.array_split(rows, _parts(len(rows), stop)):
                kept = slice(max(0, stop - self.context), stop)
                yield tokens[part, kept], targets[part, kept]

    def _nats(self, examples: list[TokenBatch]) -> tuple[Tensor, int]:
        total = torch.zeros((), device=self.device, requires_grad=True)  # even of no readable line
        for inputs, targets in examples:
            logits = self.logits(self.tensor(inputs)).flatten(0, 1).float()
            total = total + functional.cross_entropy(
                logits, self.tensor(targets).flatten(), reduction="sum"
            )
        return total, sum(int((targets != _UNSCORED).sum()) for _, targets in examples)

    # Answering

    def answer(self, batch: pa.Table) -> Answers:
        return answer_rows(self, batch)

    def sample(self, count: int, seed: int) -> list[str]:
        return sample_lines(self, count, seed)

    def cross_entropy(self, batch: pa.Table) -> Loss:
        """Of the lines that fit the context of the training."""
        lines = self._encode(batch)
        if not self.settings.window:
            lines = lines.where(lines.tokens.lengths <= self.context)
        examples = list(self._rows(lines, answers_only=True))
        nats, count = self._nats(examples)
        return Loss(nats.item(), count, sum(len(inputs) for inputs, _ in examples))


def _parts(rows: int, length: int) -> int:
    return min(rows, math.ceil(rows * length / TOKENS_AT_ONCE))

"""A user's module behind the interface of our own networks, with its mistakes put into words."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stifel_factory.core.errors import DataError, UsageError, shorten
from stifel_factory.core.limbs import NO_DIGIT, longest, to_digits
from stifel_factory.models.custom.classes import find_class
from stifel_factory.models.custom.presets import (
    CustomLanguageSettings,
    CustomVerifierSettings,
    require_arguments,
)
from stifel_factory.models.folder import Job
from stifel_factory.models.neural.generation import Decoder
from stifel_factory.models.neural.network import Verifier
from stifel_factory.models.neural.text_network import TextNetwork
from stifel_factory.models.training import Training
from stifel_factory.tasks.base.predictor import Answers, Unscorable
from stifel_factory.tasks.triples.definitions import SIDES


class ForwardError(DataError):
    """The user's `forward` raised an error."""

    def as_unscorable_reason(self, things: str) -> str:
        cause = type(self.__cause__).__name__
        return f"the network raises {cause} on {things} longer than its training's"


class CustomLanguageModel(TextNetwork):
    may_leave_weights_unused = True

    def __init__(
        self, settings: CustomLanguageSettings, job: Job, profile: NDArray[np.uint8]
    ) -> None:
        super().__init__(settings, job, profile)
        self.module = _build(job.kind, self.tokenizer.vocab_size, settings.model)
        self._faults: dict[int, str | None] = {}

    @classmethod
    def for_training(cls, settings: Any, training: Training) -> Self:
        network = super().for_training(settings, training)
        network._require_causal()
        return network

    def logits(self, tokens: Tensor) -> Tensor:
        expected = (*tokens.shape, self.tokenizer.vocab_size)
        return _forward(self.module, [tokens], expected, "(rows, length, vocab_size)")

    def decoder(self, prompts: Tensor, length: int) -> Decoder:
        return _Recomputing(self._next_logits)

    def unscorable_reason(self, prompt: str, tokens: int, answer_tokens: int) -> str | None:
        return self._fault_at(1 + tokens + answer_tokens)

    def _next_logits(self, text: Tensor) -> Tensor:
        # A line that the network cannot take has run past its right answer, which it can.
        slides = self.settings.window or self._fault_at(text.shape[1])
        return self.logits(text[:, -self.context :].contiguous() if slides else text)[:, -1]

    def _fault_at(self, length: int) -> str | None:
        """Only trying tells whether it takes lines of this many tokens."""
        if self.settings.window or length <= self.context:
            return None
        if length not in self._faults:
            try:
                self.logits(self.tensor(np.zeros((1, length))))
                self._faults[length] = None
            except ForwardError as error:
                self._faults[length] = error.as_unscorable_reason("lines")
        return self._faults[length]

    @torch.no_grad()
    def _require_causal(self) -> None:
        """One that sees later tokens gets a low loss by copying them, and then cannot write."""
        length = max(2, min(self.context, self.profile.longest_prompt + 1))
        tokens = torch.arange(3 * length).view(3, length) % self.tokenizer.vocab_size
        changed = torch.cat([tokens[:, :-1], (tokens[:, -1:] + 1) % self.tokenizer.vocab_size], 1)
        with _shaken(self):
            before, after = (self.eval().logits(text)[:, :-1] for text in (tokens, changed))
        self.train()
        if not torch.allclose(before, after, atol=1e-5, equal_nan=True):
            raise UsageError(
                f"{type(self.module).__name__} is not causal: its logits change with a later "
                "token, so it would learn to copy its targets. Mask the attention."
            )


class CustomVerifier(Verifier):
    may_leave_weights_unused = True

    def __init__(self, settings: CustomVerifierSettings, job: Job) -> None:
        super().__init__(settings, job)
        self.module = _build(job.kind, NO_DIGIT + 1, settings.model)
        self.register_buffer("trained_digits", torch.zeros((), dtype=torch.long))

    @classmethod
    def for_training(cls, settings: CustomVerifierSettings, training: Training) -> Self:
        network, rows = cls(settings, training.job), training.first_rows
        network.get_buffer("trained_digits").fill_(longest(*(rows[side] for side in SIDES)))
        with torch.no_grad():  # a wrong shape is refused before anything is written
            network.eval().logits(rows.slice(0, 3))
        return network.train()

    def logits(self, batch: pa.Table) -> Tensor:
        """Units first. All three are padded with NO_DIGIT to one length, the training's or more."""
        least = int(self.get_buffer("trained_digits"))
        length = max(least, longest(*(batch[side] for side in SIDES)))
        digits = [self.tensor(to_digits(batch[side], length, NO_DIGIT)) for side in SIDES]
        return _forward(self.module, digits, (batch.num_rows,), "(rows,), a logit a row")

    def answer(self, batch: pa.Table) -> Answers:
        """Rows go with others of their length, so that no answer depends on the other rows."""
        least = int(self.get_buffer("trained_digits"))
        lengths = np.maximum(least, np.max([pc.binary_length(batch[s]) for s in SIDES], axis=0))
        answers = np.empty(batch.num_rows, object)
        for length in np.unique(lengths):
            try:
                answers[lengths == length] = super().answer(batch.filter(lengths == length))
            except ForwardError as error:
                if length == least:
                    raise
                answers[lengths == length] = Unscorable(error.as_unscorable_reason("numbers"))
        return np.array(answers.tolist())


class _Recomputing:
    def __init__(self, next_logits: Callable[[Tensor], Tensor]) -> None:
        self._next_logits = next_logits

    def next_logits(self, text: Tensor) -> Tensor:
        return self._next_logits(text)

    def keep(self, rows: Tensor) -> None:
        """It remembers nothing."""


@contextmanager
def _shaken(module: nn.Module) -> Iterator[None]:
    """A layer that starts at zero would hide what flows through it."""
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    originals, rng = [weight.clone() for weight in weights], torch.Generator().manual_seed(0)
    for weight in weights:
        weight.add_(0.05 * torch.randn(weight.shape, generator=rng))
    yield
    for weight, original in zip(weights, originals, strict=True):
        weight.copy_(original)


def _build(kind: str, vocab_size: int, arguments: Mapping[str, Any]) -> nn.Module:
    require_arguments(kind, arguments)
    try:
        module: nn.Module = find_class(kind)(vocab_size=vocab_size, **arguments)
    except Exception as error:
        raise UsageError(f"Cannot build {kind}: {_described(error)}") from error
    if not any(weight.requires_grad for weight in module.parameters()):
        raise UsageError(f"{kind} has no parameter to train.")
    return module


def _forward(
    module: nn.Module, inputs: list[Tensor], expected: tuple[int, ...], meaning: str
) -> Tensor:
    called = f"{type(module).__name__}.forward"
    try:
        output = module(*inputs)
    except Exception as error:
        given = f"{len(inputs)} × {tuple(inputs[0].shape)} tokens"
        raise ForwardError(f"{called} failed on {given}: {_described(error)}") from error
    if not (isinstance(output, Tensor) and output.shape in (expected, (*expected, 1))):
        found = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise UsageError(f"{called} gave {found}. The shape expected is {meaning}: {expected}.")
    if module.training and torch.is_grad_enabled() and not output.requires_grad:
        raise UsageError(f"{called} gave logits without a gradient, so it could learn nothing.")
    return output.reshape(expected).float()


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {shorten(error, 300)}"

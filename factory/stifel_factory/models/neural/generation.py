"""Writing text a token at a time, for any network that gives the next token's logits."""

from typing import Protocol

import torch
from torch import Tensor

from stifel_factory.core.errors import DataError
from stifel_factory.models.text.tokenizer import END


class Decoder(Protocol):
    """Gives a network's next logits for some lines, and may cache what it has computed."""

    def next_logits(self, text: Tensor) -> Tensor:
        """The (rows, vocab_size) logits after `text`, which is a token longer at each call."""

    def keep(self, rows: Tensor) -> None:
        """Go on with these rows alone, since the others have ended."""


def require_numbers(logits: Tensor) -> Tensor:
    """Refuse NaN, which argmax would turn into an answer. Single logits may be -inf."""
    if not logits.amax(-1).isfinite().all():
        raise DataError(
            "The network gives NaN or an infinity in place of its logits, so it has no answers "
            "to score. Check its forward pass, or train it again with a lower learning_rate."
        )
    return logits


@torch.no_grad()
def generate(
    decoder: Decoder,
    prompts: Tensor,
    length: int,
    banned: Tensor | None = None,
    rng: torch.Generator | None = None,
) -> Tensor:
    """Up to `length` tokens after equally long prompts: greedy, or drawn with `rng`."""
    given = prompts.shape[1]
    written = torch.full((len(prompts), length), END, device=prompts.device)
    rows, text = torch.arange(len(prompts), device=prompts.device), torch.cat([prompts, written], 1)
    for place in range(length):
        logits = require_numbers(decoder.next_logits(text[:, : given + place]))
        if banned is not None:
            logits = logits.masked_fill(banned, -torch.inf)
        if rng is None:
            chosen = logits.argmax(-1)
        else:
            chosen = logits.softmax(-1).cpu().multinomial(1, generator=rng)[:, 0].to(text.device)
        written[rows, place] = text[:, given + place] = chosen
        if not (going := chosen != END).all():
            if not going.any():
                break
            rows, text = rows[going], text[going]
            decoder.keep(going)
    return written

"""`collate`, which turns rows of a corpus into padded tensors for your own training loop."""

from collections.abc import Mapping, Sequence
from itertools import chain, takewhile
from operator import eq
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.core.extras import require_extra
from stifel_factory.models.text.tokenizer import UNKNOWN, Lines, Tokenizer, Tokens

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedTokenizerBase

Rows: TypeAlias = pa.Table | Mapping[str, Any] | Sequence[Mapping[str, Any]]

_IGNORED_LABEL = -100  # torch's cross-entropy skips it


def collate(
    rows: Rows, tokenizer: "Tokenizer | PreTrainedTokenizerBase", huggingface: bool = False
) -> "dict[str, Tensor]":
    """Tensors of the shape (rows, length), for a loss on each answer and on the end of its line.

    They are `inputs`, `targets` (the next tokens) and `loss_mask`. With `huggingface`, or with a
    Hugging Face tokenizer, they are `input_ids`, `attention_mask` and `labels`. `rows` is any batch
    that a dataset gives: an Arrow table, a dict of lists, or a list of dicts.
    """
    torch = require_extra("torch", "torch")
    prompts, answers = (_column(rows, name) for name in ("prompt", "answer"))
    if isinstance(tokenizer, Tokenizer):
        lines, end = tokenizer.encode_lines(prompts, answers), tokenizer.end
        if len(unknown := np.flatnonzero(lines.tokens.have(UNKNOWN))):
            row = unknown[0]
            tokenizer.encode(prompts[row].as_py(), answers[row].as_py())  # raises, naming the line
    else:
        huggingface, end = True, _end_token(tokenizer)
        lines = _encode_with_subwords(tokenizer, prompts.to_pylist(), answers.to_pylist())
    tokens, loss_mask = lines.padded()
    if not huggingface:
        arrays = {"inputs": tokens[:, :-1], "targets": tokens[:, 1:], "loss_mask": loss_mask}
    else:  # such a model shifts the labels itself
        places, lengths = np.arange(tokens.shape[1]), lines.tokens.lengths[:, None]
        tokens = np.where(places < lengths, tokens, end)
        arrays = {
            "input_ids": tokens,
            "attention_mask": (places <= lengths).astype(np.int64),
            "labels": np.where(np.pad(loss_mask, [(0, 0), (1, 0)]), tokens, _IGNORED_LABEL),
        }
    return {name: torch.tensor(array) for name, array in arrays.items()}


def _column(rows: Rows, name: str) -> pa.Array:
    try:
        return pa.array([row[name] for row in rows] if isinstance(rows, Sequence) else rows[name])
    except KeyError:
        raise UsageError(
            f"collate needs the columns prompt and answer, and these rows have no {name}. "
            "The Hugging Face Trainer removes them unless remove_unused_columns=False."
        ) from None


def _end_token(tokenizer: "PreTrainedTokenizerBase") -> int:
    if tokenizer.eos_token_id is None:
        raise UsageError("This tokenizer has no eos_token, so an answer could not end. Set one.")
    return int(tokenizer.eos_token_id)


def _encode_with_subwords(
    tokenizer: "PreTrainedTokenizerBase", prompts: list[str], answers: list[str]
) -> Lines:
    """Each line is encoded whole. A token that spans prompt and answer belongs to the answer."""
    texts = [prompt + answer for prompt, answer in zip(prompts, answers, strict=True)]
    lines, asked = tokenizer(texts)["input_ids"], tokenizer(prompts)["input_ids"]
    lines = [line[:-1] if line[-1:] == [tokenizer.eos_token_id] else line for line in lines]
    pairs = zip(lines, asked, strict=True)
    given = [sum(takewhile(bool, map(eq, line, prompt))) for line, prompt in pairs]
    tokens = Tokens(np.fromiter(chain(*lines), np.int64), np.array(list(map(len, lines))))
    return Lines(tokens, np.array(given))

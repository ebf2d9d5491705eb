"""How a network answers the prompts of a corpus. It must end each answer itself."""

import math
from typing import Protocol

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from stifel_factory.models.neural.generation import Decoder, generate
from stifel_factory.models.text.profile import CorpusProfile
from stifel_factory.models.text.settings import LanguageSettings
from stifel_factory.models.text.tokenizer import END, UNKNOWN, UNKNOWN_SYMBOL, TokenArray
from stifel_factory.tasks.base.predictor import Answers, Unscorable, answer_where_possible
from stifel_factory.tasks.base.replies import CutOff

_UNFINISHED = "…"
_SPARE_FACTOR = 4  # times the likely length, where the right answer is not known
_ROWS_REWRITTEN_AT_ONCE = 256


class Writer(Protocol):
    """What answering needs of a network."""

    profile: CorpusProfile

    @property
    def settings(self) -> LanguageSettings: ...

    @property
    def device(self) -> torch.device: ...

    def decoder(self, prompts: Tensor, length: int) -> Decoder: ...

    def unscorable_reason(self, prompt: str, tokens: int, answer_tokens: int) -> str | None: ...

    def rows_together(self, prompt_tokens: int, answer_tokens: int) -> int: ...


def answer_rows(network: Writer, batch: pa.Table, rng: torch.Generator | None = None) -> Answers:
    """If the rows have their answers, each gets room for its own."""
    profile, asked = network.profile, batch["prompt"].combine_chunks().dictionary_encode()
    texts = profile.line_format.prompts(asked.dictionary)  # each prompt once
    prompts, which = profile.tokenizer.encode_prompts(texts), asked.indices.to_numpy()
    metadata = list(zip(texts.to_pylist(), (prompts.lengths - 1).tolist(), strict=True))
    likely = np.array([_likely_tokens(profile, text, size) for text, size in metadata], np.int64)
    reasons = [
        profile.line_format.unscorable_reason(text)
        or (UNKNOWN_SYMBOL if odd else network.unscorable_reason(text, size, 0))
        for (text, size), odd in zip(metadata, prompts.have(UNKNOWN), strict=True)
    ]
    needed, max_lengths = likely, likely * (1 if profile.longhand else _SPARE_FACTOR)
    if "answer" in batch.column_names and not profile.longhand:
        possible, needed = np.array([not reason for reason in reasons])[which], 0 * likely
        np.maximum.at(needed, which[possible], _answer_tokens(profile, batch.filter(possible)))
        max_lengths = np.maximum(likely, needed)
    reasons = [
        reason or network.unscorable_reason(text, size, tokens)
        for reason, (text, size), tokens in zip(reasons, metadata, needed.tolist(), strict=True)
    ]

    def answer(rows: NDArray[np.intp]) -> Answers:
        answers = np.empty(len(metadata), object)
        for size in np.unique(prompts.lengths[rows]):
            alike = rows[prompts.lengths[rows] == size]
            tokens = torch.tensor(prompts.take(alike).matrix(), device=network.device)
            together = network.rows_together(size, int(max_lengths[alike].max()) + 1)
            for part in (slice(i, i + together) for i in range(0, len(alike), together)):
                answers[alike[part]] = _complete(
                    network, tokens[part], max_lengths[alike[part]], rng
                )
        return answers[rows]

    return np.asarray(answer_where_possible(reasons, answer)[which])


def sample_lines(network: Writer, count: int, seed: int) -> list[str]:
    profile, rng = network.profile, torch.Generator().manual_seed(seed)
    if not network.settings.mask:
        longest = profile.longest_prompt + profile.longest_answer
        start = torch.full((count, 1), END, device=network.device)
        written = generate(network.decoder(start, longest), start, longest, rng=rng)
        return [profile.tokenizer.decode(line).rstrip() for line in written.tolist()]
    # Under the mask it never learned to write a prompt, so those come from its training.
    known = profile.example_prompts
    asked = [known[i] for i in torch.randint(len(known), (count,), generator=rng).tolist()]
    pairs = zip(asked, answer_rows(network, pa.table({"prompt": asked}), rng), strict=True)
    return [profile.task.join(p, a) for p, a in pairs if not isinstance(a, Unscorable)]


def _likely_tokens(profile: CorpusProfile, prompt: str, tokens: int) -> int:
    """Of an answer, by its prompt alone."""
    if layout := profile.line_format.layout(prompt):
        return layout.longest_answer
    return math.ceil(profile.longest_answer * max(1, tokens / max(profile.longest_prompt, 1)))


def _answer_tokens(profile: CorpusProfile, rows: pa.Table) -> TokenArray:
    """A few at a time, because the steps of long numbers are very long."""
    size, lengths = _ROWS_REWRITTEN_AT_ONCE, [np.zeros(0, np.int64)]
    for start in range(0, rows.num_rows, size):
        answers = profile.line_format.answers(rows.slice(start, size))
        lengths.append(profile.tokenizer.encode_column(answers).lengths)
    return np.concatenate(lengths)


def _complete(
    network: Writer, prompts: Tensor, max_lengths: TokenArray, rng: torch.Generator | None
) -> list[str]:
    """The answers to equally long prompts, each of at most so many tokens."""
    profile, banned, length = network.profile, None, int(max_lengths.max()) + 1
    if network.settings.constrained:  # the addition study's way: so many digits, and no end
        digits = [symbol.isdigit() for symbol in profile.tokenizer.symbols]
        banned, length = ~torch.tensor(digits, device=prompts.device), profile.longest_answer
    written = generate(network.decoder(prompts, length), prompts, length, banned, rng)
    readings: dict[tuple[int, ...], str] = {}
    lines = [
        tuple(row[: max_length + 1])
        for row, max_length in zip(written.tolist(), max_lengths, strict=True)
    ]
    for line in set(lines):
        text = profile.tokenizer.decode(line)
        if END in line or network.settings.constrained:
            readings[line] = profile.line_format.read(text)
        else:  # to cut it off where the right answer ends would help it
            readings[line] = CutOff(text + _UNFINISHED)
    return [readings[line] for line in lines]

"""The nearest-neighbour baseline: training lines that differ in one digit vote on each digit."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.numpy
from numpy.typing import NDArray

from stifel_factory.core.digits import string_buffers
from stifel_factory.core.errors import UsageError
from stifel_factory.core.limbs import longest
from stifel_factory.core.randomness import random_bits
from stifel_factory.models.folder import Arrays, Job
from stifel_factory.models.preset import Settings
from stifel_factory.models.training import Trained, Training
from stifel_factory.tasks.arithmetic.language import LANGUAGE
from stifel_factory.tasks.arithmetic.lines import pad_operands
from stifel_factory.tasks.base.predictor import Answers, Predictor

MAX_LINES = 2_000_000

_SYMBOLS = 11  # the digits, and a minus sign
_ZERO = ord("0")


class Neighbours(Predictor):
    """A prompt's key is linear in its bytes, so a neighbour's key is one sum away."""

    def __init__(self, arrays: Arrays) -> None:
        self._keys, self._answers = arrays["keys"], arrays["answers"]
        self._digits = int(arrays["digits"][0])

    @staticmethod
    def fit(settings: Settings, training: Training) -> Trained:
        prompts: list[str] = []
        values: list[int] = []
        for table in map(training.standardise, training.dataset.tables("train")):
            prompts += table["prompt"].to_pylist()
            try:
                values += map(LANGUAGE.final_value, table["answer"].to_pylist())
            except ValueError as error:
                raise UsageError(f"neighbours votes on whole numbers, and {error}.") from None
            if len(prompts) > MAX_LINES:
                raise UsageError(f"neighbours keeps its lines, and takes at most {MAX_LINES:,}.")
        training.begin()
        asked = pa.array(prompts)
        digits = longest(pc.split_pattern_regex(asked, r"\D+").flatten())
        keys, first = np.unique(_keys(_bytes(pad_operands(asked, digits))), return_index=True)
        values = [values[i] for i in first.tolist()]
        width = len(str(max(map(abs, values)))) + 1
        answers = _bytes(pa.array([f"{value:0{width}}" for value in values]))
        answers = np.where(answers < _ZERO, _SYMBOLS - 1, answers - _ZERO).astype(np.uint8)
        arrays: dict[str, Answers] = {
            "keys": keys,
            "answers": answers,
            "digits": np.array([digits]),
        }
        counts = {"rows_seen": len(prompts), "parameters": 0, "lines_kept": len(keys)}
        results = counts | training.accuracies(Neighbours(arrays))
        training.log(**results)
        return Trained("weights.safetensors", safetensors.numpy.save(arrays), results)

    @classmethod
    def load(cls, settings: Settings, job: Job, weights: bytes, device: str | None) -> "Neighbours":
        return cls(safetensors.numpy.load(weights))

    def answer(self, batch: pa.Table) -> Answers:
        text = _bytes(pad_operands(batch["prompt"].combine_chunks(), self._digits))
        keys, places = _keys(text), np.arange(self._answers.shape[1])
        votes = np.zeros((len(text), len(places), _SYMBOLS), np.int32)
        for column, weight in zip(text.T.astype(np.uint64), _weights(text), strict=True):
            is_digit = (column >= _ZERO) & (column < _ZERO + 10)
            for digit in range(_ZERO, _ZERO + 10) if is_digit.any() else ():
                wanted = keys + (np.uint64(digit) - column) * weight
                at = np.searchsorted(self._keys, wanted) % len(self._keys)
                [rows] = np.nonzero((self._keys[at] == wanted) & is_digit & (column != digit))
                votes[rows[:, None], places, self._answers[at[rows]]] += 1
        # A tie goes to the smaller digit. Without a neighbour there is no answer.
        winners = np.frombuffer(b"0123456789-", np.uint8)[votes.argmax(axis=2)]
        found = zip(winners, votes.sum(axis=(1, 2)).tolist(), strict=True)
        return np.array([str(int(row.tobytes())) if any_ else "" for row, any_ in found], object)


def _bytes(texts: pa.Array) -> NDArray[np.uint8]:
    """(rows, longest). Zero bytes fill it up, and add nothing to a key."""
    return string_buffers(pc.ascii_rpad(texts, longest(texts), "\0"))[1].reshape(len(texts), -1)


def _weights(text: NDArray[np.uint8]) -> NDArray[np.uint64]:
    return random_bits(0, "neighbours", 0, text.shape[1])


def _keys(text: NDArray[np.uint8]) -> NDArray[np.uint64]:
    return np.asarray(text.astype(np.uint64) @ _weights(text))

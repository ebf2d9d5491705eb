"""The base class of networks, which trains, loads and predicts for its subclasses."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
from torch import Tensor, nn

from stifel_factory.core.randomness import key
from stifel_factory.models.folder import Job
from stifel_factory.models.neural.hardware import (
    explain_memory,
    pick_device,
    process_group,
    threads_for,
)
from stifel_factory.models.neural.loop import Loop, Trainable
from stifel_factory.models.neural.settings import LoopSettings
from stifel_factory.models.training import Trained, Training
from stifel_factory.tasks.base.capabilities import Labelled, require
from stifel_factory.tasks.base.domain import Domain, Proof, Provable
from stifel_factory.tasks.base.predictor import Answers, MultiLabel, Predictor

_TOKENS_A_PASS = 1024  # in prediction, roughly


class Network(Trainable, Predictor):
    rows_at_once = 256
    """How many rows it answers in one pass."""
    tokens_a_row: float = 16
    """About how many, for the choice of threads."""

    def __init__(self, settings: Any, job: Job) -> None:
        super().__init__()

    @classmethod
    def for_training(cls, settings: Any, training: Training) -> Self:
        """An untrained network. It may look at the data, and refuse what it cannot learn from."""
        return cls(settings, training.job)

    @classmethod
    def for_weights(cls, settings: Any, job: Job, weights: dict[str, Tensor]) -> Self:
        """A network of the right shape for these weights."""
        return cls(settings, job)

    @classmethod
    def for_next_stage(cls, settings: Any, training: Training, weights: dict[str, Tensor]) -> Self:
        """A network with the weights of an earlier stage, ready for this one's data."""
        network = cls.for_weights(settings, training.job, weights)
        network.restore(weights)
        return network

    @property
    def core(self) -> nn.Module:
        """The module that users are given as a model's `network`."""
        return self

    def predictor(self) -> Predictor:
        return NetworkPredictor(self, self)

    def tensor(self, values: Any, dtype: torch.dtype = torch.long) -> Tensor:
        array = values.to_numpy() if isinstance(values, pa.ChunkedArray) else values
        return torch.tensor(array, dtype=dtype, device=self.device)

    @classmethod
    def fit(cls, settings: LoopSettings, training: Training) -> Trained:
        device, ranks = pick_device(training.device), training.job.ranks
        # The caller's random state is left as it was.
        with torch.random.fork_rng(devices=[]), process_group(device, ranks), explain_memory():
            torch.manual_seed(key(training.job.seed, "weights") % 2**63)
            if training.parent_weights and not training.resumed:
                weights = safetensors.torch.load(training.parent_weights)
                network = cls.for_next_stage(settings, training, weights)
            else:
                network = cls.for_training(settings, training)
            tokens = network.rows_a_step(settings.batch_size) * network.tokens_a_row
            with threads_for(network.parameter_count * tokens):
                return Loop(network.to(device), settings, training).run()

    @classmethod
    def load(cls, settings: Any, job: Job, weights: bytes, device: str | None) -> Predictor:
        tensors = safetensors.torch.load(weights)
        with torch.random.fork_rng(devices=[]):
            network = cls.for_weights(settings, job, tensors)
        network.restore(tensors)
        return network.to(pick_device(device)).eval().predictor()


class NetworkPredictor(Predictor):
    """A network without gradients, on batches of any size."""

    def __init__(self, network: Network, answerer: Predictor) -> None:
        self.network, self._answerer = network, answerer

    def answer(self, batch: pa.Table) -> Answers:
        size = self.network.rows_at_once
        parts = (batch.slice(start, size) for start in range(0, batch.num_rows, size))
        with self.inference():
            return np.concatenate(list(map(self._answerer.answer, parts)))

    @contextmanager
    def inference(self) -> Iterator[None]:
        with torch.no_grad(), threads_for(self.network.parameter_count * _TOKENS_A_PASS):
            yield

    def for_label(self, label: str) -> Predictor:
        if isinstance(self.network, MultiLabel):
            return NetworkPredictor(self.network, self.network.for_label(label))
        return self

    @torch.no_grad()
    def prove(self, domain: Domain[Any]) -> Proof | None:
        return self.network.prove(domain) if isinstance(self.network, Provable) else None


class Verifier(Network):
    """A network that learns one Boolean label."""

    def __init__(self, settings: Any, job: Job) -> None:
        super().__init__(settings, job)
        self._task, self._label = require(job.recipe.task, Labelled), settings.label

    def logits(self, batch: pa.Table) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: pa.Table) -> Tensor:
        truth = self.tensor(self._task.targets(batch, self._label), torch.float32)
        return nn.functional.binary_cross_entropy_with_logits(self.logits(batch), truth)

    def answer(self, batch: pa.Table) -> Answers:
        return self.logits(batch).sigmoid().cpu().numpy()

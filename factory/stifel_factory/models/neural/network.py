"""What a network provides, and from that its training, loading and prediction."""

from typing import Any, Self, cast

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
from torch import Tensor, nn

from stifel_factory.core.randomness import key
from stifel_factory.models.folder import Job
from stifel_factory.models.neural.hardware import explain_memory, pick_device, process_group
from stifel_factory.models.neural.loop import Loop, Trainable
from stifel_factory.models.neural.settings import LoopSettings
from stifel_factory.models.training import Trained, Training
from stifel_factory.tasks.base.capabilities import Labelled, require
from stifel_factory.tasks.base.predictor import Answers, MultiLabel, Predictor


class Network(Trainable, Predictor):
    rows_at_once = 256
    """In prediction."""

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

    def report(self) -> dict[str, Any]:
        """Results of its own, after training."""
        return {}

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
            network = cls.for_training(settings, training).to(device)
            loop = Loop(network, settings, training)
            results, network = loop.run(), cast(Self, loop.network)
        # Copies, because safetensors refuses weights that are tied to each other.
        tensors = {name: weight.clone() for name, weight in network.cpu().stored().items()}
        parameters = sum(weight.numel() for weight in network.parameters())
        results |= {"parameters": parameters, "device": device.type, **network.eval().report()}
        return Trained("weights.safetensors", safetensors.torch.save(tensors), results)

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

    @torch.no_grad()
    def answer(self, batch: pa.Table) -> Answers:
        size = self.network.rows_at_once
        parts = (batch.slice(start, size) for start in range(0, batch.num_rows, size))
        return np.concatenate(list(map(self._answerer.answer, parts)))

    def for_label(self, label: str) -> Predictor:
        if isinstance(self.network, MultiLabel):
            return NetworkPredictor(self.network, self.network.for_label(label))
        return self


class Verifier(Network):
    """Learns one label, from the label alone."""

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

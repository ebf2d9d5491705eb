"""A network that learns one step of long multiplication, from the steps of the training triples."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from stifel_factory.core.errors import UsageError
from stifel_factory.models.cell import long_multiplication as wiring
from stifel_factory.models.cell.long_multiplication import INPUTS, REACHABLE, DigitRows, address
from stifel_factory.models.cell.presets import CellSettings
from stifel_factory.models.cell.proof import prove_steps
from stifel_factory.models.folder import Job
from stifel_factory.models.neural.generation import require_numbers
from stifel_factory.models.neural.network import Network
from stifel_factory.tasks.base.domain import Domain, Proof
from stifel_factory.tasks.base.predictor import Answers, Predictor


def _right_step(
    x: DigitRows, y: DigitRows, accumulator: DigitRows, carry: DigitRows
) -> tuple[DigitRows, DigitRows]:
    """The teacher. It gives the targets and the final count, and has no part in a prediction."""
    carry, digit = np.divmod(x * y + accumulator + carry, 10)
    return digit, carry


class Cell(Network):
    rows_at_once = 512
    seen: Tensor

    def __init__(self, settings: CellSettings, job: Job) -> None:
        super().__init__(settings, job)
        width = settings.width
        self.digits = nn.Embedding(len(INPUTS) * 10, width)  # by role and digit
        hidden = [
            part for _ in range(settings.layers) for part in (nn.Linear(width, width), nn.GELU())
        ]
        self.body = nn.Sequential(nn.GELU(), *hidden, nn.Linear(width, 2 * 10))
        # Which inputs the stream has shown so far. Each counts the same in the loss: by their
        # frequency, rare ones such as 9 × 9 + 9 + 9 would hardly be learned.
        self.register_buffer("seen", torch.zeros(INPUTS.shape[1], dtype=torch.bool))

    def forward(self, batch: pa.Table) -> Tensor:
        shown = self.seen.cpu().numpy().copy()

        def teach(*inputs: DigitRows) -> tuple[DigitRows, DigitRows]:
            shown[address(*inputs)] = True
            return _right_step(*inputs)

        wiring.decide(batch, teach)
        self.seen.copy_(torch.from_numpy(shown))
        inputs = INPUTS[:, shown]
        targets = self.tensor(np.column_stack(_right_step(*inputs)))
        return nn.functional.cross_entropy(self._logits(inputs).flatten(0, 1), targets.flatten())

    def validation_loss(self, rows: pa.Table) -> None:
        """There is none: `forward` would teach it the steps of those rows."""

    def answer(self, batch: pa.Table) -> Answers:
        return self.for_label(wiring.Verdicts._fields[0]).answer(batch)

    def for_label(self, label: str) -> Predictor:
        if label not in wiring.Verdicts._fields:
            raise UsageError(f"The cell is wired for {' and '.join(wiring.Verdicts._fields)} only.")
        return _StepTable(self._outputs(), label)

    def report(self) -> dict[str, Any]:
        right = (self._outputs() == np.array(_right_step(*INPUTS))).all(axis=0)[REACHABLE]
        return {
            "reachable_inputs": len(right),
            "inputs_seen": int(self.seen.sum()),
            "inputs_right": int(right.sum()),
            "right_at_every_length": bool(right.all()),
        }

    def prove(self, domain: Domain[Any]) -> Proof | None:
        right = np.array(_right_step(*INPUTS))
        return prove_steps(self._logits(INPUTS).cpu().numpy(), right.T, domain)

    def _outputs(self) -> DigitRows:
        """(2, inputs): the trained network's own digit and carry for every input."""
        with torch.no_grad():
            outputs = require_numbers(self._logits(INPUTS)).argmax(2)
        return outputs.T.cpu().numpy().astype(np.int16, order="C")

    def _logits(self, inputs: DigitRows) -> Tensor:
        roles = 10 * np.arange(len(inputs))
        one_hot = nn.functional.one_hot(self.tensor(inputs.T + roles), len(self.digits.weight))
        logits: Tensor = self.body(one_hot.sum(1).float() @ self.digits.weight)
        return logits.view(-1, 2, 10)  # (inputs, digit or carry, value)


class _StepTable(Predictor):
    """The wired loop, which looks each step up in the network's outputs."""

    def __init__(self, outputs: DigitRows, label: str) -> None:
        (self._digits, self._carries), self._label = outputs, label

    def answer(self, batch: pa.Table) -> Answers:
        return np.asarray(getattr(wiring.decide(batch, self._look_up), self._label), np.float64)

    def _look_up(self, *inputs: DigitRows) -> tuple[DigitRows, DigitRows]:
        where = address(*inputs).astype(np.intp)
        return self._digits.take(where), self._carries.take(where)

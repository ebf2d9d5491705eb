"""The training loop. Resumed from a checkpoint, it ends with the weights of an unbroken run."""

import math
from typing import Any, Self

import pyarrow as pa
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stifel_factory.core.errors import DataError, shorten
from stifel_factory.core.progress import Progress
from stifel_factory.core.randomness import key
from stifel_factory.models.neural.hardware import gathered, mean_over_ranks, seed_step
from stifel_factory.models.neural.optimisers import Optimisers
from stifel_factory.models.neural.settings import LoopSettings
from stifel_factory.models.training import Trained, Training
from stifel_factory.tasks.base.predictor import Predictor

_STEPS_A_LOG_LINE = 50


class Trainable(nn.Module):
    """What the loop needs of a network."""

    may_leave_weights_unused = False

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def prepare(self, rows: pa.Table) -> Any:
        """Rows as the batch that `forward` takes, or None if the network must be extended first."""
        return rows

    def extended(self, rows: pa.Table) -> Self:
        """A network with these weights, and with new ones for what is new in the rows."""
        return self

    def forward(self, batch: Any) -> Tensor:
        """The loss on a batch."""
        raise NotImplementedError

    def rows_a_step(self, batch_size: int) -> int:
        return batch_size

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon may update: those of all linear layers but the last."""
        linear = [name for name, part in self.named_modules() if isinstance(part, nn.Linear)]
        hidden = {f"{name}.weight" for name in linear[:-1]}
        return [weight for name, weight in self.named_parameters() if name in hidden]

    def validation_loss(self, rows: pa.Table) -> float | None:
        return float(self(rows))

    def predictor(self) -> Predictor:
        raise NotImplementedError

    @property
    def parameter_count(self) -> int:
        return sum(weight.numel() for weight in self.parameters())

    def report(self) -> dict[str, Any]:
        """Further results that this kind of network reports after training."""
        return {}

    def trained(self, results: dict[str, Any]) -> Trained:
        """The weights and the results, as a model's folder stores them."""
        # Copies, because safetensors refuses weights that are tied to each other.
        tensors = {name: weight.cpu().clone() for name, weight in self.stored().items()}
        own = {"parameters": self.parameter_count, "device": self.device.type, **self.report()}
        return Trained("weights.safetensors", safetensors.torch.save(tensors), results | own)

    def adopt(self, weights: dict[str, Tensor]) -> None:
        """Take the weights of an earlier form of this network, which may have been smaller."""
        self.restore(weights)

    def stored(self) -> dict[str, Tensor]:
        return {name: weight.contiguous() for name, weight in self.state_dict().items()}

    def restore(self, weights: dict[str, Tensor]) -> None:
        try:
            self.load_state_dict(weights)
        except RuntimeError as error:
            cause = shorten(" ".join(str(error).split()), 300)
            raise DataError(
                f"The stored weights do not fit the network. Has its class changed? {cause}"
            ) from None


class Loop:
    def __init__(self, network: Trainable, settings: LoopSettings, training: Training) -> None:
        self._settings, self._training, self._device = settings, training, network.device
        self._use(network)
        self._best_weights: dict[str, Tensor] = {}
        self._state: dict[str, Any] = {
            "step": 0,
            "rows_seen": 0,
            "position": None,
            "losses": [],
            "kept": {},
        }
        if training.resumed:
            self._restore(
                training.resumed.state,
                {n: torch.tensor(a) for n, a in training.resumed.arrays.items()},
            )

    def run(self) -> Trained:
        settings, training, state = self._settings, self._training, self._state
        batches = training.dataset.batches(
            self._network.rows_a_step(settings.batch_size),
            shuffle=True,
            seed=training.job.seed,
            epochs=None,
            split=training.split,
            rank=training.rank,
            world_size=training.job.ranks,
            position=state["position"],
            partitions=training.dataset.partitions_for(
                training.job.ranks, training.split, state["position"]
            ),
        )
        training.begin()
        if training.parent and not training.resumed:  # where its curves begin
            scores = training.accuracies(self._network.eval().predictor())
            training.log(step=0, rows_seen=0, **scores)
            self._network.train()
        with Progress("train", settings.steps, "steps", state["step"]) as progress:
            for step in range(state["step"] + 1, settings.steps + 1):
                loss = self._loss(training.standardise(next(batches)), step)
                self._optimisers.step(loss, step)

                latest = self._finite(mean_over_ranks(loss, training.job.ranks), step)
                state["losses"].append(latest)
                state["rows_seen"] += batches.step_rows
                state |= {"step": step, "position": batches.position}
                self._after_step(step)
                progress.advance(1, f"loss {latest:.4f}")
        if self._best_weights:
            self._network.adopt(self._best_weights)
        results = {"rows_seen": state["rows_seen"], "steps": state["step"], "loss": state["loss"]}
        return self._network.eval().trained(results | state["kept"])

    def _use(self, network: Trainable) -> None:
        self._network = network
        for_muon = network.hidden_matrices() if self._settings.optimiser == "muon" else []
        self._optimisers = Optimisers(network, self._settings, for_muon)
        self._parallel: nn.Module | None = None

    def _loss(self, rows: pa.Table, step: int) -> Tensor:
        """The loss on a step's rows. The first profile is of a sample, so they may outgrow it."""
        job = self._training.job
        seed = key(job.seed, self._training.rank, step) % 2**63
        seed_step(self._device, seed)
        batch = self._network.prepare(rows)
        if mean_over_ranks(torch.tensor(float(batch is None), device=self._device), job.ranks):
            old = self._optimisers
            self._use(self._network.extended(pa.concat_tables(gathered(rows, job.ranks))))
            self._optimisers.take_over(old)
            seed_step(self._device, seed)
            batch = self._network.prepare(rows)
        if job.ranks > 1 and self._parallel is None:
            self._parallel = nn.parallel.DistributedDataParallel(
                self._network, find_unused_parameters=self._network.may_leave_weights_unused
            )
        loss: Tensor = (self._parallel or self._network)(batch)
        return loss

    def _after_step(self, step: int) -> None:
        """Validate, log and save a checkpoint, each when it is due."""
        state, last = self._state, step == self._settings.steps
        scores = self._validate(step) if last or step % self._settings.validate_every == 0 else {}
        # Even a short training gets a line before it validates, which shows its true pace.
        interval = min(_STEPS_A_LOG_LINE, math.ceil(self._settings.steps / 2))
        keeps = self._settings.keep_every > 0 and step % self._settings.keep_every == 0
        if scores or keeps or last or step % interval == 0:
            state |= {"loss": sum(state["losses"]) / len(state["losses"]), "losses": []}
            logged = {name: state[name] for name in ("step", "rows_seen", "loss")}
            self._training.log(
                **logged, learning_rate=self._optimisers.learning_rate(step), **scores
            )
        if keeps:
            self._keep(step, scores)
        if self._training.checkpoint_due or (keeps and self._training.rank == 0):
            self._require_finite_weights(step)
            parts = {
                "network": self._network.stored(),
                "best": self._best_weights,
                "optimisers": self._optimisers.tensors(),
            }
            arrays = {
                f"{part}/{name}": _as_array(value)
                for part, tensors in parts.items()
                for name, value in tensors.items()
            }
            self._training.save(arrays, state | {"plateau": self._optimisers.plateau})

    def _keep(self, step: int, scores: dict[str, float]) -> None:
        self._require_finite_weights(step)
        if (training := self._training).rank == 0:
            so_far = {"rows_seen": self._state["rows_seen"], "steps": step}
            trained = self._network.eval().trained(so_far | {"loss": self._state["loss"], **scores})
            self._network.train()
            name = str(step).zfill(len(str(self._settings.steps)))  # so that they sort
            record = training.record(trained)
            training.folder.keep(name, record, trained.weights, training.seen_to_keep(record))

    def _validate(self, step: int) -> dict[str, float]:
        seed_step(self._device, 0)  # the same windows each time, and on every rank
        network, rows = self._network.eval(), self._training.validation_rows
        self._require_finite_weights(step)
        with torch.no_grad():
            # Generated rows may be longer than the network takes, which only an answer can say.
            held_out = rows is not None and self._training.split
            loss = network.validation_loss(rows) if held_out else None
        scores = {} if loss is None else {"validation_loss": self._finite(loss, step)}
        scores |= self._training.accuracies(network.predictor())
        network.train()
        if loss is not None:
            self._optimisers.observe(scores.get("validation_error", loss))
        if self._settings.keep == "last" or loss is None:
            self._state["kept"] = scores
        elif loss < self._state["kept"].get("validation_loss", math.inf):
            self._state["kept"] = scores | {"kept_step": step}
            self._best_weights = {n: w.clone() for n, w in network.stored().items()}
        return scores

    def _require_finite_weights(self, step: int) -> None:
        """Buffers are not checked, since a mask may hold -inf."""
        if not all(weight.isfinite().all() for weight in self._network.parameters()):
            raise self._diverged("A weight is no longer finite", step)

    def _finite(self, loss: float, step: int) -> float:
        if not math.isfinite(loss):
            raise self._diverged(f"The loss is {loss}", step)
        return loss

    def _diverged(self, sign: str, step: int) -> DataError:
        self._training.abandon()  # resuming would only diverge again
        return DataError(
            f"{sign} at step {step}. Lower the learning_rate. The last checkpoint, if one was "
            f"written, is kept in {self._training.folder}."
        )

    def _restore(self, state: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        def part(name: str) -> dict[str, Tensor]:
            return {n.partition("/")[2]: t for n, t in tensors.items() if n.startswith(f"{name}/")}

        self._state, self._optimisers.plateau = dict(state), state["plateau"]
        self._network.restore(part("network"))
        self._optimisers.restore(part("optimisers"))
        self._best_weights = part("best")


def _as_array(tensor: Tensor) -> NDArray[Any]:
    """A tensor for a checkpoint. NumPy has no bfloat16, and float32 holds it exactly."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()

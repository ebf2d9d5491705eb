"""The training loop. Resumed from a checkpoint, it ends with the weights of an unbroken run."""

import math
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn

from stifel_factory.core.errors import DataError
from stifel_factory.core.progress import Progress
from stifel_factory.core.randomness import key
from stifel_factory.models.folder import Arrays
from stifel_factory.models.neural.hardware import seed_step
from stifel_factory.models.run import Run
from stifel_factory.models.settings import NetworkSettings

_STEPS_A_LOG_LINE = 50
_WARM_UP_SHARE = 0.05


class Trainable(nn.Module):
    def forward(self, batch: pa.Table) -> Tensor:
        """The loss."""
        raise NotImplementedError


def optimise(network: Trainable, settings: NetworkSettings, run: Run) -> dict[str, Any]:
    job, device = run.job, next(network.parameters()).device
    optimiser = _optimiser(network, settings)
    state: dict[str, Any] = {"step": 0, "rows_seen": 0, "position": None, "losses": []}
    if run.resumed:
        state = dict(run.resumed.state)
        _restore(network, optimiser, run.resumed.arrays)
    batches = run.dataset.batches(
        settings.batch_size,
        shuffle=True,
        seed=job.seed,
        epochs=None,
        rank=run.rank,
        world_size=job.ranks,
        position=state["position"],
    )
    model = nn.parallel.DistributedDataParallel(network) if job.ranks > 1 else network
    run.begin()
    with Progress("train", settings.steps, "steps", state["step"]) as progress:
        for step in range(state["step"] + 1, settings.steps + 1):
            seed_step(device, key(job.seed, run.rank, step) % 2**63)
            for group in optimiser.param_groups:
                group["lr"] = settings.learning_rate * _schedule(step, settings.steps)
            loss = model(next(batches))
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()

            state["losses"].append(latest := loss.item())
            if not math.isfinite(latest):
                raise DataError(f"The loss is {latest} at step {step}. Lower the learning_rate.")
            state["rows_seen"] += batches.step_rows
            state |= {"step": step, "position": batches.position}
            if step % _STEPS_A_LOG_LINE == 0 or step == settings.steps:
                state |= {"loss": sum(state["losses"]) / len(state["losses"]), "losses": []}
                run.log(**{name: state[name] for name in ("step", "rows_seen", "loss")})
            if run.checkpoint_due:
                run.save(_arrays(network, optimiser), state)
            progress.advance(1, f"loss {latest:.4f}")
    return {"rows_seen": state["rows_seen"], "steps": state["step"], "loss": state["loss"]}


def _schedule(step: int, steps: int) -> float:
    warm_up = max(1, round(steps * _WARM_UP_SHARE))
    return min(step / warm_up, (steps + 1 - step) / (steps + 1 - warm_up))


def _optimiser(network: nn.Module, settings: NetworkSettings) -> torch.optim.Optimizer:
    weights = list(network.parameters())
    groups = [
        {"params": [w for w in weights if w.ndim >= 2], "weight_decay": settings.weight_decay},
        {"params": [w for w in weights if w.ndim < 2], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, fused=True)


def _arrays(network: nn.Module, optimiser: torch.optim.Optimizer) -> Arrays:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for index, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": value for name, value in moments.items()}
    return {name: value.cpu().numpy() for name, value in tensors.items()}


def _restore(network: nn.Module, optimiser: torch.optim.Optimizer, arrays: Arrays) -> None:
    owned: dict[str, dict[str, Tensor]] = {}
    for path, array in arrays.items():
        owner, _, name = path.partition("/")
        owned.setdefault(owner, {})[name] = torch.tensor(array)
    network.load_state_dict(owned.pop("network"))
    moments = {int(index): values for index, values in owned.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})

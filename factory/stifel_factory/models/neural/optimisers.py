"""A network's optimisers, their learning-rate schedule, and their state for a checkpoint."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from stifel_factory.models.neural.muon import Muon
from stifel_factory.models.neural.settings import LoopSettings

_WARM_UP_SHARE = 0.05
_PATIENCE = 5


class Optimisers:
    """Muon for the weights in `for_muon`, and AdamW for the rest. Only matrices decay."""

    def __init__(
        self, network: nn.Module, settings: LoopSettings, for_muon: list[nn.Parameter]
    ) -> None:
        self._settings, self._weights = settings, dict(network.named_parameters())
        rate, decay = settings.learning_rate, settings.weight_decay
        rest = [w for w in self._weights.values() if not any(w is other for other in for_muon)]
        groups: list[dict[str, Any]] = [
            {"params": [w for w in rest if w.ndim >= 2], "weight_decay": decay},
            {"params": [w for w in rest if w.ndim < 2], "weight_decay": 0},
        ]
        adamw = torch.optim.AdamW(groups, rate, settings.betas, fused=True)
        self._optimisers = [adamw, Muon(for_muon, rate, decay)] if for_muon else [adamw]
        self.plateau: dict[str, Any] = {"factor": 1.0, "best": None, "stalls": 0}

    def learning_rate(self, step: int) -> float:
        settings = self._settings
        if settings.schedule in ("constant", "plateau"):
            return float(settings.learning_rate * self.plateau["factor"])
        warm_up = max(1, round(settings.steps * _WARM_UP_SHARE))
        falling = (settings.steps + 1 - step) / (settings.steps + 1 - warm_up)
        if settings.schedule == "cosine":
            falling = (1 - math.cos(math.pi * min(falling, 1))) / 2
        return settings.learning_rate * min(step / warm_up, falling)

    def observe(self, validation: float) -> None:
        """Under the plateau schedule, halve the rate once patience has run out."""
        plateau = self.plateau
        if plateau["best"] is None or validation < plateau["best"]:
            plateau |= {"best": validation, "stalls": 0}
        elif plateau["stalls"] < _PATIENCE:
            plateau["stalls"] += 1
        elif self._settings.schedule == "plateau":
            plateau |= {"factor": plateau["factor"] / 2, "stalls": 0}

    def step(self, loss: Tensor, step: int) -> None:
        for optimiser in self._optimisers:
            optimiser.zero_grad()
            for group in optimiser.param_groups:
                group["lr"] = self.learning_rate(step)
        loss.backward()
        if self._settings.clip:
            nn.utils.clip_grad_norm_(self._weights.values(), self._settings.clip)
        for optimiser in self._optimisers * self._settings.updates_a_batch:
            optimiser.step()

    def tensors(self) -> dict[str, Tensor]:
        """The state, under names of the form optimiser/weight/moment."""
        return {
            f"{number}/{index}/{name}": value
            for number, optimiser in enumerate(self._optimisers)
            for index, moments in optimiser.state_dict()["state"].items()
            for name, value in moments.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        states = [optimiser.state_dict() for optimiser in self._optimisers]
        for path, value in tensors.items():
            number, index, name = path.split("/")
            states[int(number)]["state"].setdefault(int(index), {})[name] = value
        for optimiser, state in zip(self._optimisers, states, strict=True):
            optimiser.load_state_dict(state)

    def take_over(self, old: "Optimisers") -> None:
        """Go on from the optimisers of a smaller network. What is new has no momentum yet."""
        self.plateau = old.plateau
        for ours, theirs in zip(self._optimisers, old._optimisers, strict=True):
            for name, before in old._weights.items():
                weight = self._weights[name]
                for moment, value in theirs.state.get(before, {}).items():
                    grown = overlaid(torch.zeros_like(weight), value) if value.ndim else value
                    ours.state[weight][moment] = grown


def overlaid(large: Tensor, small: Tensor) -> Tensor:
    """A copy of `large` whose first entries along each dimension are those of `small`."""
    result, corner = large.clone(), tuple(map(slice, map(min, large.shape, small.shape)))
    result[corner] = small[corner]
    return result

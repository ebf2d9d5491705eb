"""Tries to break the proof for addition, with short trainings and with single weights changed.

A model that is proved must be right on a large hard sample. One that is refuted must really fail on
its counterexample. It exits with 1 if either does not hold.

    python benchmarks/proof_soundness.py [CHANGED_MODELS] [STEPS]...
"""

import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from stifel_factory import audit, build, evaluate, load_model, train
from stifel_factory.evaluation.model import Model
from stifel_factory.tasks.base.task import find_task

REFERENCE = Path(__file__).parent.parent / "models/reference/length"
HARD_ROWS = 5000


def changed(count: int) -> Iterator[tuple[str, Model]]:
    rng = random.Random(0)
    for _ in range(count):
        model = load_model(REFERENCE)
        predictor: Any = model.predictor_for(find_task("arithmetic"))  # type: ignore[arg-type]
        name, weights = rng.choice(list(predictor.network.named_parameters()))
        place, change = rng.randrange(weights.numel()), rng.choice((-1, 1)) * rng.uniform(1, 6)
        with torch.no_grad():
            weights.view(-1)[place] += change
        yield f"{name}[{place}] {change:+.1f}", model


def trained(steps: list[int], scratch: Path) -> Iterator[tuple[str, Model]]:
    data = build("addition", None, scratch / "short", options={"lengths": "1:6"}).path
    for count in steps:
        out, settings = scratch / str(count), {"steps": count}
        yield (
            f"{count} steps",
            load_model(train("gpt", data, out, preset="length", settings=settings).path),
        )


def main(scratch: Path, count: int, steps: list[int]) -> bool:
    options = {"lengths": "1:21", "hard": 0.9, "size": HARD_ROWS}
    hard, is_sound = build("addition", None, scratch / "hard", options=options).path, True
    for name, model in [*trained(steps, scratch), *changed(count)]:
        found, accuracy = audit(model, budget=3000), evaluate(model, hard, split="all")["accuracy"]
        prompts = [example["prompt"] for example in found["counterexamples"]]
        sums = [str(sum(map(int, prompt[:-1].split("+")))) for prompt in prompts]
        holds = all(map(str.__ne__, model(prompts), sums)) if prompts else accuracy == 1
        is_sound &= holds
        print(
            f"{name:45} {found['verdict']:9} {accuracy:8.2%} of the hard sample  "
            f"{''.join(prompts[:1]):14}{'' if holds else 'UNSOUND'}",
            flush=True,
        )
    return is_sound


if __name__ == "__main__":
    changes, *short = map(int, sys.argv[1:] or (10, 200, 250, 300, 400))
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder), changes, short))

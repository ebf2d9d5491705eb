"""The presets of the GPT."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from stifel_factory.models.gpt.settings import GptSettings
from stifel_factory.models.preset import Preset
from stifel_factory.tasks.arithmetic.task import ArithmeticLines, has_no_products, has_only_sums
from stifel_factory.tasks.base.task import Task
from stifel_factory.tasks.boolean.task import BooleanLines
from stifel_factory.tasks.text.task import PlainLines


def _gpt(name: str, needs: type[Task], summary: str, **values: object) -> Preset:
    return Preset("gpt", name, needs, summary, "gpt.model:GptModel", GptSettings, values)


def _tuned(needs: type[Task], summary: str, **values: object) -> Preset:
    shared = {"scratchpad": True, "trace": True, "optimiser": "muon", "precision": "float32"}
    return _gpt("tuned", needs, summary, **shared | values)


def _length(corpus: str, suits: Callable[[pa.Table], bool] | None, **values: object) -> Preset:
    summary = (
        f"For {corpus} of any length. It is taught to work in longhand, with windowed "
        "positions by default, and learns what to write in each column."
    )
    shared = {
        "positions": "windowed",
        "longhand": True,
        "optimiser": "muon",
        "precision": "float32",
        "batch_size": 64,
        "learning_rate": 1e-2,
        "weight_decay": 0.1,
        "initial_scale": 0.1,
        "validate_every": 1000,
    }
    return replace(_gpt("length", ArithmeticLines, summary, **shared | values), suits=suits)


def _coursework(
    name: str, window: int, width: int, heads: int, layers: int, dropout: float, steps: int
) -> Preset:
    is_math = name.startswith("math")
    return _gpt(
        name,
        ArithmeticLines if is_math else BooleanLines,
        "As in the coursework report.",
        window=window,
        width=width,
        heads=heads,
        layers=layers,
        dropout=dropout,
        steps=steps,
        style="coursework",
        batch_size=64,
        learning_rate=3e-4,
        schedule="constant",
        clip=0,
        mask=False,
        keep="best" if is_math else "last",
        updates_a_batch=1 if is_math else 2,
    )


def _addition(size: str, width: int) -> Preset:
    return _gpt(
        f"addition-{size}",
        ArithmeticLines,
        "As in the addition study.",
        width=width,
        heads=2,
        window=120,
        steps=50_000,
        batch_size=32,
        learning_rate=1e-3,
        schedule="plateau",
        clip=0,
        validate_every=1000,
        constrained=True,
    )


PRESETS = (
    replace(
        _tuned(
            ArithmeticLines,
            "For sums alone. Its scratchpad pads the operands and reverses the result.",
            width=32,
            steps=1800,
            batch_size=128,
            learning_rate=1e-2,
            initial_scale=0.1,
        ),
        suits=has_only_sums,
    ),
    _tuned(
        ArithmeticLines,
        "Its scratchpad teaches it partial products and trial quotients.",
        width=64,
        layers=3,
        steps=6000,
        batch_size=64,
        learning_rate=5e-3,
        weight_decay=0.1,
        initial_scale=0.1,
        validate_every=1000,
    ),
    _tuned(
        BooleanLines,
        "Its scratchpad teaches it a step for each level of parentheses.",
        width=64,
        steps=1500,
        batch_size=64,
        learning_rate=6e-3,
        weight_decay=0.1,
        initial_scale=0.1,
    ),
    _tuned(
        PlainLines,
        "Learns the lines as they are stored; nothing of the task is wired in.",
        scratchpad=False,
        trace=False,
        width=64,
        steps=1500,
        batch_size=64,
        learning_rate=5e-3,
        weight_decay=0.1,
        initial_scale=0.1,
    ),
    _length("sums", has_only_sums, width=32, layers=1, steps=1000),
    _length("sums and differences", has_no_products, width=64, heads=8, layers=1, steps=1500),
    _length(
        "sums, differences or products",
        None,
        width=64,
        layers=2,
        steps=2400,
        batch_size=24,
        learning_rate=6e-3,
        validate_every=1200,
    ),
    _coursework("math-1", 64, 256, 8, 8, 0.2, 3500),
    _coursework("math-2", 64, 128, 6, 6, 0.1, 5000),
    _coursework("math-3", 64, 256, 4, 6, 0.1, 2500),
    _coursework("boolean-1", 128, 124, 6, 6, 0.2, 2500),
    _coursework("boolean-2", 64, 64, 3, 3, 0.2, 2500),
    _coursework("boolean-3", 32, 16, 2, 2, 0.1, 2500),
    _addition("small", 32),
    _addition("medium", 64),
    _addition("large", 128),
)

"""The recipes of docs/streaming.md under the real trainers, with two ranks and two workers each."""

import json
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

from stifel_factory import build, open_dataset
from support import WITH_TEST_PLUGINS

pytestmark = [pytest.mark.slow, pytest.mark.heavy]

TRAINERS = ["ddp", "lightning", "accelerate", "trainer"]  # in the order of the page
LAST_CHECKPOINT = 10
# A step has 128 rows. So the checkpoint is within the second epoch, or at its very end.
ROWS = {"within": 901, "end": 601}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The folder of all runs, and what they printed."""
    for module in ("accelerate", "pytorch_lightning", "torchdata"):
        pytest.importorskip(module)
    folder, arguments = tmp_path_factory.mktemp("recipes"), []
    for (recipe, trainer), (where, rows) in product(enumerate(TRAINERS), ROWS.items()):
        out = folder / trainer / where
        build("addition", f"1:+{rows}", out / "shards/addition", options={"splits": "100"})
        arguments.append(f"{recipe}:{out}")
    command = [sys.executable, Path(__file__).with_name("run_recipes.py"), *arguments]
    done = subprocess.run(command, env=WITH_TEST_PLUGINS, capture_output=True, text=True)
    return folder, done.stderr


@pytest.mark.parametrize("where", ROWS)
@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_stopped_and_resumed_recipe_sees_every_row_once_an_epoch(trainer, where, runs):
    folder, printed = runs[0] / trainer / where, runs[1]

    def steps(leg):
        files = [folder / f"{leg}-{rank}.json" for rank in (0, 1)]
        assert all(file.exists() for file in files), printed
        ranks = [json.loads(file.read_text()) for file in files]
        return [first + second for first, second in zip(*ranks, strict=True)]

    assert len(steps("stopped")) > LAST_CHECKPOINT
    seen = [line for step in steps("stopped")[:LAST_CHECKPOINT] + steps("resumed") for line in step]
    rows, size = open_dataset(folder / "shards/addition").shard(0).to_pylist(), ROWS[where]
    epochs = [tuple(seen[start : start + size]) for start in range(0, len(seen), size)]
    lines = sorted(row["prompt"] + row["answer"] for row in rows)
    assert [sorted(epoch) for epoch in epochs] == [lines] * 3
    assert len(set(epochs)) == 3

"""Twelve small trainings and their scores, in one process and on two workers.

python benchmarks/sweep.py [STEPS]

REPEATS sets the number of turns. Both runs must write the same scores.csv.
"""

import os
import sys
import tempfile
from pathlib import Path

from harness import FACTORY, Case, race

REPEATS = int(os.environ.get("REPEATS", 3))
RUN_FILE = """
datasets.sums = {{ generator = "addition", set.digits = 2 }}
evaluations.test = {{ models = "gpt", data = "sums", limit = 500, show = "scores" }}

[models.gpt]
kind = "gpt"
data = "sums"
seeds = [0, 1, 2]
set.steps = {steps}
vary = {{ learning_rate = [3e-3, 1e-2], weight_decay = [0, 0.1] }}
"""


def main(scratch: Path, steps: int) -> None:
    (study := scratch / "sweep.toml").write_text(RUN_FILE.format(steps=steps))
    outs = {workers: scratch / str(workers) for workers in (1, 2)}
    cases = {
        f"--workers {workers}": Case(
            [*FACTORY, "run", study, "--out", out, "--workers", workers, "--device", "cpu"], out
        )
        for workers, out in outs.items()
    }
    one, two = race(cases, REPEATS).values()
    if len({(out / "scores.csv").read_bytes() for out in outs.values()}) > 1:
        raise SystemExit("The scores differ.")
    print(f"\nTwo workers are {one.seconds / two.seconds:.2f} times as fast as one.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 400)

"""From starting `train gpt` on a million rows to its first checkpoint, beside release 0.1.0."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import FACTORY, importing_from, release_and_now
from stifel_factory import build

REPEATS = 3


def seconds_to_first_step(tree: Path, data: Path) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [*FACTORY, "train", "gpt", data, "--out", out, "--checkpoint-seconds", "0"]
        began = time.perf_counter()
        with subprocess.Popen(command, env=importing_from(tree), stderr=subprocess.DEVNULL) as job:
            while not Path(out, ".train/checkpoint.safetensors").exists():
                assert job.poll() is None, "the training failed"
                time.sleep(0.01)
            seconds = time.perf_counter() - began
            job.kill()
    return seconds


def main(scratch: Path) -> None:
    print("| corpus | the release, s | now, s |\n|---|---|---|")
    with release_and_now() as trees:
        for corpus in ("addition", "math", "boolean"):
            data = build(corpus, "1:+1M", scratch / corpus, options={"holdout": "original"}).path
            rounds = [[seconds_to_first_step(tree, data) for tree in trees] for _ in range(REPEATS)]
            old, new = map(statistics.median, zip(*rounds, strict=True))
            print(f"| `{corpus}` | {old:.1f} | {new:.1f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))

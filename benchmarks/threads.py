"""A small training with the default threads, against one thread and against two at once."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import FACTORY
from stifel_factory import build


def measure(data: Path, copies: int, threads: int | None) -> tuple[float, float]:
    """The wall and processor seconds of so many `train gpt --preset length` at once."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    if threads:
        environment["OMP_NUM_THREADS"] = str(threads)
    command = [*FACTORY, "train", "gpt", data, "--preset", "length", *sys.argv[1:], "--out"]
    with tempfile.TemporaryDirectory() as out:
        began, used = time.perf_counter(), _processor_seconds()
        jobs = [
            subprocess.Popen(
                [*command, f"{out}/{copy}"],
                env=environment,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            for copy in range(copies)
        ]
        assert {job.wait() for job in jobs} == {0}, "a training failed"
        return time.perf_counter() - began, _processor_seconds() - used


def _processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main(scratch: Path) -> None:
    data = build("addition", out=scratch / "sums", options={"lengths": "1:6"}, workers=1).path
    cases = {"one thread": (1, 1), "the default": (1, None), "two at once": (2, None)}
    print("| training | wall s | processor s |\n|---|---|---|")
    found = []
    for name, case in cases.items():
        found.append(seconds := measure(data, *case))
        print(f"| {name} | {seconds[0]:.1f} | {seconds[1]:.1f} |", flush=True)
    single, default, pair = found
    print(f"\nThe default uses {default[1] / single[1]:.2f} times one thread's processor time.")
    print(f"Two at once take {pair[0] / default[0]:.2f} times as long as one.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))

"""The study's full size: `python benchmarks/scale.py virtual|stored|scheduler FOLDER`.

`virtual` makes 10¹⁰ rows and keeps only their digests. `stored` writes 10⁹ rows, about 10 GB, and
checks every one. `scheduler` measures what a shard costs the two processes that do not scale.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

from harness import FACTORY, Case, race

FIRST_BATCH = (
    "import sys, stifel_factory; next(iter(stifel_factory.open_dataset(sys.argv[1]).batches(1024)))"
)


def virtual(folder):
    def build(rows, out):
        return [*FACTORY, "build", "--range", rows, "--virtual", "--out", out]

    small, large = folder / "small", folder / "large"
    # From the middle of the large range, so that the numbers are of its typical length.
    few = race({"1,000 shards": Case(build("5B:+100M", small), small)}, 3)["1,000 shards"]
    many = race({"100,000 shards": Case(build("1:+10B", large), large)}, 1)["100,000 shards"]
    print(f"Time a shard at 100,000, over that at 1,000: {many.seconds / few.seconds / 100:.2f}")
    cases = {
        "inspect": Case([*FACTORY, "inspect", large]),
        "the same build again": Case(build("1:+10B", large)),
        "first batch": Case([sys.executable, "-c", FIRST_BATCH, large]),
    }
    race(cases, 3)
    print_digest(large)


def stored(folder):
    out = folder / "stored"
    cases = {
        "build": Case([*FACTORY, "build", "--range", "1:+1B", "--out", out], out),
        "verify --deep": Case([*FACTORY, "verify", out, "--deep"]),
    }
    race(cases, 1)
    print_digest(out)


def scheduler(folder):
    shards = 2000
    address_file, quiet = folder / "scheduler.json", {"stderr": subprocess.DEVNULL}
    folder.mkdir(parents=True, exist_ok=True)
    address_file.unlink(missing_ok=True)
    serve = ["--host", "127.0.0.1", "--port", "0", "--dashboard-address", "127.0.0.1:0"]
    command = [sys.executable, "-m", "dask", "scheduler", *serve, "--scheduler-file", address_file]
    processes = [psutil.Popen(command, **quiet)]
    try:
        while not address_file.exists():
            time.sleep(0.1)
        time.sleep(0.5)
        address = json.loads(address_file.read_text())["address"]
        processes += [psutil.Popen([*FACTORY, "worker", address], **quiet) for _ in range(2)]
        time.sleep(5)
        before, began = cpu_seconds(processes[0]), time.perf_counter()
        out = folder / f"fed-{time.time_ns()}"
        job = ["build", "--range", f"5B:+{shards}00k", "--scheduler", address, "--out", out]
        client = psutil.Popen([*FACTORY, *job], stdout=subprocess.DEVNULL, **quiet)
        while client.status() != psutil.STATUS_ZOMBIE:  # its times are gone once it is reaped
            time.sleep(0.05)
        a_worker = 2 * (time.perf_counter() - began)
        costs = {"scheduler": cpu_seconds(processes[0]) - before, "client": cpu_seconds(client)}
        if client.wait():
            raise SystemExit("The build failed.")
        print(f"A shard takes a worker {a_worker / shards * 1000:.1f} ms.")
        for name, seconds in costs.items():
            print(
                f"The {name}: {seconds / shards * 1000:.2f} ms, {a_worker / seconds:.0f} workers."
            )
    finally:
        for process in reversed(processes):
            process.terminate()


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def print_digest(dataset):
    print("Digest:", json.loads((dataset / "manifest.json").read_text())["digest"])


if __name__ == "__main__":
    modes = {mode.__name__: mode for mode in (virtual, stored, scheduler)}
    if len(sys.argv) != 3 or sys.argv[1] not in modes:
        raise SystemExit(__doc__)
    modes[sys.argv[1]](Path(sys.argv[2]).absolute())

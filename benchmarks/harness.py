"""Times whole processes. Contestants take turns, so that a slow minute falls on all of them."""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

FACTORY = [sys.executable, "-m", "stifel_factory"]
ROOT = Path(__file__).parent.parent


class Case(NamedTuple):
    command: Sequence[object]
    writes: Path | None = None
    """Emptied before each run, and measured after it."""


class Timing(NamedTuple):
    seconds: float
    peak_megabytes: float
    """Of the largest single process."""
    output_megabytes: float
    processor_seconds: float
    """Of the process and its workers."""


def run_once(case: Case) -> Timing:
    if case.writes:
        shutil.rmtree(case.writes, ignore_errors=True)
    os.sync()  # a peer's unflushed files must not slow the next contestant
    began, spent, peak = time.perf_counter(), _childrens_seconds(), 0
    process = subprocess.Popen(
        [str(word) for word in case.command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    while True:
        try:
            output, _ = process.communicate(timeout=0.25)
            break
        except subprocess.TimeoutExpired:
            with suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                peak = max(peak, *(p.memory_info().rss for p in [parent, *parent.children()]))
    seconds = time.perf_counter() - began
    if process.returncode:
        raise SystemExit(f"{case.command} failed:\n{output.decode()}")
    files = case.writes.rglob("*.parquet") if case.writes else ()
    size = sum(file.stat().st_size for file in files)
    return Timing(seconds, peak / 1e6, size / 1e6, _childrens_seconds() - spent)


def _childrens_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def race(cases: dict[str, Case], repeats: int) -> dict[str, Timing]:
    """Print and return each case's median time and highest memory."""
    rounds = [{name: run_once(case) for name, case in cases.items()} for _ in range(repeats)]
    timings = {}
    print("| case | median s | least to most | processor s | peak MB | files MB |")
    print("|---|---|---|---|---|---|")
    for name in cases:
        seconds, peaks, sizes, spent = zip(*(results[name] for results in rounds), strict=True)
        median = statistics.median
        timings[name] = Timing(median(seconds), max(peaks), max(sizes), median(spent))
        print(
            f"| {name} | {timings[name].seconds:.2f} | {min(seconds):.2f} to {max(seconds):.2f} "
            f"| {median(spent):.1f} | {max(peaks):.0f} | {max(sizes):.0f} |"
        )
    return timings

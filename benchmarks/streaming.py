"""Shuffled batches against Hugging Face `datasets`, and the trees' speed. About five minutes."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from harness import FACTORY, Case, race
from stifel_factory import build, open_dataset

BATCH_ROWS = 1024
BATCHES = 3000
NEAR_A_BILLION = 10**9


def ours(folder: Path, lists: bool) -> Iterable[Any]:
    batches = open_dataset(folder).batches(BATCH_ROWS, shuffle=True)
    return (batch.to_pydict() for batch in batches) if lists else batches


def hugging_face(folder: Path, lists: bool) -> Iterable[Any]:
    os.environ["HF_HUB_OFFLINE"] = "1"
    from datasets import load_dataset

    files = [str(file) for file in sorted(folder.glob("data/*.parquet"))]
    rows = load_dataset("parquet", data_files=files, split="train", streaming=True)
    rows = rows.shuffle(seed=0, buffer_size=100_000)
    return (rows if lists else rows.with_format("arrow")).iter(BATCH_ROWS)


def rows_a_second(
    reader: Callable[[Path, bool], Iterable[Any]], folder: Path, lists: bool
) -> float:
    """Both readers hand over the same thing: an Arrow table, or a dict of Python lists."""
    batches = reader(folder, lists)
    began = time.perf_counter()
    rows = sum(len(batch["a"]) for batch in islice(batches, BATCHES))
    return rows / (time.perf_counter() - began)


def main(scratch: Path) -> None:
    def hnd(shards: int) -> Path:
        rows = (NEAR_A_BILLION, NEAR_A_BILLION + shards * 100_000)
        return build("hnd", rows, scratch / f"hnd-{shards}").path

    def trees(data: Path, *flags: str) -> Case:
        out = scratch / "model"
        return Case([*FACTORY, "train", "gbdt", data, "--out", out, *flags], out)

    small, large = hnd(10), hnd(100)
    for form, lists in (("Arrow", False), ("lists", True)):
        rates = [[rows_a_second(r, large, lists) for r in (ours, hugging_face)] for _ in range(3)]
        mine, theirs = map(statistics.median, zip(*rates, strict=True))
        print(f"{form}: {mine:,.0f} rows/s, datasets {theirs:,.0f}: {mine / theirs:.1f}×\n")

    cases = {
        f"{kind}, 100 shards": trees(large, f"--set=features={kind}")
        for kind in ("exact", "float64", "raw")
    }
    timings = race(cases | {"exact, 10 shards": trees(small)}, repeats=3)
    timings |= race({"paper, 100 shards": trees(large, "--preset=paper")}, repeats=1)
    default = timings["exact, 100 shards"].seconds
    print(f"\ndefault: {10**7 / default:,.0f} rows/s")
    print(f"paper over default: {timings['paper, 100 shards'].seconds / default:.1f}×")
    print(f"100 shards over 10: {default / timings['exact, 10 shards'].seconds:.1f}×")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))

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
BATCHES = 1000
NEAR_A_BILLION = 10**9


def ours(folder: Path) -> Iterable[dict[str, Any]]:
    return (batch.to_pydict() for batch in open_dataset(folder).batches(BATCH_ROWS, shuffle=True))


def hugging_face(folder: Path) -> Iterable[dict[str, Any]]:
    os.environ["HF_HUB_OFFLINE"] = "1"
    from datasets import load_dataset

    files = [str(file) for file in sorted(folder.glob("data/*.parquet"))]
    rows = load_dataset("parquet", data_files=files, split="train", streaming=True)
    return rows.shuffle(seed=0, buffer_size=100_000).iter(BATCH_ROWS)


def rows_a_second(reader: Callable[[Path], Iterable[dict[str, Any]]], folder: Path) -> float:
    """Both readers hand over the same thing: a dict of Python lists."""
    batches = reader(folder)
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
    rates = [[rows_a_second(reader, large) for reader in (ours, hugging_face)] for _ in range(3)]
    our_rate, their_rate = map(statistics.median, zip(*rates, strict=True))
    print(
        f"stream {our_rate:,.0f} rows/s, datasets {their_rate:,.0f}: {our_rate / their_rate:.1f}×\n"
    )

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

"""`import` of sums, against a plain Python script, and its memory as the file grows.

    python benchmarks/importing.py [ROWS] [REPEATS]

Each import runs in a process of its own, which reports its processor time and its peak memory.
"""

import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

LAYOUTS = {
    "txt": ("", "{}+{}={}\n"),
    "csv": ("prompt,answer\n", "{}+{}=,{}\n"),
    "jsonl": ("", '{{"prompt": "{}+{}=", "answer": "{}"}}\n'),
}
TIMED = """
import csv, json, resource, sys, time
import pyarrow as pa, pyarrow.parquet as pq
from stifel_factory import import_file

file, out = sys.argv[1:]
began = time.process_time()
{}
print(time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
"""
OURS = "import_file(file, out)"
# It checks each sum, but knows its one layout, keeps all rows, and makes no splits or digests.
PLAIN = """
lines = open(file)
if file.endswith("txt"):
    rows = [{"prompt": p + "=", "answer": a} for p, a in (x[:-1].split("=") for x in lines)]
else:
    rows = list(csv.DictReader(lines) if file.endswith("csv") else map(json.loads, lines))
assert all(sum(map(int, r["prompt"][:-1].split("+"))) == int(r["answer"]) for r in rows)
pq.write_table(pa.Table.from_pylist(rows), out + "/rows.parquet")
"""


def write_sums(file: Path, rows: int) -> Path:
    (header, line), draw = LAYOUTS[file.suffix[1:]], random.Random(0).randrange
    with file.open("w") as out:
        out.write(header)
        for _ in range(rows):
            x, y = draw(10**6), draw(10**6)
            out.write(line.format(x, y, x + y))
    return file


def measure(script: str, file: Path) -> list[float]:
    """Processor seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as out:
        printed = subprocess.check_output([sys.executable, "-c", TIMED.format(script), file, out])
    return list(map(float, printed.split()))


def main(scratch: Path, rows: int = 100_000, repeats: int = 3) -> None:
    print("| file | the script, µs a row | import | ratio |\n|---|---|---|---|")
    for ending in LAYOUTS:
        file = write_sums(scratch / f"sums.{ending}", rows)
        turns = [[measure(script, file)[0] for script in (PLAIN, OURS)] for _ in range(repeats)]
        plain, ours = (statistics.median(times) / rows * 1e6 for times in zip(*turns, strict=True))
        print(f"| .{ending} | {plain:.1f} | {ours:.1f} | {plain / ours:.2f} |")
    print("\n| rows | the script, peak MB | import |\n|---|---|---|")
    for count in (rows, 20 * rows):
        file = write_sums(scratch / "sums.txt", count)
        print(f"| {count:,} | {measure(PLAIN, file)[1]:.0f} | {measure(OURS, file)[1]:.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *map(int, sys.argv[1:]))

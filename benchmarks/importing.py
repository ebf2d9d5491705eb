"""`import` of sums, against release 0.2.0, and its memory as the file grows.

    python benchmarks/importing.py [ROWS] [REPEATS]

Each import runs in a process of its own, which reports its processor time and its peak memory.
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import importing_from, release_and_now

RELEASE = "f55981f"
LAYOUTS = {
    "txt": ("", "{}+{}={}\n"),
    "csv": ("prompt,answer\n", "{}+{}=,{}\n"),
    "jsonl": ("", '{{"prompt": "{}+{}=", "answer": "{}"}}\n'),
}
IMPORT = """
import json, resource, sys, time
from stifel_factory import import_file

began = time.process_time()
digest = import_file(*sys.argv[1:]).digest
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
print(json.dumps([time.process_time() - began, peak, digest]))
"""


def write_sums(file: Path, rows: int) -> Path:
    (header, line), draw = LAYOUTS[file.suffix[1:]], random.Random(0).randrange
    with file.open("w") as out:
        out.write(header)
        for _ in range(rows):
            x, y = draw(10**6), draw(10**6)
            out.write(line.format(x, y, x + y))
    return file


def measure(tree: Path, file: Path) -> tuple[float, float, str]:
    """Processor seconds, peak megabytes and the digest."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-c", IMPORT, file, out]
        return json.loads(subprocess.check_output(command, env=importing_from(tree)))


def main(scratch: Path, rows: int = 100_000, repeats: int = 3) -> None:
    with release_and_now(RELEASE) as trees:
        print("| file | 0.2.0, µs a row | now | times as fast |\n|---|---|---|---|")
        for ending in LAYOUTS:
            file = write_sums(scratch / f"sums.{ending}", rows)
            rounds = [[measure(tree, file) for tree in trees] for _ in range(repeats)]
            if len({digest for runs in rounds for *_, digest in runs}) > 1:
                raise SystemExit(f"The digests of {file.name} differ.")
            then, now = (
                statistics.median(run[0] for run in runs) / rows * 1e6
                for runs in zip(*rounds, strict=True)
            )
            print(f"| .{ending} | {then:.1f} | {now:.1f} | {then / now:.1f} |")
        print("\n| rows | peak MB |\n|---|---|")
        for count in (rows, 5 * rows, 20 * rows):
            _, peak, _ = measure(trees[1], write_sums(scratch / "sums.txt", count))
            print(f"| {count:,} | {peak:.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *map(int, sys.argv[1:]))

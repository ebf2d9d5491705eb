"""Processor time a row of the generators, the deep check and the gap rule.

python benchmarks/generators.py release    beside release 0.1.0, in turns
python benchmarks/generators.py lengths    beside a plain Python loop

REPEATS sets the number of turns, and ONLY keeps the work whose name holds that text.
"""

import json
import operator
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

from harness import importing_from, release_and_now

REPEATS = int(os.environ.get("REPEATS", 3))
ORIGINAL = {"holdout": "original"}  # the same rows in both checkouts

# What is timed, the generator, its first row, its options and the number of rows.
WORK = {
    "build math": ("build", "math", "1", ORIGINAL, 50_000),
    "build addition, digits=20": ("build", "addition", "1", {"digits": 20}, 100_000),
    "build hnd, n near 1e50": ("build", "hnd", "1", {"n": "1e50:2e50"}, 400_000),
    "the same, virtual": ("virtual", "hnd", "1", {"n": "1e50:2e50"}, 400_000),
    "verify --deep, math": ("verify", "math", "1", ORIGINAL, 20_000),
    "verify --deep, addition": ("verify", "addition", "1", {}, 20_000),
    "verify --deep, boolean": ("verify", "boolean", "1", ORIGINAL, 20_000),
    "verify --deep, hnd": ("verify", "hnd", "1e9", {}, 400_000),
    "eval rule:gap": ("evaluate", "hnd", "1e9", {}, 400_000),
}
WORK = {name: work for name, work in WORK.items() if os.environ.get("ONLY", "") in name}
# Lengths, operators and rows.
LENGTHS = [
    ("1:6", "+", 100_000),
    ("1:6", "+-*/", 100_000),
    ("20:21", "+", 100_000),
    ("20:21", "*", 100_000),
    ("1:101", "+-", 50_000),
    ("200:201", "+", 30_000),
    ("200:201", "+-*/", 30_000),
    ("1:1025", "+", 10_000),
    ("1024:1025", "*", 4_000),
]
OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}


def timed(work, rows):
    """Microseconds a row, and what `work` returns."""
    began = time.process_time()
    result = work()
    return (time.process_time() - began) / rows * 1e6, result


def measure(verb, generator, start, options, rows):
    """Through the public functions alone, which both checkouts have."""
    import stifel_factory as factory

    with tempfile.TemporaryDirectory() as out:
        how = {"options": options, "workers": 1, "virtual": verb == "virtual"}
        cost, built = timed(lambda: factory.build(generator, f"{start}:+{rows}", out, **how), rows)
        if verb == "verify":
            cost, report = timed(lambda: factory.verify(out, deep=True, workers=1), rows)
            assert report.ok
        if verb == "evaluate":
            cost, _ = timed(lambda: factory.evaluate("rule:gap", out), rows)
    return cost, built.digest


def measure_all():
    for work in WORK.values():
        measure(*work[:-1], rows=100)  # loads libraries
    print(json.dumps({name: measure(*work) for name, work in WORK.items()}))


def beside_the_release():
    with release_and_now() as trees:
        rounds = [[measured_in(tree) for tree in trees] for _ in range(REPEATS)]
    print("| work | the release, µs a row | now | ratio |\n|---|---|---|---|")
    for name in WORK:
        assert len({side[name][1] for sides in rounds for side in sides}) == 1, "digests differ"
        old, new = (statistics.median(sides[i][name][0] for sides in rounds) for i in (0, 1))
        print(f"| {name} | {old:.1f} | {new:.1f} | {old / new:.1f}× |")


def measured_in(tree):
    command = [sys.executable, __file__, "one"]
    return json.loads(subprocess.check_output(command, env=importing_from(tree)))


def plain_loop(lengths, operators, rows):
    """Lines only: no hard rows, splits, digests, compression or sync."""
    shortest, stop = map(int, lengths.split(":"))
    draw, powers = random.Random(0).randrange, [10**n for n in range(stop)]
    with tempfile.TemporaryFile("w") as file:
        for row in range(rows):
            m, n, sign = draw(shortest, stop), draw(shortest, stop), operators[row % len(operators)]
            a, b = draw(powers[m - 1], powers[m]), draw(powers[n - 1], powers[n])
            file.write(f"{a}{sign}{b}={OPERATIONS[sign](a, b)}\n")


def beside_the_loop():
    measure("build", "math", "1", {"lengths": "1:30"}, 100)
    print("| lengths | operators | the loop, µs a row | our build | ratio |\n|---|---|---|---|---|")
    for lengths, operators, rows in LENGTHS:
        options, loops, builds = {"lengths": lengths, "operators": operators}, [], []
        for _ in range(REPEATS):
            loops.append(timed(partial(plain_loop, lengths, operators, rows), rows)[0])
            builds.append(measure("build", "math", "1", options, rows)[0])
        loop, ours = statistics.median(loops), statistics.median(builds)
        print(f"| `{lengths}` | `{operators}` | {loop:.1f} | {ours:.1f} | {loop / ours:.1f}× |")


if __name__ == "__main__":
    commands = {"release": beside_the_release, "lengths": beside_the_loop, "one": measure_all}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        raise SystemExit(__doc__)
    commands[sys.argv[1]]()

"""Processor time a row of corpora with long operands, beside a plain Python loop.

REPEATS sets the number of turns.
"""

import operator
import os
import random
import statistics
import tempfile
import time
from functools import partial

import stifel_factory as factory

REPEATS = int(os.environ.get("REPEATS", 3))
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


def microseconds_a_row(work, rows):
    began = time.process_time()
    work(rows)
    return (time.process_time() - began) / rows * 1e6


def build(lengths, operators, rows):
    options = {"lengths": lengths, "operators": operators}
    with tempfile.TemporaryDirectory() as out:
        factory.build("math", f"1:+{rows}", out, options=options, workers=1)


def plain_loop(lengths, operators, rows):
    """Lines only: no hard rows, splits, digests, compression or sync."""
    shortest, stop = map(int, lengths.split(":"))
    draw, powers = random.Random(0).randrange, [10**n for n in range(stop)]
    with tempfile.TemporaryFile("w") as file:
        for row in range(rows):
            m, n, sign = draw(shortest, stop), draw(shortest, stop), operators[row % len(operators)]
            a, b = draw(powers[m - 1], powers[m]), draw(powers[n - 1], powers[n])
            file.write(f"{a}{sign}{b}={OPERATIONS[sign](a, b)}\n")


def main():
    build("1:30", "+", 100)  # loads libraries
    print("| lengths | operators | the loop, µs a row | our build | ratio |\n|---|---|---|---|---|")
    for lengths, operators, rows in LENGTHS:
        works = [partial(work, lengths, operators) for work in (plain_loop, build)]
        turns = [[microseconds_a_row(work, rows) for work in works] for _ in range(REPEATS)]
        loop, ours = map(statistics.median, zip(*turns, strict=True))
        print(f"| `{lengths}` | `{operators}` | {loop:.1f} | {ours:.1f} | {loop / ours:.1f}× |")


if __name__ == "__main__":
    main()

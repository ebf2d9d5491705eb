"""What every generator promises, tested over the registry."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pyarrow as pa
import pytest

from stifel_factory import build, verify
from stifel_factory.core.ranges import RowRange, parse_range
from stifel_factory.tasks.base.registry import generators
from support import flip_bit, shard

# A released version never changes its rows: add to this file, and never edit what it holds.
GOLDEN = json.loads(Path(__file__).with_name("golden.json").read_text())
each_case = pytest.mark.parametrize(
    "case", GOLDEN, ids=lambda case: f"{case['generator']}-{case['range']}-{case['options']}"
)
BUILT_IN = {n: kind for n, kind in generators().items() if "stifel_factory" in kind.__module__}
del BUILT_IN["reasoning-gym"]  # its rows are those of a version of that library
for case in GOLDEN:  # as in a recipe, an option that is left out has the default that it first had
    case["options"] = BUILT_IN[case["generator"]].former_defaults() | case["options"]


def test_every_generator_has_a_golden_digest():
    assert {case["generator"] for case in GOLDEN} == set(BUILT_IN)


@pytest.fixture(scope="module")
def built_elsewhere(tmp_path_factory):
    """Each case, by one other process, whose hashes of strings differ from ours."""
    folder = tmp_path_factory.mktemp("golden")
    script = (
        "import json, sys; from stifel_factory import build\n"
        "for i, case in enumerate(json.load(sys.stdin)):\n"
        "    build(case['generator'], case['range'], str(i), options=case['options'], seed=7,\n"
        "          virtual=True, workers=1)"
    )
    environment = os.environ | {"PYTHONHASHSEED": "random"}
    cases = json.dumps(GOLDEN).encode()
    subprocess.run([sys.executable, "-c", script], input=cases, cwd=folder, env=environment)
    return folder


@pytest.mark.slow
@each_case
def test_another_process_gives_the_golden_digest(case, built_elsewhere):
    checked = verify(built_elsewhere / str(GOLDEN.index(case)), deep=True)
    assert (checked.ok, checked.digest) == (True, case["digest"])


@each_case
def test_rows_do_not_depend_on_the_cut_and_do_on_the_seed(case):
    kind, rows = BUILT_IN[case["generator"]], parse_range(case["range"])
    whole = kind.configure(case["options"], 7).table(rows)
    cuts = [rows.start, rows.start + 1, rows.start + 334, rows.stop]
    parts = [kind.configure(case["options"], 7).table(r) for r in map(RowRange, cuts, cuts[1:])]
    assert pa.concat_tables(parts).equals(whole)
    other = kind.configure(case["options"], 8).table(rows)
    assert other.equals(whole) != kind.seeded
    assert not other[:-1].equals(whole[1:])


@pytest.mark.parametrize("name", BUILT_IN)
def test_it_gives_the_same_rows_after_its_journey_to_a_worker(name):
    generator, rows = BUILT_IN[name].configure({}, 7), RowRange(100_001, 100_101)
    table = generator.table(rows)  # first, so that what it has cached travels too
    assert pickle.loads(cloudpickle.dumps(generator)).table(rows).equals(table)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hnd", "addition", "algorithms"])
def test_workers_build_and_repair_it(name, tmp_path):
    built = build(name, "1:+100500", tmp_path, workers=2)
    flip_bit(shard(tmp_path, 1))
    mended = verify(tmp_path, repair=True)
    assert (mended.ok, mended.digest, len(mended.repaired)) == (True, built.digest, 1)


@pytest.mark.parametrize("name", BUILT_IN)
def test_its_check_notices_a_change_in_any_column(name):
    generator = BUILT_IN[name].configure({})
    table = generator.table(RowRange(1000, 1100))
    for column in table.column_names:
        values = table[column].to_pylist()
        changed = values[::-1]
        if changed == values:  # a constant column, which no order changes
            changed[0] = not values[0] if isinstance(values[0], bool) else f"{values[0]}1"
        moved = table.set_column(table.column_names.index(column), column, [changed])
        assert generator.first_wrong_row(1000, moved), column


def test_a_recipe_has_one_spelling():
    def recipe(**options):
        return BUILT_IN["hnd"].configure(options).recipe

    assert recipe(attacks="ST,pa, AR", positives="0.50") == recipe()
    assert recipe(attacks="type5", n="1e3:+1k") == recipe(attacks="AR05,AR03,AR04", n="1000:2000")
    for formatted, plain in (
        ({"splits": "80,20", "operands": "0:100", "holdout": "original"}, {}),
        ({"splits": "80,10,10", "operands": "0:1k"}, {"digits": 3, "holdout": "disjoint"}),
    ):
        assert BUILT_IN["math"].configure(formatted).recipe.options == plain
    assert BUILT_IN["stifel"].configure({}, seed=5).recipe.seed is None

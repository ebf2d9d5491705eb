from math import gcd

import pytest

from stifel_factory import UsageError, evaluate
from stifel_factory.core.ranges import parse_range
from stifel_factory.tasks.triples.euclid import NEAR_MISSES, Euclid


def rows(span, **options):
    generator, span = Euclid.configure(options), parse_range(span)
    table = generator.table(span)
    assert generator.first_wrong_row(span.start, table) is None
    return [row | {name: int(row[name]) for name in "abc"} for row in table.to_pylist()]


def test_it_reaches_every_small_triple():
    made = {(r["a"], r["b"], r["c"]) for r in rows("1:+6k", m="2:8", k="1:11", positives=1)}
    sides = range(1, 51)
    every = {(a, b, c) for a in sides for b in sides for c in sides if a * a + b * b == c * c}
    assert {triple for triple in made if triple[2] <= 50} == every


@pytest.mark.parametrize("span", ["1:+600", "1e1000:+100"])
def test_labels_are_exact_at_any_size(span):
    made = rows(span)
    assert {row["attack"] for row in made} == {"none", *NEAR_MISSES}
    assert all(r["is_pythagorean"] == (r["a"] ** 2 + r["b"] ** 2 == r["c"] ** 2) for r in made)


@pytest.mark.parametrize(
    "rule",
    [
        lambda a, b, c: (a * a + b * b - c * c) % 60 == 0,
        lambda a, b, c: c % gcd(a, b) == 0,
        lambda a, b, c: max(a, b) < c < a + b,
        lambda a, b, c: abs(a * a + b * b - c * c) * 10**15 < c * c,
    ],
)
def test_no_cheap_rule_tells_near_misses_from_triples(rule):
    made = rows("1e20:+1k")
    assert sum(rule(r["a"], r["b"], r["c"]) == r["is_pythagorean"] for r in made) < 650


@pytest.mark.parametrize(
    ("options", "cause"), [({"m": "1:9"}, "start at 2"), ({"attacks": "PA01"}, "PA01")]
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(UsageError, match=cause):
        Euclid.configure(options)


def test_the_shortcut_rules_stay_near_chance(built):
    data = built("euclid", "1e20:+2k")
    for rule in ("rule:gap", "rule:last-digit", "rule:float64"):
        scores = evaluate(rule, data)
        assert scores["label"] == "is_pythagorean" and scores["balanced_accuracy"] < 0.62
    assert evaluate("rule:exact", data)["accuracy"] == 1


def test_its_suites_by_scale_are_fixed_and_named_by_generator():
    def scores(**more):
        return evaluate("rule:exact", scale="1e3,1e50", generator="euclid", rows=20, **more)[
            "scales"
        ]

    whole, one = scores(), scores(attacks="rounded")
    assert whole == scores()
    assert [(s["label"], s["rows"], s["accuracy"]) for s in whole.values()] == [
        ("is_pythagorean", 320, 1)
    ] * 2
    assert set(one["1e50"]["groups"]) == {"none", "rounded"}
    for more, cause in (({"options": {"k": "1:9"}}, "fixed"), ({"scale_of_c": True}, "size of m")):
        with pytest.raises(UsageError, match=cause):
            scores(**more)
    with pytest.raises(UsageError, match="suites by scale 'stifel'"):
        evaluate("rule:exact", scale="1e3", generator="stifel")

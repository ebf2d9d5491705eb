"""The fixed test rows of a scale: as many of each attack, and ten times as many true triples."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from math import isqrt

import pyarrow as pa
import pyarrow.compute as pc

from stifel_factory.core.errors import UsageError, unknown
from stifel_factory.core.randomness import key, shuffled
from stifel_factory.core.ranges import RowRange, parse_number, parse_range
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.scores import Accuracy, Scores
from stifel_factory.tasks.base.suites import Suite, SuiteOptions, listed
from stifel_factory.tasks.triples.attacks.catalogue import ATTACKS, NO_ATTACK, expand
from stifel_factory.tasks.triples.definitions import stifel_triple
from stifel_factory.tasks.triples.euclid import Euclid
from stifel_factory.tasks.triples.hnd import Hnd
from stifel_factory.tasks.triples.scores import AttackAccuracy, TripleScores

TRAINING_SCALE = 1000

_TRUE_ROWS_FACTOR = 10
_MAX_DRAWS = 20


def numbers_at(scale: int, of_c: bool = False) -> RowRange:
    """Scale s means n from s to 2s, or with `of_c` a c of that size. 1e3 is the training range."""
    if scale < 1:
        raise UsageError("A scale is at least 1.")
    if scale == TRAINING_SCALE:
        return RowRange(1, TRAINING_SCALE + 1)
    if of_c:
        start = max(1, isqrt(scale // 2))
        return parse_range((start, max(start + 1, isqrt(scale))))
    return parse_range((scale, 2 * scale))


class ScaleSuite(Suite):
    axis = "scales"

    def __init__(self, name: str, options: SuiteOptions) -> None:
        self.name, self._rows = name, options.rows
        self._numbers = numbers_at(parse_number(name), options.scale_of_c)
        self._codes = expand(options.attacks or "all")
        self.recipe = Hnd.configure({"n": self._numbers, "attacks": self._codes}).recipe

    def rows(self) -> pa.Table:
        return suite(self._numbers, self._codes, self._rows)

    def most_digits(self) -> int:
        return len(str(max(stifel_triple(self._numbers.stop - 1))))

    def complete(self, scores: Scores, score: Callable[[pa.Table], Scores]) -> Scores:
        assert isinstance(scores, TripleScores)
        suites = {name: _mean_over(scores, name) for name in ("paper", "gap")}
        if suites["gap"] is None:  # a score without it would flatter a model that knows the gap
            gap_rows = suite(self._numbers, expand("gap"), self._rows)
            suites["gap"] = _mean_over(score(gap_rows), "gap")
        absent = AttackAccuracy(**vars(Accuracy.of(0, 0)), distinct=0)
        groups = dict.fromkeys(self._codes, absent) | scores.groups
        return replace(scores, groups=groups, suites=suites, n=str(self._numbers))


class EuclidSuite(Suite):
    """Scale s means m from s to 2s, and 1e3 means m up to 1,000."""

    axis = "scales"
    label = "is_pythagorean"

    def __init__(self, name: str, options: SuiteOptions) -> None:
        if options.scale_of_c:
            raise UsageError("--scale-of-c is for hnd. For euclid, a scale is the size of m.")
        numbers = numbers_at(parse_number(name))
        self.name, self._rows = name, options.rows
        self._m = RowRange(max(2, numbers.start), max(3, numbers.stop))
        self._euclid = Euclid.configure({"m": self._m, "attacks": options.attacks or "all"})
        self.recipe = self._euclid.recipe

    def rows(self) -> pa.Table:
        tables = [self._rows_of(NO_ATTACK, _TRUE_ROWS_FACTOR * self._rows, positives=1)]
        tables += [
            self._rows_of(name, self._rows, positives=0, attacks=name)
            for name in self._euclid.attacks
        ]
        return _shuffle(tables)

    def most_digits(self) -> int:
        return len(str(2 * self._m.stop**2 * (parse_range(self._euclid.k).stop - 1)))

    def _rows_of(self, name: str, rows: int, **options: object) -> pa.Table:
        generator = Euclid.configure(options | {"m": self._m}, seed=key("suite", name) % 2**64)
        return generator.table(RowRange(1, 1 + rows))


_SUITES: dict[str, Callable[[str, SuiteOptions], Suite]] = {
    Hnd.name: ScaleSuite,
    Euclid.name: EuclidSuite,
}


def suites_by_scale(options: SuiteOptions, recipe: Recipe | None) -> list[Suite]:
    """Of the generator that is asked for, else of the model's own if it has any, else of hnd."""
    own = recipe.generator if recipe and recipe.generator in _SUITES else Hnd.name
    if (generator := options.generator or own) not in _SUITES:
        raise unknown("generator with suites by scale", generator, _SUITES)
    if options.options:
        raise UsageError(
            "A scale's suite is fixed. For other options, build a dataset to score on."
        )
    return [_SUITES[generator](name, options) for name in listed(options.scale or "")]


def _mean_over(scores: Scores, suite_name: str) -> float | None:
    """The mean accuracy on a suite's attacks, as far as they were scored."""
    assert isinstance(scores, TripleScores)
    found = [scores.groups[c].accuracy or 0 for c in expand(suite_name) if c in scores.groups]
    return sum(found) / len(found) if found else None


def suite(numbers: RowRange, attacks: Iterable[str], rows: int) -> pa.Table:
    """An attack has the same rows whichever others are chosen, and none where it cannot apply."""
    tables = [_rows_of(NO_ATTACK, numbers, _TRUE_ROWS_FACTOR * rows, positives=1)]
    tables += [
        _rows_of(code, numbers, rows, positives=0, attacks=code)
        for code in attacks
        if ATTACKS[code].least_n < numbers.stop
    ]
    return _shuffle(tables)


def _shuffle(tables: list[pa.Table]) -> pa.Table:
    """So that neither a row's place nor its batch tells its label."""
    table = pa.concat_tables(tables)
    return table.take(shuffled(table.num_rows, "suite"))


def _rows_of(name: str, numbers: RowRange, rows: int, **options: object) -> pa.Table:
    # Where an attack begins inside the range, n is drawn from there on.
    start = max(numbers.start, ATTACKS[name].least_n if name in ATTACKS else 1)
    options["n"] = RowRange(start, numbers.stop)
    generator = Hnd.configure(options, seed=key("suite", name) % 2**64)
    tables: list[pa.Table] = []
    while sum(map(len, tables)) < rows and len(tables) < _MAX_DRAWS:
        first = 1 + rows * len(tables)
        table = generator.table(RowRange(first, first + rows))
        tables.append(table.filter(pc.equal(table["attack"], name)))
    return pa.concat_tables(tables).slice(0, rows)

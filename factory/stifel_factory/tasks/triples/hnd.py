"""The hard-negative dataset: Stifel triples, mixed with attacks on them."""

import itertools
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from stifel_factory.core.arrays import (
    flags,
    from_numpy,
    from_texts,
    in_blocks,
    interleaved,
    picked,
    to_numpy,
    whole,
)
from stifel_factory.core.digits import Quadratic, quadratic_text, successor_of_even
from stifel_factory.core.errors import UsageError
from stifel_factory.core.limbs import (
    Limbs,
    limbs_of,
    limbs_to_text,
    plus,
    sum_of_products,
    to_integers,
)
from stifel_factory.core.randomness import fractions, limbs_below, random_bits
from stifel_factory.core.ranges import RowRange, parse_decimal, parse_number, parse_range
from stifel_factory.tasks.base.generator import Generator
from stifel_factory.tasks.base.task import Row
from stifel_factory.tasks.triples.attacks.catalogue import (
    ATTACKS,
    NO_ATTACK,
    Attack,
    TrueTriple,
    expand,
)
from stifel_factory.tasks.triples.definitions import (
    LABELS,
    SIDES,
    Triple,
    is_pythagorean,
    is_stifel,
    stifel_triple,
)
from stifel_factory.tasks.triples.stifel import stifel_columns

_BLOCK_DIGITS = 2**18
_PROBED_ROWS = 1000
_MAX_ATTACKS = 255


class Hnd(Generator):
    """Stifel triples and hard negatives, with both labels."""

    name = "hnd"
    task = "triples"

    attacks: tuple[str, ...] = Field(expand("all"), min_length=1)
    """Codes, aliases or the suites all, paper, gap, true, PA, AR, ST, joined by commas."""
    positives: float = Field(0.5, ge=0, le=1)
    """The share of true triples."""
    n: str | None = None
    """A RANGE that each row's n is drawn from. By default n is the row's index."""
    delta: str | None = None
    """In place of attacks, move c by exactly this much, such as 1000."""
    relative_delta: str | None = None
    """In place of attacks, move c by this share of it, such as 1e-6, and by at least 1."""

    def rows(self, start: int, stop: int) -> pa.Table:
        digits = len(str(self._n_range.stop if self._n_range else stop))
        return in_blocks(self._block, start, stop, _BLOCK_DIGITS // digits)

    def check(self, index: int, row: Row) -> bool:
        numbers, labels = (int(row[name]) for name in ("n", *SIDES)), (row[name] for name in LABELS)
        return bool(self._is_right(index, *numbers, *labels, *self._claims[row["attack"]]))

    def validate_range(self, rows: RowRange) -> None:
        numbers = self._n_range or rows
        # Above its least n, an attack fails to apply only here and there.
        probed = range(numbers.stop - 1, max(numbers.start, numbers.stop - _PROBED_ROWS) - 1, -1)
        if self.positives < 1 and not any(
            attack.apply(TrueTriple(n, 0)) for n in probed for attack in self._chosen
        ):
            needs = ", ".join(f"{a.code} needs n >= {a.least_n:,}" for a in self._chosen)
            raise UsageError(
                f"No chosen attack applies for n in {numbers.brief}: {needs}. "
                "Widen the range or choose other attacks."
            )

    @property
    def user_code(self) -> list[Callable[..., Any]]:
        functions = [attack.user_function for attack in self._chosen]
        return [*super().user_code, *filter(None, functions)]

    def _block(self, start: int, stop: int) -> pa.Table:
        count, unattacked = stop - start, len(self._chosen)
        attacked = fractions(random_bits(self.seed, "label", start, stop)) >= self.positives
        drawn = random_bits(self.seed, "attack", start, stop) % len(self._chosen)
        choices = np.where(attacked, drawn, unattacked).astype(np.uint8)

        # Rows are made attack by attack, which the interpreter runs faster, and put back in order.
        order, untouched = np.split(np.argsort(choices, kind="stable"), [attacked.sum()])
        n_column, true_sides = self._true_triples(start, stop, untouched)
        numbers = to_integers(n_column.take(from_numpy(order)))
        row_bits = random_bits(self.seed, "dice", start, stop)[order].tolist()
        made = self._make(numbers, choices[order].tolist(), row_bits)
        choices[order] = made.choices
        holds = np.ones(count, bool), np.ones(count, bool)
        holds[0][order], holds[1][order] = made.stifel, made.pythagorean

        columns = {
            side: interleaved([from_texts(texts), true_sides[side]], [order, untouched])
            for side, texts in zip(SIDES, made.sides, strict=True)
        }
        codes = [*(attack.code for attack in self._chosen), NO_ATTACK]
        columns |= {"n": n_column, "attack": picked(codes, choices)}
        return pa.table(columns | dict(zip(LABELS, map(from_numpy, holds), strict=True)))

    def _true_triples(
        self, start: int, stop: int, rows: NDArray[np.intp]
    ) -> tuple[pa.StringArray, dict[str, pa.StringArray]]:
        """Every row's n, and the Stifel triples of some rows."""
        if span := self._n_range:
            n = limbs_below(random_bits(self.seed, "n", start, stop), span.rows)
            n = plus(n, span.start, largest=2 * span.stop)
            return limbs_to_text(n), _stifel_sides(n[:, rows])
        sides = stifel_columns(start, stop)
        n_column = quadratic_text(Quadratic(start, 1), stop - start)
        return n_column, {side: sides[side].take(from_numpy(rows)) for side in SIDES}

    def _needs_no_check(self, start: int, batch: pa.Table) -> NDArray[np.bool_]:
        """On arrays of Python's integers, which share no arithmetic with the limbs."""
        numbers = (np.array(to_integers(batch[name]), object) for name in ("n", *SIDES))
        codes = whole(batch["attack"]).dictionary_encode()
        claims = np.array([self._claims[code] for code in codes.dictionary.to_pylist()])
        indices = None if self._n_range else np.arange(batch.num_rows).astype(object) + start
        labels = (flags(whole(batch[name])) for name in LABELS)
        claimed = claims.T[:, to_numpy(codes.indices, np.int32)]
        return np.asarray(self._is_right(indices, *numbers, *labels, *claimed), bool)

    def _is_right(self, index: Any, *row: Any) -> Any:
        """For one row, or for arrays of them. Among truth values, x <= y says that x implies y."""
        n, a, b, c, stifel, pythagorean, unattacked, keeps_gap, keeps_equation = row
        span, gap = self._n_range, c - b
        squares_add_up, gap_is_one = a * a == gap * (c + b), gap == 1
        return (
            ((n >= span.start) & (n < span.stop) if span else n == index)
            & (a > 0)
            & (b > 0)
            & (c > 0)
            & (pythagorean == squares_add_up)
            & (stifel == (squares_add_up & gap_is_one))
            & (stifel == unattacked)
            & (unattacked <= (a == 2 * n + 1))
            & (keeps_gap <= gap_is_one)
            & (keeps_equation <= squares_add_up)
        )

    def _make(self, numbers: Iterable[int], choices: list[int], row_bits: list[int]) -> "_Made":
        functions = [attack.apply for attack in self._chosen]
        made = _Made(([], [], []), choices, bytearray(len(choices)), bytearray(len(choices)))
        add_a, add_b, add_c = (texts.append for texts in made.sides)
        true = TrueTriple(1, 0)
        for row, n, choice, word in zip(itertools.count(), numbers, choices, row_bits):
            true.reset(n, word)
            triple = functions[choice](true)
            if triple is None:
                choices[row], triple = self._draw_again(true)
            a, b, c = triple
            if a * a == (c - b) * (c + b):  # few rows pass, and only those need the full tests
                made.stifel[row] = is_stifel(a, b, c)
                made.pythagorean[row] = is_pythagorean(a, b, c)
            add_a(f"{a}")
            add_b(f"{b}")
            add_c(f"{c}")
        return made

    def _draw_again(self, true: TrueTriple) -> tuple[int, Triple]:
        untried = list(range(len(self._chosen)))
        while untried:
            choice = untried.pop(true.below(len(untried)))
            if triple := self._chosen[choice].apply(true):
                return choice, triple
        return len(self._chosen), stifel_triple(true.n)

    @cached_property
    def _chosen(self) -> list[Attack]:
        if self.delta is None and self.relative_delta is None:
            return [ATTACKS[code] for code in self.attacks]
        least, share = int(self.delta or 1), Fraction(self.relative_delta or 0)

        def move_c(t: TrueTriple) -> Triple:
            return t.a, t.b, t.moved(t.c, max(least, t.c * share.numerator // share.denominator), 1)

        return [Attack("delta", move_c)]

    @cached_property
    def _claims(self) -> dict[str, tuple[bool, bool, bool]]:
        """What each code says of a row: that it is unattacked, has c - b = 1, is Pythagorean."""
        attacked = {a.code: (False, "gap" in a.suites, "true" in a.suites) for a in self._chosen}
        return attacked | {NO_ATTACK: (True, True, True)}

    @cached_property
    def _n_range(self) -> RowRange | None:
        return None if self.n is None else parse_range(self.n)

    @field_validator("attacks", mode="before")
    @classmethod
    def _expand_attacks(cls, names: Any) -> tuple[str, ...]:
        return expand(names)

    @field_validator("n", mode="before")
    @classmethod
    def _format_range(cls, given: Any) -> str | None:
        return None if given is None else str(parse_range(given))

    @field_validator("delta", "relative_delta", mode="before")
    @classmethod
    def _format_size(cls, given: Any, info: Any) -> str | None:
        if given is None:
            return None
        size = (parse_number if info.field_name == "delta" else parse_decimal)(str(given))
        if size <= 0:
            raise ValueError("it must be above 0")
        return str(size)

    @model_validator(mode="after")
    def _one_kind_of_negative(self) -> Self:
        if (self.attacks != expand("all")) + bool(self.delta) + bool(self.relative_delta) > 1:
            raise ValueError("give only one of attacks, delta and relative_delta")
        if len(self._chosen) > _MAX_ATTACKS:  # which also sends a user's attacks to the workers
            raise ValueError(f"give at most {_MAX_ATTACKS} attacks")
        return self


class _Made(NamedTuple):
    sides: tuple[list[str], list[str], list[str]]
    choices: list[int]
    """The attack that was used."""
    stifel: bytearray
    pythagorean: bytearray


def _stifel_sides(n: Limbs) -> dict[str, pa.StringArray]:
    """a = 2n + 1 and b = 2n(n + 1)."""
    one = limbs_of([1], len(n))
    a = limbs_to_text(2 * n + one)
    b = limbs_to_text(2 * sum_of_products((n, n + one)))
    return {"a": a, "b": b, "c": successor_of_even(b)}

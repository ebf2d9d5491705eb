"""Lines of two operands, such as 47*36=1692, written and checked a column at a time."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stifel_factory.core.arrays import flags, from_numpy, in_blocks, joined, picked
from stifel_factory.core.limbs import longest, to_integers
from stifel_factory.core.ranges import MAX_NUMBER_DIGITS
from stifel_factory.tasks.arithmetic.columns import calculate
from stifel_factory.tasks.arithmetic.language import LANGUAGE
from stifel_factory.tasks.base.splits import COLUMNS, SPLITS
from stifel_factory.tasks.base.task import Row
from stifel_factory.tasks.expressions.generator import NumericCorpus
from stifel_factory.tasks.expressions.twins import first_twin_of_pairs

_BLOCK_DIGITS = 2**21
_BLOCK_ROWS = 2**15
_NUMBER = r"^-?[0-9]+$"
_PAIR = r"^0*(?P<left>[0-9]+)(?P<operator>[-+*/])0*(?P<right>[0-9]+)=$"


class Pairs(NumericCorpus):
    """A corpus whose lines have two operands."""

    if TYPE_CHECKING:  # each generator has its own default
        pad: bool
        pad_operands: bool

    def rows(self, start: int, stop: int) -> Mapping[str, Any]:
        table = in_blocks(self._block, start, stop, self._block_rows)
        return dict(zip(COLUMNS, table.columns, strict=True))

    def _block(self, start: int, stop: int) -> pa.Table:
        raise NotImplementedError

    def _lines(
        self, operator: str, left: pa.StringArray, right: pa.StringArray
    ) -> tuple[pa.StringArray, pa.StringArray]:
        """Return the prompts and the answers."""
        negative, answers = calculate(operator, left, right)
        if self.pad:
            answers = pc.ascii_lpad(answers, self._result_width, "0")
        if self.reverse:
            answers = pc.binary_reverse(answers.view(pa.binary())).view(pa.string())
        if negative.any():
            answers = joined(picked(("", "-"), negative), answers)
        if self.pad_operands:
            width = len(str(self._largest_operand))
            left, right = (pc.ascii_lpad(column, width, "0") for column in (left, right))
        return joined(left, operator, right, "="), answers

    def _splits_of_pairs(
        self, operators: pa.StringArray | str, left: pa.StringArray, right: pa.StringArray
    ) -> NDArray[np.intp]:
        if self.holdout == "twins":
            return self._splits_of(*first_twin_of_pairs(left, operators, right))
        return self._splits_of(left, operators, right)

    def _is_in_its_split(self, index: int, row: Row) -> bool:
        if self._splits_follow_expressions:
            return bool(row["split"] == self._split_of(LANGUAGE, LANGUAGE.parse(row["prompt"])))
        return super()._is_in_its_split(index, row)

    def _needs_no_check(self, start: int, batch: pa.Table) -> NDArray[np.bool_]:
        """Check with Python's integers, independently of `calculate`, which wrote the rows."""
        prompts, answers, groups, splits = (batch[name].combine_chunks() for name in COLUMNS)
        pairs = pc.extract_regex(prompts, _PAIR)
        plain = flags(pairs.is_valid()) & flags(pc.match_substring_regex(answers, _NUMBER))
        if not plain.any() or max(longest(prompts), longest(answers)) > MAX_NUMBER_DIGITS:
            return super()._needs_no_check(start, batch)
        pairs, answers, groups, splits = (
            column.filter(from_numpy(plain)) for column in (pairs, answers, groups, splits)
        )
        left, operators, right = pairs.flatten()
        written = answers.to_pylist()
        if self.reverse:
            written = ["-" + text[:0:-1] if text[0] == "-" else text[::-1] for text in written]
        fits, functions = self._fits, {sign: op.apply for sign, op in LANGUAGE.binary.items()}
        x, y = map(to_integers, (left, right))
        rows = zip(x, operators.to_pylist(), y, written, groups.to_pylist(), strict=True)
        sound = np.array(
            [
                functions[sign](a, b) == int(answer) and fits(group, a, sign, b)
                for a, sign, b, answer, group in rows
            ]
        )
        if not self._splits_follow_expressions:
            turns = self._splits_in_turn(start, start + batch.num_rows)[plain]
            sound &= flags(pc.equal(splits, picked(SPLITS, turns)))
        if self._splits_follow_expressions or self.holdout != "original":
            owners = self._splits_of_pairs(operators, left, right)
            sound &= flags(pc.equal(splits, picked(SPLITS, owners)))
        plain[plain] = sound
        return plain

    def _fits(self, group: str, left: int, operator: str, right: int) -> bool:
        """Whether the options allow these operands in this group."""
        raise NotImplementedError

    @property
    def _splits_follow_expressions(self) -> bool:
        """Whether a hash of the expression chooses the split, rather than the row's index."""
        raise NotImplementedError

    @property
    def _block_rows(self) -> int:
        return min(_BLOCK_ROWS, _BLOCK_DIGITS // len(str(self._largest_operand)))

    @property
    def _largest_operand(self) -> int:
        return self.operand_range.stop - 1

    @property
    def _result_width(self) -> int:
        raise NotImplementedError

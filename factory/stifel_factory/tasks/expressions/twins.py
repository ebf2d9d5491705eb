"""Twins: expressions that differ only in the order of a commutative operator's operands."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stifel_factory.core.arrays import flags, from_numpy, from_texts, to_numpy, whole
from stifel_factory.core.randomness import Bits, key, keys
from stifel_factory.tasks.expressions.language import Expression, Language, Node

COMMUTATIVE = frozenset({"+", "*", "AND", "OR", "XOR", "NAND", "NOR"})

_PAIR = r"^(?P<left>[0-9]+)(?P<operator>[-+*/])(?P<right>[0-9]+)=$"


def first_twin(language: Language, expression: Expression) -> Expression:
    """Return the twin that stands for all others: its operands are sorted by their text."""
    if not isinstance(expression, Node):
        return expression
    operands = [first_twin(language, operand) for operand in expression.operands]
    if expression.operator in COMMUTATIVE:
        operands.sort(key=language.format)
    return Node(expression.operator, tuple(operands))


def first_twin_of_pairs(
    left: pa.StringArray, operators: pa.StringArray | str, right: pa.StringArray
) -> tuple[pa.StringArray, pa.StringArray | str, pa.StringArray]:
    """Return the first twins of whole columns of two operands."""
    swap = pc.and_(pc.is_in(operators, from_texts(sorted(COMMUTATIVE))), pc.greater(left, right))
    return pc.if_else(swap, right, left), operators, pc.if_else(swap, left, right)


def twin_hashes(language: Language, prompts: pa.ChunkedArray) -> Bits:
    """Hash each prompt's first twin. The numbers must have no leading zeros."""
    texts, hashes = whole(prompts), np.empty(len(prompts), np.uint64)
    pairs = pc.extract_regex(texts, _PAIR)
    plain = flags(pairs.is_valid())
    hashes[plain] = keys(last=first_twin_of_pairs(*pairs.drop_null().flatten()))[:, 1]
    others = texts.filter(from_numpy(~plain)).dictionary_encode()
    distinct = [_hash_of(language, prompt) for prompt in others.dictionary.to_pylist()]
    hashes[~plain] = np.array(distinct, np.uint64)[to_numpy(others.indices, np.int32)]
    return hashes


def _hash_of(language: Language, prompt: str) -> int:
    with suppress(ValueError):  # a plugin's prompt that is no expression has no twin
        prompt = language.format(first_twin(language, language.parse(prompt)))
    return key(prompt) % 2**64

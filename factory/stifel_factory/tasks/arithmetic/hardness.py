"""The definition of a hard row, independent of the code that draws such rows."""

from itertools import zip_longest

HARD = " hard"
"""What follows the operator in the group of a hard row."""


def is_hard(operator: str, left: int, right: int) -> bool:
    columns = len(str(max(left, right)))
    if columns < 2:
        return False
    if operator in "*/":
        return _has_a_run(str(left)) and _has_a_run(str(right))
    if operator == "-" and 2 * len(str(abs(left - right))) <= columns:
        return True
    return 2 * _longest_chain(operator, max(left, right), min(left, right)) >= columns


def _longest_chain(operator: str, larger: int, smaller: int) -> int:
    """Count the columns of the longest carry or borrow: its own, and those that pass it on."""
    longest = chain = 0
    for x, y in zip_longest(*(map(int, str(n)[::-1]) for n in (larger, smaller)), fillvalue=0):
        excess = x + y - 9 if operator == "+" else y - x
        chain = 1 if excess > 0 else chain + 1 if excess == 0 and chain else 0
        longest = max(longest, chain)
    return longest


def _has_a_run(digits: str) -> bool:
    half = (len(digits) + 1) // 2
    return len(digits) == 1 or "9" * half in digits or "0" * half in digits

"""A user's triples as rows. Their labels are computed, and compared with those given."""

from typing import ClassVar

from stifel_factory.core.errors import UsageError
from stifel_factory.tasks.base.importer import Converted, Importer, Record, unquote
from stifel_factory.tasks.triples.attacks.catalogue import NO_ATTACK
from stifel_factory.tasks.triples.definitions import LABELS, SIDES, is_pythagorean, is_stifel
from stifel_factory.tasks.triples.numbers import read_whole_number

_TRUTH = {
    word: truth
    for truth, words in ((True, "true t yes y 1 1.0"), (False, "false f no n 0 0.0"))
    for word in words.split()
}


class TriplesImporter(Importer):
    task = "triples"
    columns: ClassVar = dict.fromkeys(SIDES, ())
    extras = ("attack", *LABELS)
    bare_numbers = True
    forms = "triples: three numbers a line, or the columns a, b and c"
    checked = "label"

    def __init__(self, reversed_answers: bool = False, split: str | None = None) -> None:
        if split is not None:
            raise UsageError(
                "Triples have no splits: a test set is a dataset of its own. Leave --split out."
            )

    def convert(self, record: Record) -> Converted:
        a, b, c = (read_whole_number(record[side]) for side in SIDES)
        labels = {"is_stifel": is_stifel(a, b, c), "is_pythagorean": is_pythagorean(a, b, c)}
        wrong = [
            f"{name} should be {value}"
            for name, value in labels.items()
            if _TRUTH.get(unquote(str(record.get(name))).casefold(), value) != value
        ]
        named = unquote(str(record.get("attack") or NO_ATTACK)).encode(errors="replace").decode()
        attack = NO_ATTACK if labels["is_stifel"] else "imported" if named == NO_ATTACK else named
        sides = {"a": str(a), "b": str(b), "c": str(c)}
        return Converted({**sides, "attack": attack, **labels}, " and ".join(wrong) or None)

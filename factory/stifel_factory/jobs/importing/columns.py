"""Which task a file's columns belong to, and which of them is which."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

from stifel_factory.core.errors import UsageError, shorten, unknown
from stifel_factory.jobs.importing.source import BadLineError, Cells, require_short
from stifel_factory.tasks.base.importer import Importer, Record, unquote

Kind = type[Importer]


class Columns:
    def __init__(self, kinds: Sequence[Kind], chosen: Mapping[str, str]) -> None:
        """`chosen` has the file's names for some of a task's columns."""
        self.chosen = dict(zip(chosen, folded(chosen.values()), strict=True))
        known = dict.fromkeys(column for kind in kinds for column in _every_column(kind))
        if strange := [column for column in chosen if column not in known]:
            raise unknown("column", strange[0], known)
        self.kinds = [kind for kind in kinds if set(chosen) <= set(_every_column(kind))]
        if not self.kinds:
            raise UsageError(f"No task has all of the columns {', '.join(chosen)}.")
        self._places: Callable[..., dict[str, int]] = lru_cache(64)(self._find_places)

    def found(self, kind: Kind, names: Sequence[str]) -> list[str]:
        """The names that stand for the columns of an example, one for each that is there."""
        return [keys[0] for column in kind.columns if (keys := self._keys(kind, column, names))]

    def is_complete(self, kind: Kind, names: Sequence[str]) -> bool:
        return all(self._keys(kind, c, names) for c in kind.columns if c not in kind.computed)

    def choose(self, first: Cells) -> Kind:
        """The task of a file, by its first example. Its own names count before the usual others."""
        names = folded(first.names)

        def merit(kind: Kind) -> tuple[float, ...]:
            own = {self.chosen.get(column, column) for column in kind.columns} <= set(names)
            share = len(self.found(kind, names)) / len(kind.columns)
            try:
                record = self.record(kind, first)
            except BadLineError:
                return own, False, share, False
            try:
                kind().convert(record)
            except ValueError:
                return own, False, share, kind.claims(record)
            # A good prompt and answer beside columns of numbers are a corpus, with its operands.
            return own, True, share, not kind.bare_numbers

        best = max(self.kinds, key=merit)
        if not self.found(best, names):
            raise BadLineError(
                first.number,
                f"none of its columns ({shorten(', '.join(first.names))}) is known. "
                "--columns says which is which",
            )
        return best

    def record(self, kind: Kind, cells: Cells) -> Record:
        try:
            places = self._places(kind, cells.names)
        except ValueError as error:
            raise BadLineError(cells.number, error) from None
        record = {}
        for column, place in places.items():
            value = cells.values[place]
            if isinstance(value, list) and len(value) == 1:  # the only accepted answer
                value = value[0]
            if isinstance(value, str):
                require_short(cells.number, value)
            elif isinstance(value, float) and column in kind.columns and not kind.verbatim:
                cause = f"the column {cells.names[place]} holds floats, which may have lost digits"
                raise BadLineError(cells.number, f"{cause}. Save it as strings or integers")
            record[column] = value
        return record

    def _keys(self, kind: Kind, column: str, names: Sequence[str]) -> list[str]:
        """The file's names that may stand for `column`."""
        if column in self.chosen:
            return [name for name in names if name == self.chosen[column]]
        free = [name for name in names if name not in self.chosen.values()]
        others = kind.columns.get(column, ())
        return [name for name in free if name == column] or [n for n in free if n in others]

    def _find_places(self, kind: Kind, given: tuple[str, ...]) -> dict[str, int]:
        names, places = folded(given), {}
        for column in _every_column(kind):
            keys = self._keys(kind, column, names)
            if len(keys) > 1 and column in kind.columns:
                if len(set(keys)) == 1:
                    raise ValueError(f"the column {shorten(keys[0])} comes twice")
                raise ValueError(
                    f"the {column} may be {' or '.join(keys)}. "
                    f"Choose, as in --columns {column}={keys[0]}"
                )
            if keys:
                places[column] = len(names) - 1 - names[::-1].index(keys[0])
            elif column in self.chosen or (column in kind.columns and column not in kind.computed):
                raise ValueError(
                    f"the column {shorten(self.chosen.get(column, column))} is missing from "
                    f"{shorten(', '.join(given))}. Name another with --columns {column}=KEY"
                )
        return places


def folded(names: Iterable[str]) -> list[str]:
    return [unquote(name).casefold() for name in names]


def _every_column(kind: Kind) -> tuple[str, ...]:
    return (*kind.columns, *kind.extras)

"""A user's own rows. The recipe names them by a hash, and only an import can supply them."""

from pathlib import Path
from typing import Self

import pyarrow as pa
from pydantic import PrivateAttr

from stifel_factory.core.errors import DataError
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.generator import Generator


class Imported(Generator):
    seeded = False
    regenerable = False

    source: str
    """A SHA-256 of the imported rows, so that no import can reuse another's shards."""

    _spool: Path | None = PrivateAttr(None)

    def reading(self, spool: Path) -> Self:
        """Serve rows from an Arrow file."""
        self._spool = spool
        return self

    def rows(self, start: int, stop: int) -> pa.Table:
        if self._spool is None:
            raise DataError("Imported rows cannot be regenerated. Import the file again.")
        with pa.memory_map(str(self._spool)) as file:
            return pa.ipc.open_file(file).read_all().slice(start - 1, stop - start)


class ImportedTriples(Imported):
    name = "imported-triples"
    task = "triples"


class ImportedArithmetic(Imported):
    name = "imported-arithmetic"
    task = "arithmetic"


class ImportedBoolean(Imported):
    name = "imported-boolean"
    task = "boolean"


class ImportedText(Imported):
    name = "imported-text"
    task = "text"


IMPORTED = {
    kind.task: kind for kind in (ImportedTriples, ImportedArithmetic, ImportedBoolean, ImportedText)
}


def is_import(recipe: Recipe) -> bool:
    return any(recipe.generator == kind.name for kind in IMPORTED.values())

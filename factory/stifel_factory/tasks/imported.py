"""The generators of imported rows. A recipe names the rows by a hash, and cannot make them."""

import mmap
from typing import IO, Self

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

    _spool: IO[bytes] | None = PrivateAttr(None)

    def reading(self, spool: IO[bytes]) -> Self:
        """Serve rows from an open Arrow file."""
        self._spool = spool
        return self

    def rows(self, start: int, stop: int) -> pa.Table:
        if self._spool is None:
            raise DataError("Imported rows cannot be regenerated. Import the file again.")
        # Mapped anew each time, so that only the rows in use count as memory.
        mapped = pa.py_buffer(mmap.mmap(self._spool.fileno(), 0, access=mmap.ACCESS_READ))
        return pa.ipc.open_file(mapped).read_all().slice(start - 1, stop - start)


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


class ImportedPendulum(Imported):
    name = "imported-pendulum"
    task = "pendulum"


class ImportedCustom(Imported):
    name = "imported-custom"
    task = "custom"


IMPORTED = {kind.task: kind for kind in Imported.__subclasses__()}


def is_import(recipe: Recipe) -> bool:
    return any(recipe.generator == kind.name for kind in IMPORTED.values())

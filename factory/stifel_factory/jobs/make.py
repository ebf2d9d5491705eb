"""The work of a build or a repair: make one shard, check it and write it."""

import hashlib
import socket
import time
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from stifel_factory.core.errors import DataError
from stifel_factory.core.ranges import SHARD_ROWS, RowRange
from stifel_factory.core.recipe import Recipe
from stifel_factory.dataset import ShardError, ShardReader
from stifel_factory.jobs.attempts import Later, settle
from stifel_factory.shards import parquet
from stifel_factory.shards.digest import content_digest
from stifel_factory.shards.folder import Folder
from stifel_factory.shards.manifest import Entry, Spec, shard_name
from stifel_factory.tasks.base.generator import Generator

_SAMPLE_ROWS = 10_000


class ShardRequest(NamedTuple):
    ordinal: int
    recorded: Entry | None = None
    """If the shard has been made before, it must come out the same."""
    present: bool = True
    """Whether a file may lie in its place."""
    unsealed: Entry | None = None
    """From a record without a checksum. It counts only if the shard is found to match it."""


class Made(NamedTuple):
    ordinal: int
    entry: Entry
    staged: str | None
    """The file to commit; None for a virtual shard, or one that is in place already."""
    reused: bool


class Estimate(NamedTuple):
    seconds_a_shard: float
    bytes_a_row: float


@dataclass(frozen=True)
class ShardMaker:
    generator: Generator
    folder: Folder
    spec: Spec

    def __call__(self, order: ShardRequest) -> Made:
        return settle(self.make(order))

    def make(self, order: ShardRequest) -> Made | Later[Made]:
        if fault := recipe_mismatch(self.generator, self.spec.recipe):  # one that joined late
            raise DataError(f"A worker on {socket.gethostname()} cannot take this job: {fault}")
        ordinal, recorded, present, unsealed = order
        if present and unsealed and self._already_in_place(ordinal, unsealed) == unsealed:
            return Made(ordinal, unsealed, None, reused=True)
        rows = self.spec.range.shard(ordinal)
        table = self.generator.table(rows)
        self._spot_check(rows, table)
        entry = Entry(rows=rows.rows, digest=content_digest(table))
        if recorded and recorded.digest != entry.digest:
            raise not_the_recipes_rows(self.folder, ordinal)
        if self.spec.storage == "virtual":
            return Made(ordinal, entry, None, reused=entry in (recorded, unsealed))
        in_place = self._already_in_place(ordinal, entry) if present else None
        # A file whose hash was recorded must still have it, even if its rows are unharmed.
        if in_place and (recorded is None or recorded.sha256 in (None, in_place.sha256)):
            return Made(ordinal, in_place, None, reused=True)
        footer = parquet.Footer.of(self.spec.recipe, rows, entry.digest)
        content = memoryview(parquet.encode(table, footer))
        return Later(partial(self._write, order, _with_file(entry, content), content))

    def _write(self, order: ShardRequest, entry: Entry, content: memoryview) -> Made:
        claimed = not order.present and self.folder.claim(order.ordinal, content)
        staged = None if claimed else self.folder.stage(content)
        return Made(order.ordinal, entry, staged, reused=False)

    def preflight(self) -> str | None:
        if self.spec.storage == "stored" and not self.folder.is_the_writers():
            return not_shared(self.folder)
        return recipe_mismatch(self.generator, self.spec.recipe)

    def _spot_check(self, rows: RowRange, table: pa.Table) -> None:
        last = rows.rows - 1
        for offset in {0, last // 3, 2 * last // 3, last}:
            if wrong := self.generator.first_wrong_row(rows.start + offset, table.slice(offset, 1)):
                raise DataError(f"The generator {self.generator.name} fails its check: {wrong}")

    def _already_in_place(self, ordinal: int, entry: Entry) -> Entry | None:
        """A file that a killed build committed and had no time to record, if it is right."""
        try:
            if not (content := self.folder.read_shard(ordinal)):
                return None
            found = _with_file(entry, content)
            ShardReader(self.folder, self.spec).checked(ordinal, found, content)
        except (FileNotFoundError, ShardError):
            return None
        return found


def not_shared(folder: Folder) -> str:
    return f"it does not see {folder.path} as this job does. Give it the same mount or endpoint."


def recipe_mismatch(generator: Generator, recipe: Recipe) -> str | None:
    """On a worker, the generator's class is the one installed there."""
    if generator.recipe == recipe:
        return None
    return f"its {generator.recipe.difference(recipe)}. Install the same release everywhere."


def not_the_recipes_rows(folder: Folder, ordinal: int) -> DataError:
    return DataError(
        f"The recipe does not give the digest recorded for {shard_name(ordinal)} in {folder}: "
        "the dataset was altered, or its generator has changed. Build into a new folder."
    )


def estimate(generator: Generator, rows: RowRange, stored: bool) -> Estimate:
    """Time and size, from a sample of the range."""
    if rows.shard_count == 1:
        return Estimate(0, 0)  # the sample would be a good part of the job
    # Near the middle, where numbers are of typical length, but not at a round one: those pack well.
    start = rows.start + (rows.rows - _SAMPLE_ROWS) * 577 // 1021
    sample = RowRange(start, start + _SAMPLE_ROWS)
    try:
        _sample_size(generator, RowRange(start, start + 1), stored)  # loads libraries, untimed
        began = time.perf_counter()
        size = _sample_size(generator, sample, stored)
    except Exception:
        return Estimate(0, 0)  # the shard's own work reports what is wrong
    seconds = time.perf_counter() - began
    return Estimate(seconds * SHARD_ROWS / sample.rows, size / sample.rows)


def _sample_size(generator: Generator, rows: RowRange, stored: bool) -> int:
    table = generator.table(rows)
    footer = parquet.Footer.of(generator.recipe, rows, content_digest(table))
    return int(parquet.encode(table, footer).size) if stored else 0


def _with_file(entry: Entry, content: bytes | memoryview) -> Entry:
    sha256 = hashlib.sha256(content).hexdigest()
    return Entry(rows=entry.rows, digest=entry.digest, size=len(content), sha256=sha256)

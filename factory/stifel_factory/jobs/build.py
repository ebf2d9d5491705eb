"""`build`: make the shards of a recipe over a range, and finish with the manifest."""

import math
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from stifel_factory.core.errors import DataError, UsageError
from stifel_factory.core.files import PathLike, explain_os_errors
from stifel_factory.core.progress import Progress, format_bytes, log
from stifel_factory.core.ranges import SHARD_ROWS, RangeLike, RowRange, parse_range
from stifel_factory.jobs.make import (
    Estimate,
    ShardMaker,
    ShardRequest,
    estimate,
    not_the_recipes_rows,
)
from stifel_factory.jobs.placement import PlacementArguments
from stifel_factory.jobs.plan import Plan, make_plan, refuse_foreign_folder
from stifel_factory.jobs.repair import mend_card
from stifel_factory.jobs.runner import Failure, Placement, map_shards
from stifel_factory.jobs.shard_size import require_shards_fit, within_memory
from stifel_factory.shards.digest import content_digest
from stifel_factory.shards.entries import Entries
from stifel_factory.shards.folder import Folder
from stifel_factory.shards.manifest import Entry, Manifest, Spec, require_buildable
from stifel_factory.shards.signature import SigningKey
from stifel_factory.tasks.base.generator import Generator
from stifel_factory.tasks.base.registry import find_generator

_SECONDS_BETWEEN_RECORDS = 1.0
_MAX_FAILURES = 100
_MANIFEST_BYTES_A_SHARD = 400  # with its line in the journal


@dataclass(frozen=True)
class BuildResult:
    path: Path | str
    """A string for s3://."""
    built: int
    """Shards made by this call."""
    reused: int
    """Shards that were there already."""
    rows: int
    digest: str
    seconds: float


def build(
    generator: str = "stifel",
    range: RangeLike | None = None,
    out: PathLike | None = None,
    *,
    seed: int = 0,
    options: Mapping[str, object] | None = None,
    virtual: bool = False,
    key: PathLike | None = None,
    **where: Unpack[PlacementArguments],
) -> BuildResult:
    """Build a dataset, or resume or widen the one at `out` (default shards/GENERATOR)."""
    configured, rows = resolve(generator, range, options or {}, seed)
    if seed and not configured.seeded:
        log.info("%s draws nothing at random, so the seed is ignored.", generator)
    folder = Folder(Path("shards", generator) if out is None else out)
    return build_into(folder, configured, rows, Placement(**where), virtual, key)


def resolve(
    generator: str, range: RangeLike | None, options: Mapping[str, object], seed: int
) -> tuple[Generator, RowRange]:
    """The generator and the rows that a call asks for, if they can be built."""
    configured = find_generator(generator).configure(options, seed)
    rows = configured.default_range() if range is None else parse_range(range)
    if rows is None:
        raise UsageError(f"{generator} has no end, so it needs a range, such as --range 1:+1M.")
    require_buildable(rows)
    configured.validate_range(rows)
    require_shards_fit(configured, rows)
    return configured, rows


def build_into(
    folder: Folder,
    generator: Generator,
    rows: RowRange,
    placement: Placement,
    virtual: bool = False,
    key_path: PathLike | None = None,
) -> BuildResult:
    began = time.perf_counter()
    key = None if key_path is None else SigningKey(key_path)
    with explain_os_errors(folder):
        refuse_foreign_folder(folder)
    with folder.store.sole_writer():
        folder.take_over()
        asked = Spec.of(generator.recipe, rows, "virtual" if virtual else "stored")
        plan = make_plan(folder, asked, key, reuse=generator.regenerable)
        if plan.previous and not plan.order_count and not plan.unfinished:
            manifest, built = plan.previous, 0
            mend_card(folder)
        else:
            manifest, built = _carry_out(
                plan, ShardMaker(generator, folder, plan.spec), placement, key
            )
    reused, seconds = len(manifest.shards) - built, time.perf_counter() - began
    return BuildResult(folder.path, built, reused, manifest.range.rows, manifest.digest, seconds)


def _carry_out(
    plan: Plan, maker: ShardMaker, placement: Placement, key: SigningKey | None
) -> tuple[Manifest, int]:
    folder, spec = maker.folder, plan.spec
    cost = estimate(maker.generator, spec.range, spec.storage == "stored")
    _require_space(folder, plan, cost)
    if plan.previous and plan.previous.range != spec.range:
        _require_same_generator(maker, plan.previous)
    try:
        folder.open_work()
        entries, built = _make_shards(plan, maker, placement, cost)
        manifest = Manifest.complete(spec, entries)
        kept = plan.previous.signature if plan.previous else None
        signature = key.sign(manifest.digest) if key else kept
        manifest = manifest.model_copy(update={"signature": signature})
        folder.publish(manifest)
    finally:
        folder.close_work()
    return manifest, built


def _make_shards(
    plan: Plan, maker: ShardMaker, placement: Placement, cost: Estimate
) -> tuple[Entries, int]:
    folder, rows = maker.folder, plan.spec.range
    entries, built = Entries.of(plan.reusable), 0
    failures: list[Failure] = []
    journal = _Journal(folder, plan)
    results = map_shards(
        maker.make,
        map(journal.announce, plan.orders()),
        count=plan.order_count,
        seconds_each=cost.seconds_a_shard,
        placement=within_memory(placement, maker.generator, rows),
        preflight=maker.preflight,
    )
    done = int(entries.rows.sum())
    with (
        closing(journal),
        closing(results),
        Progress("build", rows.rows, done=done) as progress,
    ):
        for made in results:
            if isinstance(made, Failure):
                failures.append(made)
                if len(failures) == _MAX_FAILURES:
                    break
                continue
            entries[made.ordinal] = made.entry
            if made.staged or made.entry != plan.recorded.get(made.ordinal):
                journal.commit(made.ordinal, made.entry, made.staged)
            built += not made.reused
            progress.advance(made.entry.rows)
    if failures:
        failures.sort(key=lambda failure: failure.item.ordinal)
        named = ", ".join(rows.shard(failure.item.ordinal).brief for failure in failures[:5])
        raise DataError(
            f"{len(failures)} of {rows.shard_count:,} shards kept failing: rows {named} "
            f"({failures[0].cause}). Mend the cause and run the same command again."
        )
    return entries, built


class _Journal:
    """Commits each shard at once, and records them in batches."""

    def __init__(self, folder: Folder, plan: Plan) -> None:
        self._folder, self._spec = folder, plan.spec
        self._pending: dict[int, Entry] = {}
        self._last_record = -math.inf  # the first shard is recorded at once, for those who follow
        # A finished dataset stays finished until something in it changes, so a job that is
        # refused before its first shard leaves it usable.
        self._begun = False
        if plan.previous is None:
            self._begin()

    def announce(self, order: ShardRequest) -> ShardRequest:
        """Before an order goes out: its worker may change the dataset without us."""
        if self._folder.store.takes_claims and self._spec.storage == "stored" and not order.present:
            self._begin()
        return order

    def _begin(self) -> None:
        if not self._begun:
            self._folder.begin(self._spec)
            self._begun = True

    def commit(self, ordinal: int, entry: Entry, staged: str | None) -> None:
        self._begin()
        if staged:
            self._folder.commit(staged, ordinal)
        self._pending[ordinal] = entry
        if time.monotonic() - self._last_record >= _SECONDS_BETWEEN_RECORDS:
            self.close()

    def close(self) -> None:
        pending, self._pending = self._pending, {}
        if pending:
            self._folder.record(self._spec, pending)
        self._last_record = time.monotonic()


def _require_space(folder: Folder, plan: Plan, cost: Estimate) -> None:
    rows = plan.spec.range
    absent = max(0, rows.shard_count - len(plan.sizes))
    needed = cost.bytes_a_row * min(rows.rows, absent * SHARD_ROWS)
    needed += _MANIFEST_BYTES_A_SHARD * rows.shard_count
    free = folder.store.free_bytes()
    if needed > free:
        raise DataError(
            f"{rows.rows:,} rows need about {format_bytes(needed)} more, and the disk of {folder} "
            f"has {format_bytes(free)} free. Free some space, narrow the range or use --virtual."
        )
    if plan.order_count > 1:
        log.info(f"Making {plan.order_count:,} shards, about {format_bytes(needed)} to store.")


def _require_same_generator(maker: ShardMaker, previous: Manifest) -> None:
    """Before widening: the old last shard may be replaced, and the new rows must continue it."""
    last = len(previous.shards) - 1
    table = maker.generator.table(previous.range.shard(last))
    if content_digest(table) != previous.shards[last].digest:
        raise not_the_recipes_rows(maker.folder, last)

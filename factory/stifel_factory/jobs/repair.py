"""Regenerate damaged shards. Only rows with the recorded digest are accepted."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass

from stifel_factory.core.errors import DataError
from stifel_factory.core.progress import log
from stifel_factory.jobs.make import Made, ShardMaker, ShardRequest, estimate
from stifel_factory.jobs.runner import Failure, Placement, map_shards
from stifel_factory.shards.entries import Entries
from stifel_factory.shards.folder import Folder
from stifel_factory.shards.manifest import Manifest, Spec, ordinal_of, shard_name
from stifel_factory.tasks.base.registry import generator_for


@dataclass(frozen=True)
class _Mender:
    """One shard that cannot be made again does not stop the others."""

    maker: ShardMaker

    def __call__(self, order: ShardRequest) -> Made | Failure:
        try:
            return self.maker(order)
        except DataError as error:
            return Failure(order, str(error))


def repair_shards(
    folder: Folder, manifest: Manifest, names: Collection[str], placement: Placement
) -> dict[str, str]:
    """Mend the named shards, under the folder's lock. Returns why not, for each that it cannot."""
    generator = generator_for(manifest.recipe)
    if not generator.regenerable:
        raise DataError("imported rows cannot be regenerated; run the same import again")
    spec = Spec.of(manifest.recipe, manifest.range, manifest.storage)
    maker, entries = ShardMaker(generator, folder, spec), Entries.of(manifest.shards)
    folder.take_over()
    sizes, ordinals = folder.data_sizes(), sorted({ordinal_of(name) or 0 for name in names})
    orders = [ShardRequest(i, entries[i], present=shard_name(i) in sizes) for i in ordinals]
    refusals = {}
    results = map_shards(
        _Mender(maker),
        orders,
        count=len(orders),
        seconds_each=estimate(generator, spec.range, stored=True).seconds_a_shard,
        placement=placement,
        preflight=maker.preflight,
    )
    folder.open_work()
    try:
        with closing(results):
            for made in results:
                if isinstance(made, Failure):
                    refusals[shard_name(made.item.ordinal)] = made.cause
                    continue
                if made.staged:
                    folder.commit(made.staged, made.ordinal)
                entries[made.ordinal] = made.entry
        # Another pyarrow writes other bytes for the same rows. Digest and signature stay.
        if len(refusals) < len(orders):
            folder.publish(manifest.model_copy(update={"shards": entries}))
    finally:
        folder.close_work()
    return refusals


def warn_of_mixed_card(folder: Folder) -> None:
    if folder.card_mixes_splits():
        log.warning(
            f"By {folder}/README.md, Hugging Face `datasets` loads held-out rows as `train`. "
            f"`factory verify {folder} --repair` mends that."
        )


def mend_card(folder: Folder) -> None:
    """Under the folder's lock."""
    if folder.card_mixes_splits():
        folder.open_work()
        try:
            folder.write_card()
        finally:
            folder.close_work()
        log.info(f"{folder}/README.md now keeps the splits apart for Hugging Face `datasets`.")

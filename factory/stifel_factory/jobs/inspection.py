"""`inspect`: what a dataset is and holds."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from stifel_factory.core.files import PathLike
from stifel_factory.core.progress import Progress
from stifel_factory.dataset import Dataset
from stifel_factory.jobs.repair import mend_leaking_card
from stifel_factory.tasks.base.scores import rows_by_value
from stifel_factory.tasks.base.splits import SPLITS

SAMPLED_SHARDS = 12

_FIRST_ROWS = 5
_CLASS_COLUMNS = ("attack", "split", "group")

Hashes = NDArray[np.uint64]
"""(rows, 2): of a prompt, and of what it shares with its twins."""


def summarise(path: PathLike, every_shard: bool = False) -> dict[str, Any]:
    dataset = Dataset(path)
    mend_leaking_card(dataset.folder)
    manifest, first = dataset.manifest, dataset.shard(0)
    columns = [field.name for field in first.schema if field.type == pa.bool_()]
    columns += [name for name in _CLASS_COLUMNS if name in first.column_names]
    return {
        "path": str(dataset.folder),
        "format_version": manifest.format_version,
        "recipe": manifest.recipe.as_json(),
        "start": manifest.start,
        "stop": manifest.stop,
        "rows": dataset.rows,
        "shards": dataset.shard_count,
        "storage": manifest.storage,
        "bytes": int(manifest.shards.sizes.sum()),
        "digest": manifest.digest,
        "public_key": manifest.signature.public_key if manifest.signature else None,
        "first_rows": first.slice(0, _FIRST_ROWS).to_pylist(),
        **_count_classes(dataset, columns, every_shard),
    }


def _count_classes(dataset: Dataset, columns: list[str], every_shard: bool) -> dict[str, Any]:
    ordinals = dataset.sample(dataset.shard_count if every_shard else SAMPLED_SHARDS)
    counts: dict[str, Counter[str]] = {name: Counter() for name in columns}
    prompts: dict[str, list[Hashes]] = defaultdict(list)
    counted = 0
    with Progress("inspect", len(ordinals), "shards") as progress:
        for ordinal in ordinals if columns else ():
            frame = pl.DataFrame(table := dataset.shard(ordinal))
            counted += frame.height
            for name in columns:
                counts[name].update(dict(frame[name].cast(pl.String).value_counts().rows()))
            if (keys := dataset.task.prompt_keys(table)) is not None:
                own = pl.Series(keys).hash().to_numpy()
                twins = dataset.task.twin_hashes(keys) if dataset.task.has_twins else own
                hashes = np.stack([own, twins], axis=1)
                for split, rows in rows_by_value(table["split"]).items():
                    prompts[split].append(hashes[rows])
            progress.advance(1)
    overlaps = {
        split: _overlap(prompts[split], prompts["train"]) for split in SPLITS[1:] if prompts[split]
    }
    return {
        "counted_rows": counted,
        "counts": {name: dict(sorted(found.items())) for name, found in counts.items()},
        "seen_in_training": {split: seen for split, (seen, _) in overlaps.items()},
        "twins_in_training": {
            split: twins for split, (_, twins) in overlaps.items() if dataset.task.has_twins
        },
    }


def _overlap(held_out: list[Hashes], training: list[Hashes]) -> tuple[float, float]:
    """The share seen in training, and the share of which only a twin was."""
    rows, trained = np.concatenate(held_out), np.concatenate([held_out[0][:0], *training])
    seen, twins = (np.isin(rows[:, kind], trained[:, kind]) for kind in (0, 1))
    return float(seen.mean()), float((twins & ~seen).mean())

"""`inspect`: what a dataset is and holds."""

from typing import Any

from stifel_factory.core.files import PathLike
from stifel_factory.dataset import ShardReader, finished_manifest

_FIRST_ROWS = 5


def summarise(path: PathLike) -> dict[str, Any]:
    folder, manifest = finished_manifest(path)
    reader = ShardReader(folder, manifest)
    return {
        "path": str(folder),
        "format_version": manifest.format_version,
        "recipe": manifest.recipe.as_json(),
        "start": manifest.start,
        "stop": manifest.stop,
        "rows": manifest.range.rows,
        "shards": len(manifest.shards),
        "storage": manifest.storage,
        "bytes": sum(entry.size or 0 for entry in manifest.shards),
        "digest": manifest.digest,
        "public_key": manifest.signature.public_key if manifest.signature else None,
        "first_rows": reader.load(0, manifest.shards[0]).slice(0, _FIRST_ROWS).to_pylist(),
    }

"""A folder of Parquet files for each split, with a card that Hugging Face `datasets` follows."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from stifel_factory.core.errors import UsageError, shorten
from stifel_factory.core.files import SYSTEM_FILES, PathLike, explain_os_errors, local_path
from stifel_factory.jobs.output import open_output, refuse_place_in_dataset, staging_name
from stifel_factory.jobs.table_file import Write, table_writer
from stifel_factory.shards.manifest import Manifest
from stifel_factory.tasks.base.splits import SPLITS

FILE_BYTES = 2**29
"""A new file is begun after this much, before compression."""

_CARD, _DATA = "README.md", "data"
_FILE_NAME = re.compile(rf"({'|'.join(SPLITS)})-[0-9]{{5,}}\.parquet")


@contextmanager
def split_folder_writer(given: PathLike, manifest: Manifest) -> Iterator[Write]:
    """The files appear together at the end, in place of those of an earlier export."""
    folder = local_path(given)
    with explain_os_errors(folder):
        _refuse_other_content(folder)
        created, staging = not folder.exists(), staging_name(folder / _DATA)
        try:
            (staging / _DATA).mkdir(parents=True)
            with ExitStack() as stack:
                files = {
                    name: stack.enter_context(_Files(staging / _DATA, name)) for name in SPLITS
                }

                def write(table: pa.Table) -> None:
                    for name, rows in _by_split(table):
                        files[name].write(rows)

                yield write
            with open_output(staging / _CARD) as out:
                out.write(_card(manifest, {name: f.rows for name, f in files.items() if f.rows}))
            if (folder / _DATA).exists():
                (folder / _DATA).rename(staging / "replaced")
            for name in (_CARD, _DATA):
                (staging / name).replace(folder / name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            if created:
                with suppress(OSError):  # it is only empty after a failure
                    folder.rmdir()


class _Files(ExitStack):
    """One split's. Its context is that of the file being written."""

    def __init__(self, folder: Path, split: str) -> None:
        super().__init__()
        self.rows = self._count = self._bytes = 0
        self._folder, self._split = folder, split

    def write(self, table: pa.Table) -> None:
        if not self._count or self._bytes >= FILE_BYTES:
            self.close()
            file = self._folder / f"{self._split}-{self._count:05}.parquet"
            self._write = self.enter_context(table_writer(file))
            self._count, self._bytes = self._count + 1, 0
        self._write(table)
        self.rows += table.num_rows
        self._bytes += table.nbytes


def _by_split(table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    if "split" not in table.column_names:
        yield SPLITS[0], table
        return
    for name in pc.unique(table["split"]).to_pylist():
        if name not in SPLITS:
            raise UsageError(
                f"The split {shorten(name)!r} is not one of {', '.join(SPLITS)}. "
                "Export to one file, whose name ends in .parquet."
            )
        yield name, table.filter(pc.equal(table["split"], name))


def _refuse_other_content(folder: Path) -> None:
    refuse_place_in_dataset(folder / _CARD)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give a folder, or a name that ends in .parquet.")
    names = _visible_names(folder)
    if names and not (
        names <= {_CARD, _DATA}
        and _is_unedited(folder / _CARD)
        and all(map(_FILE_NAME.fullmatch, _visible_names(folder / _DATA)))
    ):
        raise UsageError(
            f"{folder} holds other files, or an export that has been edited. Give a new folder."
        )


def _visible_names(folder: Path) -> set[str]:
    names = os.listdir(folder) if folder.exists() else []
    return {name for name in names if not name.startswith(".")} - SYSTEM_FILES


def _card(manifest: Manifest, rows: dict[str, int]) -> bytes:
    files = "".join(f"      - split: {s}\n        path: {_DATA}/{s}-*.parquet\n" for s in rows)
    counts = "".join(f"| {split} | {count:,} |\n" for split, count in rows.items())
    text = f"""\
---
configs:
  - config_name: default
    data_files:
{files}\
tags:
  - synthetic
  - arithmetic
---

# An export of a stifel-factory dataset

| split | rows |
|---|---|
{counts}
Every number is a decimal string, because many do not fit 64 bits. The rows are from this dataset:

    recipe  {json.dumps(manifest.recipe.as_json())}
    range   {manifest.range}
    digest  {manifest.digest}

""".encode()
    return text + _seal(text)


def _seal(text: bytes) -> bytes:
    """A card's last line, by which a later export knows that nobody's edits would be lost."""
    return f"<!-- stifel-factory export {hashlib.sha256(text).hexdigest()[:16]} -->\n".encode()


def _is_unedited(card: Path) -> bool:
    *lines, last = (card.is_file() and card.read_bytes().splitlines(keepends=True)) or [b""]
    return last == _seal(b"".join(lines))

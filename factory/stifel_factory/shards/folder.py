"""A dataset's folder: where each file lies, and how it gets there safely.

Workers only stage files under unique names. The one process that holds the lock moves them into
data/, so a late or doubled task can never undo a newer shard.
"""

import os
import shutil
import uuid
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from stifel_factory.core.errors import DataError
from stifel_factory.core.files import (
    LOCK,
    PathLike,
    local_path,
    replace_atomically,
    sync_folder,
    write_synced,
)
from stifel_factory.core.recipe import canonical_json
from stifel_factory.shards.card import CARD, MARKER
from stifel_factory.shards.manifest import (
    Entry,
    Manifest,
    NewerFormatError,
    Target,
    shard_name,
)

_RECORD = TypeAdapter(dict[int, Entry])
_SYSTEM_FILES = {".DS_Store", "Thumbs.db", "lost+found"}


class DamagedManifestError(DataError):
    pass


class Folder:
    def __init__(self, path: PathLike) -> None:
        self._shown = local_path(path)
        # Absolute, because a relative path would resolve against a worker's own directory.
        self.path = self._shown.absolute()
        self.data = self.path / "data"
        self.manifest_path = self.path / "manifest.json"
        self._card = self.path / "README.md"
        self.work = self.path / ".build"
        self.staging = self.work / "staging"
        self._records = self.work / "records"
        self._target = self.work / "target.json"
        self._record_count = 0

    def __str__(self) -> str:
        return str(self._shown)

    # Reading

    def shard_path(self, ordinal: int) -> Path:
        return self.data / shard_name(ordinal)

    def data_sizes(self) -> dict[str, int | None]:
        """Everything under data/ by name, with its size; None for what is not a file."""
        if not self.data.is_dir():
            return {}
        with os.scandir(self.data) as found:
            return {item.name: item.stat().st_size if item.is_file() else None for item in found}

    def foreign_names(self) -> list[str]:
        """What lies at the top of the folder and is not a build's own."""
        if not self.path.is_dir():
            return []
        own = {LOCK, self.work.name, self.manifest_path.name, *_SYSTEM_FILES}
        if self.data.is_dir():
            own.add(self.data.name)
        if self._card.is_file() and MARKER.encode() in self._card.read_bytes():
            own.add(self._card.name)
        return sorted(set(os.listdir(self.path)) - own)

    def foreign_work(self) -> list[str]:
        """The same for .build, which a build clears and which other tools use too."""
        own = {self.staging.name, self._records.name, self._target.name, *_SYSTEM_FILES}
        try:
            return sorted(set(os.listdir(self.work)) - own)
        except FileNotFoundError:
            return []

    def manifest(self) -> Manifest | None:
        try:
            return Manifest.parse(self.manifest_path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except NewerFormatError:
            raise
        except OSError as error:
            raise DataError(f"Cannot read {self}/manifest.json: {error.strerror}.") from None
        except DataError as error:
            raise DamagedManifestError(
                f"{self}/manifest.json is damaged, edited or not a dataset's ({error}). "
                "Restore it, or move it away and run the `factory build --range` that made it."
            ) from None

    def target(self) -> Target | None:
        """Set from before a build's first shard until after its manifest."""
        try:
            return Target.model_validate_json(self._target.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValidationError:
            raise DataError(
                f"{self}/.build/target.json is damaged. Delete .build and build again; "
                "finished shards are kept."
            ) from None

    def recorded(self, seen: set[str] | None = None) -> dict[int, Entry]:
        """The unfinished build's shards. Skips the records named in `seen`, and adds the rest."""
        seen = set() if seen is None else seen
        entries: dict[int, Entry] = {}
        try:
            for name in sorted(set(os.listdir(self._records)) - seen):
                seen.add(name)
                try:
                    entries |= _RECORD.validate_json((self._records / name).read_bytes())
                except ValidationError:
                    continue  # its shards count as unrecorded, and are checked again
        except FileNotFoundError:
            pass  # there is no build, or it has just finished
        return entries

    def stage(self, content: bytes | memoryview) -> str:
        """Write a file for `commit`. Any process may call it."""
        name = f"{uuid.uuid4().hex}.tmp"
        write_synced(self.staging / name, content)
        return name

    # Writing: only under the lock

    def open_work(self) -> None:
        self.discard_staged()
        for folder in (self.staging, self._records):
            folder.mkdir(parents=True, exist_ok=True)
        self._record_count = len(os.listdir(self._records))

    def begin(self, target: Target) -> None:
        replace_atomically(self._target, canonical_json(target.as_json()), self.staging)
        sync_folder(self.path)
        sync_folder(self.path.parent)

    def commit(self, staged: str, ordinal: int) -> None:
        if not self.data.is_dir():
            self.data.mkdir()
            sync_folder(self.path)
        (self.staging / staged).replace(self.shard_path(ordinal))

    def record(self, entries: dict[int, Entry]) -> None:
        """Add an immutable record of committed shards."""
        if self.data.is_dir():
            sync_folder(self.data)  # a record must never outlive the renames it speaks of
        path = self._records / f"{self._record_count:08}-{uuid.uuid4().hex[:8]}.json"
        replace_atomically(path, _RECORD.dump_json(entries, exclude_none=True), self.staging)
        self._record_count += 1

    def publish(self, manifest: Manifest) -> None:
        """Write the manifest, which ends the build."""
        if manifest.storage == "stored":
            sync_folder(self.data)
            if not os.path.lexists(self._card):
                replace_atomically(self._card, CARD.encode(), self.staging)
        replace_atomically(self.manifest_path, manifest.encode(), self.staging)
        self._target.unlink(missing_ok=True)
        shutil.rmtree(self.work, ignore_errors=True)
        sync_folder(self.path)

    def discard_staged(self) -> None:
        """Clear what is half done. Records are kept while they belong to a target."""
        shutil.rmtree(self.staging if self._target.exists() else self.work, ignore_errors=True)

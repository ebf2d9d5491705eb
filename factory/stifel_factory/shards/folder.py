"""A dataset's folder: where each file lies, and how it gets there safely.

Only the process that holds the lock ever replaces a file under data/, so a late or doubled call
can never undo a newer shard. A worker stages its file for that process to move, or, where the
store takes claims, fills a place that is empty.
"""

import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stifel_factory.core.errors import DataError, FactoryError, UsageError
from stifel_factory.core.files import LOCK, SYSTEM_FILES, PathLike, local_path
from stifel_factory.core.progress import log
from stifel_factory.shards import card, journal, parquet
from stifel_factory.shards.litter import sizes_without_litter
from stifel_factory.shards.local import LocalStore
from stifel_factory.shards.manifest import (
    Entry,
    Manifest,
    NewerFormatError,
    Spec,
    shard_name,
)
from stifel_factory.shards.store import AccessError, Sizes, Store

DATA, MANIFEST = "data", "manifest.json"

_CARD, _WORK = "README.md", ".build"
_STAGING, _RECORDS, _SPEC = f"{_WORK}/staging", f"{_WORK}/records", f"{_WORK}/target.json"
_RECORD_NAME = re.compile(r"([0-9]+)(-\w+)?\.json")
_BYTES_THAT_HOLD_A_FOOTER = 2**20


class DamagedManifestError(DataError):
    pass


class DamagedSpecError(DataError):
    pass


def open_store(given: PathLike) -> Store:
    if isinstance(given, str) and given.startswith("s3://"):
        from stifel_factory.shards.s3 import S3Store  # boto3 is slow to import

        return S3Store(given)
    if str(given).startswith("s3:/"):
        raise UsageError(f"Give {given} as a string that begins with s3://. A Path drops a slash.")
    return LocalStore(local_path(given).absolute())


class Folder:
    def __init__(self, path: PathLike) -> None:
        self.store = open_store(path)
        self.path = self.store.location
        self._shown = str(Path(path) if isinstance(self.path, Path) else self.path)
        self._next_record = 0
        self._permit = ""

    def __str__(self) -> str:
        return self._shown

    # Reading

    def read_shard(self, ordinal: int) -> bytes:
        return self.store.read(f"{DATA}/{shard_name(ordinal)}")

    def footer(self, name: str) -> parquet.Footer | None:
        """Of the file `name` under data/; None for anything but a shard."""
        try:
            return parquet.read_footer(self.store.read(f"{DATA}/{name}", _BYTES_THAT_HOLD_A_FOOTER))
        except OSError:
            return None

    def card_mixes_splits(self) -> bool:
        """Whether the card offers held-out rows as `train`. `write_card` mends that."""
        try:
            return card.offers_every_row_as_train(self.store.read(_CARD)) and self._has_splits()
        except (FactoryError, *parquet.UNREADABLE):
            return False

    def _has_splits(self) -> bool:
        tail = self.store.read(f"{DATA}/{shard_name(0)}", _BYTES_THAT_HOLD_A_FOOTER)
        return parquet.has_splits(tail)

    def data_sizes(self) -> Sizes:
        return sizes_without_litter(self.store, DATA)

    def looks_like_a_dataset(self) -> bool:
        try:
            return bool(self.store.names("") & {MANIFEST, _WORK, DATA, LOCK})
        except AccessError:  # a public bucket need not be open to listing
            return self.has_manifest()

    def has_manifest(self) -> bool:
        return self.store.is_file(MANIFEST)

    def foreign_names(self) -> list[str]:
        """What lies at the top of the folder and is not a build's own."""
        own = {LOCK, _WORK, MANIFEST, *SYSTEM_FILES}
        if not self.store.is_file(DATA):
            own.add(DATA)
        with suppress(FileNotFoundError):
            if card.MARKER.encode() in self.store.read(_CARD):
                own.add(_CARD)
        return sorted(self.store.names("") - own)

    def foreign_work(self) -> list[str]:
        """The same for .build, which a build clears and which other tools use too."""
        own = {Path(name).name for name in (_STAGING, _RECORDS, _SPEC)}
        return sorted(self.store.names(_WORK) - own - SYSTEM_FILES)

    def manifest(self) -> Manifest | None:
        try:
            content = self.store.read(MANIFEST)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise DataError(f"Cannot read {self}/manifest.json: {error.strerror}.") from None
        try:
            return Manifest.parse(content)
        except NewerFormatError:
            raise
        except DataError as error:
            raise DamagedManifestError(
                f"{self}/manifest.json is damaged, edited or not a dataset's ({error}). "
                "Restore it, or move it away and run the `factory build --range` that made it."
            ) from None

    def spec(self) -> Spec | None:
        """Set from before a build's first shard until after its manifest."""
        try:
            return journal.parse_spec(self.store.read(_SPEC))
        except FileNotFoundError:
            return None
        except AccessError:
            if self.has_manifest():  # a public bucket that cannot be listed
                return None
            raise
        except ValueError:
            raise DamagedSpecError(
                f"{self}/.build/target.json is damaged. Run the build again; "
                "finished shards are kept."
            ) from None

    def record_names(self) -> list[str]:
        """Oldest first."""
        return sorted(filter(_RECORD_NAME.fullmatch, self.store.names(_RECORDS)))

    def records(self, spec: Spec, names: list[str]) -> Iterator[journal.JournalRecord]:
        for name in names:
            try:
                yield journal.parse_record(spec, self.store.read(f"{_RECORDS}/{name}"))
            except FileNotFoundError:
                pass  # its build has just finished
            except ValueError:
                log.warning(f"{self}/{_RECORDS}/{name} is damaged, so its shards are made again.")

    def recorded(self, seen: set[str]) -> dict[int, Entry]:
        """The running build's shards. Skips the records named in `seen`, and adds the rest."""
        names = [name for name in self.record_names() if name not in seen]
        entries: dict[int, Entry] = {}
        if names and (spec := self.spec()):
            seen.update(names)
            for record in self.records(spec, names):
                entries |= record.entries if record.sealed else {}
        return entries

    def is_the_writers(self) -> bool:
        """On a worker: whether this is the very folder that the job's client has opened."""
        return self.store.is_file(self._permit)

    def stage(self, content: bytes | memoryview) -> str:
        """Write a file for `commit`. Any process may call it."""
        name = f"{uuid.uuid4().hex}.tmp"
        self.store.create(f"{_STAGING}/{name}", content)
        return name

    def claim(self, ordinal: int, content: bytes | memoryview) -> bool:
        """Put a shard in its empty place, if the store allows. Any process may call it."""
        return self.store.claim(f"{DATA}/{shard_name(ordinal)}", content, self._permit)

    # Writing: only under the store's lock

    def take_over(self) -> None:
        """Before looking at the folder: end the permit of an earlier job's workers."""
        try:
            self.spec()
        except DamagedSpecError:
            log.warning(f"{self}/{_SPEC} is damaged, so the unfinished shards are made again.")
            self.store.delete(_SPEC)
        self._discard_staged()

    def open_work(self) -> None:
        """After `take_over`."""
        for folder in (_WORK, _STAGING, _RECORDS):
            self.store.make_folder(folder)
        numbers = (int(re.split("[-.]", name)[0]) for name in self.record_names())
        self._next_record = max(numbers, default=-1) + 1
        permit = self.stage(b"A worker that sees this file shares the folder, and its job goes on.")
        self._permit = f"{_STAGING}/{permit}"

    def begin(self, spec: Spec) -> None:
        self.store.replace(_SPEC, journal.encode_spec(spec), _STAGING)
        self.store.sync("..")  # the folder itself may be new

    def commit(self, staged: str, ordinal: int) -> None:
        self.store.move(f"{_STAGING}/{staged}", f"{DATA}/{shard_name(ordinal)}")

    def record(self, spec: Spec, entries: dict[int, Entry]) -> None:
        """Add an immutable record of committed shards."""
        self.store.sync(DATA)  # a record must never outlive the moves it speaks of
        name = f"{_RECORDS}/{self._next_record:08}-{uuid.uuid4().hex[:8]}.json"
        self.store.replace(name, journal.encode_record(spec, entries), _STAGING)
        self._next_record += 1

    def write_card(self) -> None:
        if _CARD not in self.store.names(""):
            try:
                has_splits = self._has_splits()
            except parquet.UNREADABLE:
                return  # the first shard is damaged, and its repair writes the card
            self.store.replace(_CARD, card.new_card(has_splits), _STAGING)
        elif self.card_mixes_splits():
            self.store.replace(_CARD, card.with_splits(self.store.read(_CARD)), _STAGING)

    def publish(self, manifest: Manifest) -> None:
        """Write the manifest, which ends the build."""
        self.store.sync(DATA)
        if manifest.storage == "stored":
            self.write_card()
        self.store.replace(MANIFEST, manifest.encode(), _STAGING)
        self.store.delete(_SPEC)
        self.store.sync(_WORK)

    def close_work(self) -> None:
        """After a job, whose own result or error must not be hidden by one more."""
        try:
            self._discard_staged()
        except FactoryError as error:
            log.warning(f"{self}/{_WORK} could not be cleared, and the next job will try. {error}")

    def _discard_staged(self) -> None:
        """Clear what is half done. Records are kept while they belong to a spec."""
        self.store.clear(_STAGING if self.store.is_file(_SPEC) else _WORK)

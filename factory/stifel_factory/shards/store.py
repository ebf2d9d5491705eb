"""Where a dataset's files are kept: what a store must do, and the store on a file system."""

import os
import shutil
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Protocol

from stifel_factory.core import files
from stifel_factory.core.errors import UsageError

Sizes = dict[str, int | None]
"""A folder's contents by name. None stands for what is not a file."""


class Store(Protocol):
    """Names are relative to `location`, and "" is the location itself."""

    @property
    def location(self) -> Path | str:
        """Absolute, because a relative path would resolve against a worker's own directory."""

    def read(self, name: str, last: int | None = None) -> bytes:
        """A file, or its `last` bytes. Raises FileNotFoundError if there is none."""

    def is_file(self, name: str) -> bool: ...

    def names(self, folder: str) -> set[str]:
        """Empty if there is no such folder."""

    def sizes(self, folder: str) -> Sizes: ...

    def free_bytes(self) -> float: ...

    def create(self, name: str, content: bytes | memoryview) -> None:
        """Write a file under a name that nobody else uses. It needs no lock."""

    def sole_writer(self) -> AbstractContextManager[None]:
        """The lock, under which alone the methods below are called."""

    def make_folder(self, folder: str) -> None: ...

    def replace(self, name: str, content: bytes, staging: str) -> None:
        """Write a file atomically and durably, by way of the folder `staging` if need be."""

    def move(self, source: str, name: str) -> None:
        """Atomic, but certain to have happened only after `sync`."""

    def sync(self, folder: str) -> None: ...

    def delete(self, name: str) -> None: ...

    def clear(self, folder: str) -> None:
        """Remove a folder as far as possible, and raise nothing."""


def open_store(given: files.PathLike) -> Store:
    if isinstance(given, str) and given.startswith("s3://"):
        from stifel_factory.shards.s3 import S3Store  # boto3 is slow to import

        return S3Store(given)
    if str(given).startswith("s3:/"):
        raise UsageError(f"Give {given} as a string that begins with s3://. A Path drops a slash.")
    return LocalStore(files.local_path(given).absolute())


class LocalStore:
    def __init__(self, location: Path) -> None:
        self.location = location

    def read(self, name: str, last: int | None = None) -> bytes:
        try:
            with (self.location / name).open("rb") as file:
                if last:
                    file.seek(max(0, os.fstat(file.fileno()).st_size - last))
                return file.read()
        except (NotADirectoryError, IsADirectoryError) as error:
            raise FileNotFoundError(name) from error

    def is_file(self, name: str) -> bool:
        return (self.location / name).is_file()

    def names(self, folder: str) -> set[str]:
        try:
            return set(os.listdir(self.location / folder))
        except (FileNotFoundError, NotADirectoryError):
            return set()

    def sizes(self, folder: str) -> Sizes:
        if not (self.location / folder).is_dir():
            return {}
        with os.scandir(self.location / folder) as found:
            return {item.name: item.stat().st_size if item.is_file() else None for item in found}

    def free_bytes(self) -> float:
        return shutil.disk_usage(self.location).free

    def create(self, name: str, content: bytes | memoryview) -> None:
        files.write_synced(self.location / name, content)

    def sole_writer(self) -> AbstractContextManager[None]:
        return files.sole_writer(self.location)

    def make_folder(self, folder: str) -> None:
        if not (path := self.location / folder).is_dir():
            path.mkdir()
            files.sync_folder(path.parent)

    def replace(self, name: str, content: bytes, staging: str) -> None:
        files.replace_atomically(self.location / name, content, self.location / staging)

    def move(self, source: str, name: str) -> None:
        (self.location / source).replace(self.location / name)

    def sync(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            files.sync_folder(self.location / folder)

    def delete(self, name: str) -> None:
        (self.location / name).unlink(missing_ok=True)

    def clear(self, folder: str) -> None:
        shutil.rmtree(self.location / folder, ignore_errors=True)

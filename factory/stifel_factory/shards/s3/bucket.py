"""Requests for the objects under one prefix, with boto3's errors put in a user's terms."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from stifel_factory.core.errors import DataError, UsageError, shorten

CONNECTIONS = 16

_ATTEMPTS = 4
_ADDRESS = re.compile(r"s3://(?P<bucket>[\w.-]+)(?P<prefix>(/[^/]+)*)/*")
_MISSING = {"NoSuchKey", "404"}
_CONFLICTS = {"PreconditionFailed", "ConditionalRequestConflict"}
_REFUSALS = {"AccessDenied", "ExpiredToken", "InvalidAccessKeyId", "SignatureDoesNotMatch", "403"}
_CREDENTIALS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
_UNREACHABLE = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
)


class ConflictError(DataError):
    """A conditional write found the object changed."""


class Bucket:
    """Holds only the address, so that no credential travels to a worker."""

    def __init__(self, address: str) -> None:
        found = _ADDRESS.fullmatch(address)
        if not found or {".", ".."} & set(found["prefix"].split("/")):
            raise UsageError(f"{shorten(address)} is not of the form s3://BUCKET/FOLDER.")
        self.address, self.name = address.rstrip("/"), found["bucket"]
        self._prefix = f"{found['prefix']}/".lstrip("/")

    def key(self, name: str) -> str:
        return (self._prefix + name).rstrip("/")

    def listing(self, folder: str, deep: bool = False) -> Iterator[tuple[str, int | None]]:
        """Names below `folder` with their sizes; unless `deep`, None for each folder in it."""
        prefix = f"{self.key(folder)}/".lstrip("/")
        query = {"Prefix": prefix} if deep else {"Prefix": prefix, "Delimiter": "/"}
        while True:
            page = self._page(query)
            for item in page.get("Contents", ()):
                if name := item["Key"].removeprefix(prefix):  # not a console's mark for a folder
                    yield name, item["Size"]
            for item in page.get("CommonPrefixes", ()):
                yield item["Prefix"].removeprefix(prefix).rstrip("/"), None
            if not page["IsTruncated"]:
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def _page(self, query: dict[str, str]) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            if "IsTruncated" in (page := self.call("list_objects_v2", **query)):
                return page
        raise UsageError(f"The server of {self.address} does not speak S3. Check AWS_ENDPOINT_URL.")

    def call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        """One request. A body comes back as bytes, and a missing key is FileNotFoundError."""
        try:
            settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
            client = _client(os.getpid(), settings)
            return _whole(partial(getattr(client, operation), Bucket=self.name, **arguments))
        except exceptions.ClientError as error:
            raise self._explain(error.response["Error"], arguments.get("Key", "")) from None
        except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
            raise UsageError(f"{self.address} needs credentials. Set {_CREDENTIALS}.") from None
        except _UNREACHABLE as error:
            raise DataError(
                f"Cannot reach the storage of {self.address}: {shorten(error, 200)}. "
                "Check the server and AWS_ENDPOINT_URL, then run the same command again."
            ) from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise UsageError(f"Cannot use {self.address}: {shorten(error, 200)}") from None

    def _explain(self, error: dict[str, str], key: str) -> Exception:
        code, message = error.get("Code"), shorten(error.get("Message", ""), 200)
        if code in _MISSING:
            return FileNotFoundError(f"There is no object {key or 'of that name'}")
        if code in _CONFLICTS:
            return ConflictError(f"{key} has changed.")
        if code == "InvalidRange":
            return EOFError(f"{key} is empty.")
        if code == "NoSuchBucket":
            return UsageError(f"There is no bucket {self.name}. Create it, or check the address.")
        if code in _REFUSALS:
            return DataError(
                f"Access to {self.address} was refused ({code}). "
                f"Check the credentials ({_CREDENTIALS}) and their rights."
            )
        return DataError(
            f"The storage of {self.address} answered {code}: {message.rstrip('.')}. "
            "Mend that, then run the same command again."
        )


def _whole(request: Callable[[], dict[str, Any]], attempts: int = _ATTEMPTS) -> dict[str, Any]:
    """boto3 tries a request again, but not a body that breaks off."""
    answer = request()
    try:
        return answer | {"Body": answer["Body"].read()} if "Body" in answer else answer
    except _UNREACHABLE:
        if attempts == 1:
            raise
    return _whole(request, attempts - 1)


@cache
def _client(process: int, settings: frozenset[tuple[str, str]]) -> Any:
    """One for each process, as a forked DataLoader worker must not share its parent's sockets."""
    # AWS_MAX_ATTEMPTS is boto3's own setting. Four wait 7 s at most for a server that is down.
    attempts = {} if "AWS_MAX_ATTEMPTS" in dict(settings) else {"total_max_attempts": _ATTEMPTS}
    config = Config(
        connect_timeout=5,
        read_timeout=30,
        max_pool_connections=CONNECTIONS + 2,
        retries={"mode": "standard", **attempts},
        # A damaged shard must reach our own hashes, so that --repair can mend it.
        response_checksum_validation="when_required",
    )
    return boto3.Session().client("s3", config=config)

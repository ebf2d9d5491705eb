"""A model's folder: model.json, the weights, the metrics, and a checkpoint while it trains.

Nothing in it is a pickle, so loading a stranger's model runs no code.
"""

import hashlib
import json
import shutil
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import safetensors
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import ValidationError

from stifel_factory.core.errors import DataError, UsageError, shorten
from stifel_factory.core.files import (
    PathLike,
    local_path,
    refuse_foreign_out,
    replace_atomically,
)
from stifel_factory.core.options import first_fault
from stifel_factory.core.recipe import Document, Recipe
from stifel_factory.shards.manifest import Hex32

FORMAT_VERSION = 1

_METRICS = "metrics.jsonl"

Arrays = Mapping[str, NDArray[Any]]
WeightsName = Literal["weights.safetensors", "trees.txt"]


class Job(Document):
    """Everything that the trained weights depend on."""

    format_version: Literal[1]
    kind: str
    preset: str
    settings: dict[str, Any]
    seed: int
    ranks: int
    follow: bool
    recipe: Recipe
    range: str

    def difference(self, asked: "Job") -> str:
        if self.recipe != asked.recipe:
            return f"data's {self.recipe.difference(asked.recipe)}"
        ours, theirs = (dict(job) | job.settings for job in (self, asked))
        name = next(n for n in ours if n != "settings" and ours[n] != theirs.get(n))
        return f"{name} is {shorten(ours[name])}, not {shorten(theirs.get(name))}"


class ModelRecord(Document):
    job: Job
    data_range: str
    data_digest: Hex32
    weights: WeightsName
    weights_sha256: Hex32
    results: dict[str, Any]


class Checkpoint(NamedTuple):
    arrays: Arrays
    state: dict[str, Any]


class ModelFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = local_path(path)
        self._record = self.path / "model.json"
        self._work = self.path / ".train"
        self._checkpoint = self._work / "checkpoint.safetensors"

    def __str__(self) -> str:
        return str(self.path)

    def record(self) -> ModelRecord | None:
        """None until the training has finished."""
        if not self._record.is_file():
            return None
        try:
            document = json.loads(self._record.read_bytes())
            if (version := document["format_version"]) != FORMAT_VERSION:
                raise DataError(f"{self} has model format {version}. Upgrade stifel-factory.")
            job = {name: document.pop(name) for name in Job.model_fields}
            return ModelRecord.model_validate({"job": job, **document})
        except (ValueError, KeyError, TypeError) as error:
            cause = first_fault(error) if isinstance(error, ValidationError) else repr(error)
            raise DataError(f"{self._record} is damaged ({cause}). Train again.") from None

    def finished_record(self) -> ModelRecord:
        if record := self.record():
            return record
        if self._work.exists():
            raise DataError(f"The training of {self} has not finished. Run the same command again.")
        raise UsageError(f"There is no model at {self}. Make one with `factory train`.")

    def weights(self, record: ModelRecord) -> bytes:
        path = self.path / record.weights
        content = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != record.weights_sha256:
            raise DataError(
                f"{path} is missing or altered. Restore it, or train into a new folder."
            )
        return content

    def metrics(self) -> list[dict[str, Any]]:
        """The training's log. A model does not need it, so a lost or damaged one is empty."""
        try:
            return list(map(json.loads, (self.path / _METRICS).read_bytes().splitlines()))
        except (FileNotFoundError, ValueError):
            return []

    def checkpoint(self) -> tuple[Job, Checkpoint] | None:
        if not self._checkpoint.is_file():
            return None
        try:
            with safetensors.safe_open(self._checkpoint, "numpy") as file:
                notes = file.metadata()
            arrays = safetensors.numpy.load_file(self._checkpoint)
            return Job.model_validate_json(notes["job"]), Checkpoint(
                arrays, json.loads(notes["state"])
            )
        except (safetensors.SafetensorError, ValueError, KeyError):
            raise DataError(f"{self._checkpoint} is damaged. Delete it to train anew.") from None

    def refuse_if_foreign(self) -> None:
        refuse_foreign_out(self.path, "model", {self._record.name, self._work.name})

    # Writing: only under the lock

    def begin(self, metrics_bytes: int) -> None:
        """Drop the metrics that were logged after the checkpoint: those steps are done again."""
        self._work.mkdir(exist_ok=True)
        with (self.path / _METRICS).open("ab") as file:
            file.truncate(min(metrics_bytes, file.tell()))

    def log(self, metrics: Mapping[str, object]) -> int:
        """Returns the size of the log."""
        with (self.path / _METRICS).open("ab") as file:
            file.write(json.dumps(metrics).encode() + b"\n")
            return file.tell()

    def save_checkpoint(self, job: Job, checkpoint: Checkpoint) -> None:
        notes = {"job": job.model_dump_json(), "state": json.dumps(checkpoint.state)}
        content = safetensors.numpy.save(dict(checkpoint.arrays), notes)
        replace_atomically(self._checkpoint, content, self._work)

    def drop_checkpoint(self) -> None:
        self._checkpoint.unlink(missing_ok=True)

    def publish(self, record: ModelRecord, weights: bytes) -> None:
        replace_atomically(self.path / record.weights, weights, self._work)
        document = record.as_json()
        text = json.dumps(document.pop("job") | document, indent=2) + "\n"
        replace_atomically(self._record, text.encode(), self._work)
        shutil.rmtree(self._work)

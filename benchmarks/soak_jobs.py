"""The jobs that the soak disturbs. Each does its work, and returns what a user would then read."""

import hashlib
import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import stifel_factory as factory

RUN_FILE = """
[datasets.small]
generator = "hnd"
range = "1:+300"

[models.trees]
kind = "gbdt"
data = "small"
set.trees = 3

[evaluations.check]
models = "trees"
data = "small"
show = "scores"
"""
NETWORK = {"steps": 4, "width": 8, "layers": 1, "batch_size": 8}


@factory.register
class Stripes(factory.Generator):
    """A shard takes a few milliseconds, and no two are alike."""

    name = "stripes"
    seeded = False

    def rows(self, start, stop):
        return {"stripe": np.arange(start, stop) % 9973 < 100}


def prepare_triples(data, folder):
    factory.build("hnd", "1:+300", data)


def prepare_narrow(data, folder):
    factory.build("stripes", "1:+150k", data, workers=1)


def prepare_parts(data, folder, ranges=("1:+100k", "100001:+150k"), **how):
    for number, rows in enumerate(ranges):
        factory.build("stripes", rows, folder.parent / f"parts/{number}", workers=1, **how)


def prepare_uneven_parts(data, folder):
    prepare_parts(data, folder, ("1:+130k", "130001:+120k"))


def prepare_virtual_parts(data, folder):
    prepare_parts(data, folder, virtual=True)


def prepare_corpora(data, folder):
    for seed in (1, 2):
        factory.build("gcd", "1:+200", folder.parent / f"parts/{seed}", seed=seed)


def prepare_text(data, folder):
    (folder.parent / "sums.txt").write_text("".join(f"{i}+7={i + 7}\n" for i in range(50)))


def prepare_run_file(data, folder):
    (folder.parent / "study.toml").write_text(RUN_FILE)


def build(data, folder, **how):
    built = factory.build("stripes", "1:+250k", data, **{"workers": 1} | how)
    return built.digest, rows_of(data)


def build_virtual(data, folder):
    return build(data, folder, virtual=True)


def build_on_workers(data, folder):
    return factory.build("stifel", "1:+350k", data, workers=2).digest, rows_of(data)


def merge(data, folder):
    return factory.merge((folder.parent / "parts").iterdir(), data).digest, rows_of(data)


def copy(data, folder):
    return factory.merge(data, folder / "copy").digest, rows_of(folder / "copy")


def mix(data, folder):
    parts = sorted((folder.parent / "parts").iterdir())
    return factory.mix(parts, data, weights=[3, 1]).digest, rows_of(data)


def import_text(data, folder):
    return factory.import_file(folder.parent / "sums.txt", data).digest, rows_of(data)


def export(data, folder):
    factory.export(data, folder / "rows.csv")
    return (folder / "rows.csv").read_bytes()


def train_trees(data, folder):
    return train("gbdt", data, folder, {"trees": 3})


def train_network(data, folder):
    return train("transformer", data, folder, NETWORK)


def train(kind, data, folder, settings):
    out = folder / "model"
    result = factory.train(kind, data, out, settings=settings, device="cpu", checkpoint_seconds=0)
    answers = factory.load_model(out)([3, 5, 7], [4, 12, 24], [5, 13, 26])
    return result.data_digest, result.details, list(answers)


def run(data, folder):
    factory.run(folder.parent / "study.toml", out=folder / "run")
    return without_times(json.loads((folder / "run/report.json").read_text()))


def rows_of(data):
    digest = hashlib.sha256()
    for table in factory.open_dataset(data).tables():
        for column in table.columns:
            values = column.to_numpy()
            digest.update(repr(list(values)).encode() if values.dtype == object else values)
    return digest.hexdigest()


def without_times(value):
    """And without the curves, which a run leaves out, with a note, if they are damaged."""
    if isinstance(value, dict):
        kept = (key for key in value if "seconds" not in key and key != "metrics")
        return {key: without_times(value[key]) for key in kept}
    return list(map(without_times, value)) if isinstance(value, list) else value


class Job(NamedTuple):
    stage: str
    prepare: Callable | None
    work: Callable
    share_on_disk: int
    share_on_s3: int


JOBS = [
    Job("build", None, build, 22, 10),
    Job("build", None, build_virtual, 10, 3),
    Job("build", prepare_narrow, build, 16, 6),
    Job("build", None, build_on_workers, 1, 0),
    Job("merge", prepare_parts, merge, 8, 4),
    Job("merge", prepare_uneven_parts, merge, 4, 2),
    Job("merge", prepare_virtual_parts, merge, 3, 1),
    Job("merge", prepare_narrow, copy, 2, 2),
    Job("mix", prepare_corpora, mix, 5, 1),
    Job("import", prepare_text, import_text, 28, 8),
    Job("export", prepare_triples, export, 24, 6),
    Job("train", prepare_triples, train_trees, 18, 4),
    Job("run", prepare_run_file, run, 20, 0),
    Job("train", prepare_triples, train_network, 21, 3),
]

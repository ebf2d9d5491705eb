import pickle
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader

from stifel_factory import DataError, open_dataset
from support import flip_bit, shard

pytestmark = pytest.mark.slow

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def load(dataset, workers, **options):
    return DataLoader(dataset, batch_size=None, num_workers=workers, **options)


def test_a_loader_gives_one_order_for_any_workers_and_resumes(built):
    dataset = open_dataset(built("stifel", "1e30:+1001"))  # fewer shards than readers
    options = {"shuffle": True, "epochs": 2, "rank": 1, "world_size": 2}
    alone = list(load(dataset.torch(50, **options), 0))
    assert alone[0]["a"][0].startswith("2000000000000")
    head = list(islice(load(dataset.torch(50, **options), 3), 7))
    middle = list(islice(load(dataset.torch(50, position=head[-1]["position"], **options), 2), 6))
    resumed = dataset.torch(50, position=middle[-1]["position"], **options)
    assert head + middle + list(load(resumed, 1, multiprocessing_context="spawn")) == alone


def test_single_rows_and_set_epoch_with_persistent_workers(built):
    rows = open_dataset(built("stifel", "1e30:+1001")).torch(shuffle=True)
    loader, orders = DataLoader(rows, batch_size=64, num_workers=2, persistent_workers=True), []
    for epoch in (0, 1, 0):
        rows.set_epoch(epoch)
        orders.append([a for batch in loader for a in batch["a"]])
    assert orders[0] == orders[2] != orders[1]
    assert sorted(orders[1]) == [str(2 * n + 1) for n in range(10**30, 10**30 + 1001)]


def test_a_bad_shard_is_named_through_a_loader_worker(dataset):
    flip_bit(shard(dataset, 0))
    with pytest.raises(DataError, match=r"00000000\.parquet"):
        next(iter(load(open_dataset(dataset).torch(10), 1)))


def rows_a_pass(loader):
    promised = len(loader)
    sizes = [len(batch["a"]) for batch in loader]
    assert len(sizes) == promised
    return sum(sizes)


@pytest.fixture
def resumed(built):
    """A dataset of 1,001 rows, at a position in `epoch` that leaves 201 of them."""
    dataset = open_dataset(built("stifel", "1e30:+1001"))

    def resumed(epoch=0, **options):
        stream = dataset.batches(400, shuffle=True, epoch=epoch)
        assert len(list(islice(stream, 2))) == 2
        return dataset.torch(100, shuffle=True, position=stream.position, **options)

    return resumed


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_a_position_gives_its_tail_once_and_then_whole_passes(workers, persistent, resumed):
    loader, found = load(resumed(), workers, persistent_workers=persistent), []
    for _ in range(3):
        torch.manual_seed(0)  # which gives the workers of every pass the same seeds
        found.append(rows_a_pass(loader))
    assert found == [201, 1001, 1001]


def test_the_tail_comes_once_also_for_a_copy_and_for_other_loaders(resumed):
    rows = pickle.loads(pickle.dumps(resumed()))
    assert [rows_a_pass(load(rows, workers)) for workers in (1, 2, 0)] == [201, 1001, 1001]


@pytest.mark.parametrize(
    ("epochs", "expected"), [(1, [0, 0, 201, 1001, 1001]), (2, [0, 201, 2002, 2002, 2002])]
)
def test_set_epoch_skips_to_a_position(epochs, expected, resumed):
    rows, found = resumed(epoch=2, epochs=epochs), []
    for epoch in (0, 1, 2, 2, 0):
        rows.set_epoch(epoch)
        assert rows
        found.append(rows_a_pass(rows))
    assert found == expected


def test_the_length_of_single_rows_and_of_an_endless_dataset(built):
    dataset = open_dataset(built("math", "1:+250"))
    rows = dataset.torch(split="train", epochs=2)
    assert len(rows) == len(list(rows)) == 2 * len(dataset.shard(0, "train"))
    assert len(DataLoader(rows, batch_size=64)) == len(list(DataLoader(rows, batch_size=64)))
    for endless in (dataset.torch(epochs=None), dataset.torch(10, epochs=None)):
        assert endless
        with pytest.raises(TypeError, match="never ends"):
            len(endless)


def test_partitions_in_a_loader(built):
    dataset = open_dataset(built("stifel", "1e30:+1001"))
    options = {"shuffle": True, "partitions": 4, "rank": 1, "world_size": 2}
    alone = list(dataset.torch(50, **options))
    assert len(alone) == len(dataset.torch(50, **options)) == 10
    assert list(load(dataset.torch(50, position=alone[2]["position"], **options), 2)) == alone[3:]

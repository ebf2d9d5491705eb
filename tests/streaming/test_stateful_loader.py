"""The torch dataset under torchdata's StatefulDataLoader, alone and under Lightning."""

from itertools import islice

import pytest
import torch

from stifel_factory import open_dataset

StatefulDataLoader = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def dataset(built):
    return open_dataset(built("stifel", "1e30:+1001"))


def load(rows, workers, state=None, batch_size=None, **options):
    loader = StatefulDataLoader(rows, batch_size=batch_size, num_workers=workers, **options)
    if state:
        loader.load_state_dict(state)
    return loader


def read(loader, steps=None):
    return [list(batch["a"]) for batch in islice(loader, steps)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workers", "options", "loader_options"),
    [
        (0, {"batch_size": 100}, {}),
        (3, {"batch_size": 100}, {}),
        (2, {"batch_size": 50, "partitions": 4, "rank": 1, "world_size": 2}, {}),
        (2, {"batch_size": 200, "epochs": 2}, {"persistent_workers": True}),
        (0, {}, {"batch_size": 100}),
        (2, {}, {"batch_size": 100}),
    ],
)
def test_any_number_of_stops_leave_the_batches_as_they_were(
    workers, options, loader_options, dataset
):
    def new_loader(state=None):
        return load(dataset.torch(shuffle=True, **options), workers, state, **loader_options)

    unbroken = new_loader()
    expected = [read(unbroken) for _ in range(3)]
    loader = new_loader()
    passes = [read(loader), []]
    for steps in (0, 1, 4, 0, 2, None):  # the first stop is between two passes
        loader = new_loader(loader.state_dict())
        passes[1] += read(loader, steps)
    assert [*passes, read(loader)] == expected


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("epoch", "batches"), [(None, 0), (0, 0), (1, 11)])
def test_a_state_saved_after_the_last_batch(epoch, batches, workers, dataset):
    loader = load(dataset.torch(100, shuffle=True), workers)
    assert len(read(loader, 11)) == len(loader) == 11
    rows = dataset.torch(100, shuffle=True)
    if epoch is not None:
        rows.set_epoch(epoch)
    second_epoch = read(dataset.torch(100, shuffle=True, epoch=1))
    resumed = load(rows, workers, loader.state_dict())
    assert read(resumed) == second_epoch[:batches]
    assert batches or read(resumed) == second_epoch


@pytest.mark.slow
def test_one_state_resumes_other_ranks_and_batch_sizes(dataset):
    def new_loader(batch_size, rank, world_size, state=None):
        rows = dataset.torch(batch_size, shuffle=True, rank=rank, world_size=world_size)
        return load(rows, 2, state)

    before = [new_loader(50, rank, 2) for rank in range(2)]
    seen = [a for loader in before for batch in read(loader, 3) for a in batch]
    after = [new_loader(70, rank, 3, before[0].state_dict()) for rank in range(3)]
    seen += [a for loader in after for batch in read(loader) for a in batch]
    assert sorted(seen) == dataset.shard(0)["a"].to_pylist()


@pytest.mark.slow
@pytest.mark.heavy
@pytest.mark.parametrize("workers", [0, 2])
def test_lightning_resumes_its_default_checkpoint_with_the_next_epoch(workers, dataset, tmp_path):
    lightning, seen = pytest.importorskip("pytorch_lightning"), {}

    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def training_step(self, batch):
            seen.setdefault(self.current_epoch, []).append(batch["a"])
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    for epochs in (2, 4):
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=epochs, logger=False, default_root_dir=tmp_path
        )
        loader = load(dataset.torch(300, shuffle=True), workers)
        trainer.fit(Recorder(), loader, ckpt_path=next(tmp_path.rglob("*.ckpt"), None))
    assert seen == {e: read(dataset.torch(300, shuffle=True, epoch=e)) for e in range(4)}

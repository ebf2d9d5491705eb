import pytest

from stifel_factory import UsageError, open_dataset


@pytest.mark.slow
@pytest.mark.parametrize("split", ["all", "train"])
@pytest.mark.parametrize(("batch_size", "ranks"), [(1, 1), (10, 3), (33, 5), (1000, 2)])
@pytest.mark.parametrize("shuffle", [False, True])
def test_the_length_is_the_batches_still_to_come(split, batch_size, ranks, shuffle, tiny):
    dataset = tiny(167, virtual=shuffle)
    options = {"shuffle": shuffle, "split": split, "world_size": ranks, "epoch": 3, "epochs": 2}
    stream = dataset.batches(batch_size, rank=ranks - 1, **options)
    places = [(len(stream), stream.position)] + [(len(stream), stream.position) for _ in stream]
    assert [length for length, _ in places] == list(reversed(range(len(places))))
    for length, position in places:
        assert len(dataset.batches(batch_size, position=position, **options)) == length
    assert stream  # true even when nothing is left, as any iterator is


def test_an_endless_stream_has_no_length(tiny):
    stream = tiny(50).batches(epochs=None, split="all")
    assert stream
    with pytest.raises(TypeError, match="never ends"):
        len(stream)


@pytest.mark.parametrize(
    ("generator", "options"),
    [
        ("math", {"splits": "75,15,10"}),
        ("boolean", {"holdout": "disjoint"}),
        ("addition", {"splits": "83,10,7"}),
        ("addition", {"holdout": "twins"}),
        ("addition", {"lengths": "1:9"}),
    ],
)
def test_a_split_is_counted_without_decoding_a_shard(generator, options, built, decoded):
    dataset = open_dataset(built(generator, "37:+531", **options))
    splits = ("train", "validation", "test")
    lengths = [len(dataset.batches(1, split=split)) for split in splits]
    assert decoded == []
    assert lengths == [len(dataset.shard(0, split)) for split in splits]


def test_arithmetic_needs_no_file(built, tmp_path):
    manifest = (built("math", "37:+531", splits="75,15,10") / "manifest.json").read_bytes()
    (tmp_path / "manifest.json").write_bytes(manifest)
    assert len(open_dataset(tmp_path).batches(100, split="all")) == 6
    assert (
        len(open_dataset(tmp_path).batches(1, split="test")) == 26 * 2 + 2
    )  # two of every 20 rows


def test_a_virtual_dataset_is_counted_once(tiny, decoded):
    dataset = tiny(100)
    assert len(dataset.batches(1, split="test")) == len(dataset.batches(1, split="test")) > 0
    assert sorted(decoded) == [0, 1, 2, 3, 4]


def test_a_length_never_waits_for_a_build(tiny):
    followed = open_dataset(tiny(100).folder.path, follow=True)
    assert len(followed.batches(30, split="all")) == 4
    with pytest.raises(TypeError, match="until its build has finished"):
        len(followed.batches(split="test"))
    assert len(list(followed.batches(1000, split="test"))) == 1


@pytest.mark.parametrize(
    ("split", "message"), [("validation", "no validation rows"), ("tarin", "Unknown split")]
)
def test_the_length_of_a_split_that_is_not_there(split, message, tiny):
    with pytest.raises(UsageError, match=message):
        len(tiny(50, virtual=False).batches(split=split))


def test_the_length_of_a_split_of_a_dataset_without_splits(built):
    with pytest.raises(UsageError, match="has no splits"):
        len(open_dataset(built("stifel", "1e30:+1001")).batches(split="train"))

"""Users' own torch modules."""

import json
import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from stifel_factory import DataError, UsageError, evaluate, load_model, train
from stifel_factory.core.checksums import seal, unseal
from support import documented_plugins, factory, free_ports

pytestmark = pytest.mark.slow

FEW = {"steps": 3, "batch_size": 8}


class Tied(nn.Module):
    """It has tied weights, a table of positions, a mask of -inf and a layer that it never uses."""

    interrupt_after = None

    def __init__(self, vocab_size, width=8, fault="", dtype="float32"):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocab_size, width), nn.Embedding(12, width)
        self.output, self.unused = nn.Linear(width, vocab_size), nn.Linear(2, 2)
        self.output.weight, self.fault, self.steps = self.tokens.weight, fault, 0
        self.gate = nn.Parameter(torch.zeros(()))
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.to(getattr(torch, dtype))

    def forward(self, tokens):
        self.steps += self.training
        if self.steps == self.interrupt_after:
            raise KeyboardInterrupt
        hidden = self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1]))
        if self.fault == "peeks":  # through a weight that starts at zero
            hidden = hidden + self.gate * hidden.mean(1, keepdim=True)
        logits = self.output(nn.functional.dropout(hidden.cumsum(1), 0.1, self.training))
        faults = {"last": logits[:, -1], "tuple": (logits,), "detached": logits.detach()}
        return faults.get(self.fault, logits)


class Units(nn.Module):
    """Sees the units of b and c, of numbers of at most 8 digits."""

    def __init__(self, vocab_size, outputs=1):
        super().__init__()
        self.table = nn.Embedding(vocab_size**2, outputs)

    def forward(self, a, b, c):
        assert a.shape == b.shape == c.shape
        if a.shape[1] > 8 and self.table.embedding_dim == 1:
            raise IndexError
        return self.table(11 * b[:, 0] + c[:, 0])


def test_a_verifier_learns_and_says_which_rows_it_cannot_take(built, tmp_path):
    data = built("hnd", "1:+5k", n="1:1001", attacks="PA01")
    result = train(Units, data, tmp_path, settings={"steps": 60, "learning_rate": 0.3})
    assert result.details["train_accuracy"] == result.details["validation_accuracy"] == 1
    assert [round(p) for p in load_model(tmp_path)([5, 5], [12, 12], [13, 14])] == [1, 0]
    scores = evaluate(tmp_path, built("hnd", "7001:+100", attacks="PA01"))
    assert (scores["accuracy"], scores["rows"], scores["unscorable"]) == (1, 70, 30)


class Mean(Units):
    def forward(self, a, b, c):
        return self.table(a).mean(1)


def test_a_verifiers_answer_does_not_depend_on_the_other_rows(built, tmp_path):
    train(Mean, built("hnd", "1:+5k", n="1:1001", attacks="PA01"), tmp_path, settings=FEW)
    model = load_model(tmp_path)
    assert model([3, 10**30], [4, 4], [5, 5])[0] == pytest.approx(model([3], [4], [5])[0])


def test_logits_without_a_gradient_are_refused(built, tmp_path):
    with pytest.raises(UsageError, match="without a gradient"):
        train(
            Tied, built("modular", modulus=7), tmp_path, settings=FEW | {"model.fault": "detached"}
        )


def test_an_edit_of_its_file_is_told_when_it_is_loaded(built, tmp_path):
    (source := tmp_path / "edited.py").write_text(documented_plugins()["recurrent"])
    train(f"{source}:Recurrent", built("modular", modulus=7), tmp_path / "out", settings=FEW)
    source.write_text(source.read_text() + "# changed\n")
    done = factory("predict", tmp_path / "out", "1+2=", "--plugin", source)
    assert "edited:Recurrent has changed" in done.stderr


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_interrupted_training_ends_as_an_unbroken_one(dtype, built, tmp_path, monkeypatch):
    data = built("modular", modulus=7)
    settings = {"steps": 12, "model.width": "6", "model.dtype": dtype}
    train(Tied, data, tmp_path / "unbroken", settings=settings)
    monkeypatch.setattr(Tied, "interrupt_after", 7)
    with pytest.raises(KeyboardInterrupt):
        train(Tied, data, tmp_path / "broken", settings=settings, checkpoint_seconds=0)
    monkeypatch.setattr(Tied, "interrupt_after", 12)  # which a fresh start would reach
    train(
        Tied,
        data,
        tmp_path / "broken",
        settings={"steps": 12, "model": {"width": 6, "dtype": dtype}},
    )
    weights = [(path / "weights.safetensors").read_bytes() for path in tmp_path.iterdir()]
    assert weights[0] == weights[1]


def test_long_prompts_are_put_to_it_as_far_as_it_takes_them(built, tmp_path):
    train(Tied, built("addition", lengths="1:3", size=500), tmp_path, settings=FEW)
    scores = evaluate(tmp_path, lengths=[2, 9], rows=20)["lengths"]
    assert [(s["rows"], s["unscorable"]) for s in scores.values()] == [(20, 0), (0, 20)]
    assert "IndexError" in next(iter(scores["9"]["unscorable_reasons"]))


def test_two_ranks_with_weights_that_are_never_used(built, tmp_path):
    source = documented_plugins()["recurrent"]
    (tmp_path / "mine.py").write_text(
        source.replace("self.output =", "self.no = nn.Linear(1, 1); self.output =")
    )
    launch = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_ports(1)[0]}"
    job = "-m stifel_factory train mine:Recurrent --set steps=4 --set batch_size=8 --device cpu"
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = f"-m torch.distributed.run {launch} {job} --json".split()
    printed = subprocess.check_output(
        [sys.executable, *command, built("gcd", size=5000)],
        cwd=tmp_path,
        env=os.environ | loopback,
        timeout=240,
    )
    assert json.loads(printed)["rows_seen"] == 4 * 16


@pytest.mark.parametrize(
    ("network", "generator", "settings", "cause"),
    [
        (Tied, "modular", {"model.fault": "last"}, r"gave \(3, 13\).*expected.*\(3, 7, 13\)"),
        (Tied, "modular", {"model.fault": "tuple"}, "gave a tuple"),
        (Tied, "modular", {"model.fault": "peeks"}, "not causal"),
        (Tied, "modular", {"model.widht": 4}, "unexpected keyword argument 'widht'"),
        (Tied, "modular", {"model.width": "wide"}, "Cannot build"),
        (Tied, "modular", {"width": 4}, "Unknown .* option 'width'"),
        (Tied, "pendulum", {}, "this is pendulum data"),
        (Units, "hnd", {"model.outputs": 2}, r"gave \(3, 2\).*expected is \(rows,\)"),
        (Units, "modular", {}, "missing 2 required"),
        (dict, "modular", {}, "no torch.nn.Module named dict"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(
    network, generator, settings, cause, built, tmp_path
):
    with pytest.raises((UsageError, DataError), match=cause):
        train(network, built(generator, "1:+100"), tmp_path / "out", settings=FEW | settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("kind", "cause"), [("this:s", "--plugin this"), ("os:system", "no torch")]
)
def test_a_folder_runs_no_code(kind, cause, built, tmp_path):
    train(Tied, built("modular", modulus=7), tmp_path, settings=FEW)
    record = unseal(json.loads((tmp_path / "model.json").read_text()))
    (tmp_path / "model.json").write_text(json.dumps(seal(record | {"kind": kind})))
    with pytest.raises(UsageError, match=cause):
        load_model(tmp_path)
    assert "this" not in sys.modules

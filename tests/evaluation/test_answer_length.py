"""A network is let write as long as the right answer is, and must end the line itself."""

import csv

import pytest
import torch
from torch import nn

from stifel_factory import TextGenerator, build, evaluate, load_model, register, train
from support import command

pytestmark = pytest.mark.slow

EQUALS, MARK = 11, 12  # after the end of the line and the ten digits


@register
class Tally(TextGenerator):
    """12= is answered by twelve marks, so an answer grows far faster than its prompt."""

    name = "tally"
    lengths: str = "1:13"

    def example(self, index, rng):
        low, high = map(int, self.lengths.split(":"))
        count = low + rng.below(high - low)
        return f"{count}=", "x" * count

    def solve(self, prompt):
        return "x" * {str(count): count for count in range(99)}[prompt[:-1]]


class Counter(nn.Module):
    """Wired to be right, or else never to stop."""

    def __init__(self, vocab_size, stops=True, positions=1000):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(vocab_size))
        self.stops, self.positions = stops, positions

    def forward(self, tokens):
        if tokens.shape[1] > self.positions:
            raise IndexError
        count, logits = torch.zeros(len(tokens)), torch.zeros(*tokens.shape, len(self.bias))
        for place, token in enumerate(tokens.T):
            is_digit = (token > 0) & (token < EQUALS)
            count = torch.where(is_digit, 10 * count + token - 1, count - (token == MARK).float())
            logits[:, place, MARK] = torch.where((count > 0) | (not self.stops), 100, -100)
        return logits + self.bias + 50 * (torch.arange(len(self.bias)) == 0)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return build("tally", "1:+300", tmp_path_factory.mktemp("tally"), options={"splits": "100,0,0"})


def counter(data, out, **arguments):
    return train(Counter, data.path, out, settings={"steps": 1, "model": arguments}).path


def test_an_answer_longer_than_any_in_training_is_not_cut_off(data, tmp_path):
    scores = evaluate(counter(data, tmp_path), lengths=[5, 90], rows=4)["lengths"]
    assert [(s["accuracy"], s["rows"]) for s in scores.values()] == [(1, 4), (1, 4)]
    assert (scores["5"]["cross_entropy_rows"], scores["5"]["share_seen"]) == (4, 1)
    assert "cross_entropy" not in scores["90"]
    assert load_model(tmp_path)(["40="]) == ["x" * 40]


def test_a_line_that_never_ends_is_wrong(data, tmp_path):
    scores = evaluate(counter(data, tmp_path, stops=False), lengths=[12], rows=4)["lengths"]["12"]
    assert (scores["accuracy"], scores["cut_off"]) == (0, 4)
    assert scores["failures"][0]["answer"].endswith("x" * 13 + "…")


def test_a_line_that_a_network_cannot_finish_is_wrong(data, tmp_path):
    model = counter(data, tmp_path / "model", positions=24)
    mixed = build("tally", "1:+200", tmp_path / "mixed", options={"lengths": "18:24"})
    scores = evaluate(model, mixed.path, split="all", predictions=tmp_path / "answers.csv")
    with (tmp_path / "answers.csv").open(encoding="utf-8") as file:
        correct = {row["prompt"]: row["correct"] for row in csv.DictReader(file)}
    assert (correct["18="], correct["23="], scores["unscorable"]) == ("true", "false", 0)


def test_only_a_prompt_without_positions_is_unscorable(data, tmp_path):
    train("gpt", data.path, tmp_path, settings={"steps": 1, "width": 8})
    scores = evaluate(tmp_path, lengths=[13, 100], rows=4)["lengths"]
    assert [s["unscorable"] for s in scores.values()] == [0, 4]


def test_predict_answers_a_prompt_that_the_generator_cannot_solve(data, tmp_path):
    assert command("predict", counter(data, tmp_path), "007=")["exact"] is None

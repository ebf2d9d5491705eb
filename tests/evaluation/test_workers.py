import os

import pytest

from stifel_factory import DataError, Unscorable, evaluate, train
from support import ROOT

pytestmark = pytest.mark.slow


def test_workers_give_the_scores_of_one_process(built, tmp_path):
    data, client = built("math", size=3000), os.getpid()
    train("bigram", data, tmp_path / "bigram")

    def some(prompts):
        assert (os.getpid() == client) == (workers == 1)
        return [Unscorable("long") if len(prompt) > 5 else prompt[0] for prompt in prompts]

    for model, arguments in (
        (tmp_path / "bigram", {"data": data, "split": "all"}),
        (some, {"lengths": "1,2", "generator": "addition", "rows": 50}),
        (ROOT / "models/reference/trees-float64", {"scale": "1e6", "rows": 200}),
    ):
        found = []
        for workers in (1, 2):
            file = tmp_path / f"{workers}.csv"
            scores = evaluate(model, workers=workers, predictions=file, **arguments)
            found.append((scores, file.read_text()))
        assert found[0] == found[1]


def test_a_failure_on_a_worker_is_named(built):
    with pytest.raises(DataError, match="ZeroDivisionError"):
        evaluate(lambda prompts: 1 / 0, built("math", size=3000), workers=2)

import json

import pandas as pd
import pytest

from stifel_factory import UsageError
from stifel_factory.pipelines.runfile import read_run_file

SWEEP = """
[datasets.sums]
generator = "math"
range = "1:+200"
vary = { digits = [1, 2], operators = { plus = "+", both = "+-" } }

[datasets.other]
generator = "math"
range = "1:+100"
vary.digits = [2, 3]

[models.gpt]
kind = "gpt"
data = "sums"
set = { steps = 2, layers = 1, heads = 1, batch_size = 4, scratchpad = false, trace = false }
vary.width = [4, 8]

[models.pairs]
kind = "bigram"
data = "sums"
seeds = [0, 1]

[evaluations]
own = { models = ["gpt", "pairs"], data = "sums", show = "scores" }
other = { models = "pairs", data = "other", show = "scores" }
"""


@pytest.mark.slow
def test_every_combination_is_a_row_and_workers_change_nothing(study):
    alone = study(SWEEP)
    table = pd.read_csv(alone.scores)
    assert list(table.columns[:8]) == [
        *("evaluation", "model", "variant", "seed", "width", "digits", "operators", "other.digits")
    ]
    counts = table.groupby(["evaluation", "model"]).size().to_dict()
    assert counts == {("own", "gpt"): 8, ("own", "pairs"): 8, ("other", "pairs"): 16}
    assert not table.duplicated(list(table.columns[:2]) + list(table.columns[3:8])).any()
    assert set(table.operators) == {"'+", "'+-"}  # which a spreadsheet would compute

    results = json.loads(alone.numbers.read_text())["evaluations"]["own"]["results"]
    assert results[1]["label"] == "width=4, digits=1, operators=both"
    for row, result in zip(table.itertuples(), results, strict=False):
        training, scores = result["training"], result["scores"]
        assert (row.seed, row.accuracy) == (training["seed"], pytest.approx(scores["accuracy"]))
        assert row.digits == training["recipe"]["options"].get("digits", 2)
        assert row.model == "pairs" or row.width == training["settings"]["width"]
        assert scores["digest"] == training["data_digest"]

    spread = study(SWEEP, "spread", workers=2)
    assert (spread.scores.read_bytes(), spread.ran) == (alone.scores.read_bytes(), alone.ran)
    for weights in alone.report.parent.glob("models/*/weights.safetensors"):
        twin = spread.report.parent / weights.relative_to(alone.report.parent)
        assert twin.read_bytes() == weights.read_bytes()


def test_a_suite_is_a_row_of_its_own(study):
    done = study('evaluations.e = { models = "rule:gap", scale = [1e3, 1e9], rows = 2, show = [] }')
    table = pd.read_csv(done.scores)
    assert (table.suite.tolist(), table.balanced_accuracy.notna().all()) == ([1e3, 1e9], True)


HUNDRED = list(range(1, 101))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (".".join(["a"] * 40_000) + " = 1", "at most 16 parts"),
        ("[" + " . ".join(['"a.#"', "'b'"] * 20_000) + "]", "at most 16 parts"),
        ('title = """"""\nx = { ' + ".".join(["a"] * 17) + " = 1 }", "at most 16 parts"),
        ("datasets.d.set.model.x = " + "[" * 400 + "]" * 400, "brackets nest"),
        ('"\\' * 300_000, "not TOML"),
        ("".join(f"datasets.d{i}.seed = 1\n" for i in range(1001)), "limit is 1,000"),
        ("".join(f"datasets.d.vary.k{i} = {HUNDRED}\n" for i in range(50)), "more than 10,000"),
        (
            f'datasets.d.vary.n = {HUNDRED}\nmodels.m = {{ kind = "x", data = "d" }}\n'
            f'datasets.t.vary.n = {HUNDRED}\nevaluations.e = {{ models = "m", data = "t" }}',
            r"\[evaluations.e\].*more than 10,000",
        ),
    ],
    ids=range(8),
)
def test_a_run_file_past_a_limit_is_refused(text, message, study):
    with pytest.raises(UsageError, match=message):
        study(text)


def test_dots_and_brackets_in_text_do_not_count(tmp_path):
    noise = "[a.b" * 40 + ".c" * 40
    lines = [f'title = "\\"{noise}"  # {noise}', f"text = '''\n' '' {noise}''''", "datasets.d = {}"]
    (tmp_path / "a.toml").write_text("\n".join(lines))
    assert read_run_file(tmp_path / "a.toml", "quick").text == f"' '' {noise}'"

"""Which rows are scored, and what is kept of each."""

import json

import polars as pl
import pytest
from scipy.stats import binomtest

from stifel_factory import Unscorable, UsageError, evaluate, import_file, open_dataset
from stifel_factory.tasks.arithmetic.language import LANGUAGE
from stifel_factory.tasks.base.scores import Accuracy

READERS = {
    "jsonl": pl.read_ndjson,
    "parquet": pl.read_parquet,
    "csv": lambda file: pl.read_csv(file, schema_overrides={"answer": str, "prediction": str}),
}


def only_sums(prompts):
    wrong = {"-": "?", "*": Unscorable("too hard"), "/": "-1"}
    return [wrong.get(LANGUAGE.parse(p).operator, LANGUAGE.solve(p)) for p in prompts]


@pytest.mark.parametrize("ending", READERS)
def test_every_prediction_is_written_and_an_unscorable_row_is_not_wrong(ending, built, tmp_path):
    data, file = built("math", size=400), tmp_path / f"rows.{ending}"
    scores = evaluate(only_sums, data, split="all", predictions=file)
    assert (scores["split"], scores["rows"], scores["accuracy"]) == ("all", 300, 1 / 3)
    assert (scores["unscorable"], scores["unscorable_reasons"]) == (100, {"too hard": 100})
    rows = READERS[ending](file)
    assert rows.columns == ["prompt", "answer", "group", "split", "prediction", "correct"]
    assert rows["prompt"].to_list() == open_dataset(data).shard(0)["prompt"].to_pylist()
    assert rows["correct"].value_counts().sort("correct").rows() == [
        (None, 100),
        (False, 200),
        (True, 100),
    ]
    assert (rows["prediction"] == rows["answer"]).to_list() == rows["correct"].to_list()


def test_predictions_on_suites_name_theirs(tmp_path):
    evaluate("rule:gap", scale="1e3,1e9", attacks="PA01", rows=2, predictions=tmp_path / "a.jsonl")
    rows = list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines()))
    assert [row["suite"] for row in rows] == ["1e3"] * 22 + ["1e9"] * 22
    assert all(row["correct"] and row["prediction"] == row["is_stifel"] for row in rows)


@pytest.mark.slow
def test_a_limit_is_a_fixed_sample_from_all_over_a_sorted_file(tmp_path):
    lines = [f"{n}{'+' if n < 100_000 else '*'}0,{n * (n < 100_000)},test" for n in range(125_000)]
    (tmp_path / "sorted.csv").write_text("\n".join(["prompt,answer,split", *lines]))
    data, asked = import_file(tmp_path / "sorted.csv", tmp_path / "data").path, []

    def model(prompts):
        asked.append(prompts)
        return [0] * len(prompts)

    scores = [evaluate(model, data, limit=limit) for limit in (1000, 1000, 100)]
    assert (scores[0]["rows"], scores[0]["limit"]) == (1000, 1000)
    assert scores[0]["accuracy"] == pytest.approx(0.2, abs=0.04)
    assert set(asked[2]) < set(asked[0]) == set(asked[1])


def test_a_limit_above_the_split_takes_all_of_it(built):
    data = built("math", size=400)
    assert evaluate(only_sums, data, limit=999) == evaluate(only_sums, data) | {"limit": 999}


@pytest.mark.parametrize(("right", "rows"), [(0, 10), (1, 1), (7, 20), (450_000, 450_000)])
def test_intervals_are_wilsons(right, rows):
    expected = binomtest(right, rows).proportion_ci(method="wilson")
    assert Accuracy.of(right, rows).interval == pytest.approx(tuple(expected))


def test_the_balanced_interval_is_as_wide_as_the_rarer_class_makes_it(built):
    scores = evaluate("rule:gap", built("hnd", "1:+5k", positives=0.99))
    (low, high), plain = scores["balanced_accuracy_interval"], scores["interval"]
    assert low < scores["balanced_accuracy"] < high
    assert high - low > 10 * (plain[1] - plain[0])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"limit": 0}, "limit=0"),
        ({"rows": 5}, "use --limit"),
        ({"predictions": "rows.xlsx"}, "Cannot tell the format"),
        ({"label": "mine"}, "no labels in arithmetic"),
        ({"plot": "a.png"}, "--plot goes with --lengths"),
        ({"grid": True}, "--grid goes with --lengths"),
    ],
)
def test_wrong_arguments_are_refused_before_any_answer(arguments, cause, built):
    with pytest.raises(UsageError, match=cause):
        evaluate(lambda prompts: 1 / 0, built("math", size=400), **arguments)

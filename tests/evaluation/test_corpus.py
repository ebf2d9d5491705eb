import pytest

from stifel_factory import evaluate, import_file, open_dataset, predict
from stifel_factory.tasks.arithmetic.language import LANGUAGE

pytestmark = pytest.mark.slow


def test_wrong_and_unreadable_answers(built):
    def model(prompts):
        written = {"+": "{}", "-": " 1+1={} ", "*": "?", "/": "{}1"}
        return [written[LANGUAGE.parse(p).operator].format(LANGUAGE.solve(p)) for p in prompts]

    data = built("math", holdout="original")
    rows = open_dataset(data).shard(0, "validation").to_pylist()
    trained = set(open_dataset(data).shard(0, "train")["prompt"].to_pylist())
    scores = evaluate(model, data)
    products = sum(row["group"] == "*" for row in rows)
    error = sum(9 * int(row["answer"]) + 1 for row in rows if row["group"] == "/")
    assert [scores["groups"][name]["accuracy"] for name in "+-*/"] == [1, 1, 0, 0]
    assert (scores["split"], scores["rows"], scores["unreadable"]) == ("validation", 4000, products)
    assert scores["mean_absolute_error"] == pytest.approx(error / (4000 - products))
    assert scores["seen"]["rows"] == sum(row["prompt"] in trained for row in rows)
    assert scores["seen"]["rows"] + scores["unseen"]["rows"] == 4000
    assert [failure["answer"] != failure["exact"] for failure in scores["failures"]] == [True] * 10


def test_the_seven_boolean_subsets(built):
    data = built("boolean", holdout="original")
    prompts = open_dataset(data).shard(0, "validation")["prompt"].to_pylist()

    def having(*words):
        return sum(any(word in prompt for word in words) for prompt in prompts)

    subsets = evaluate(lambda asked: ["True"] * len(asked), data)["subsets"]
    assert {name: subset["rows"] for name, subset in subsets.items()} == {
        "AND/OR only": 2000 - having("NAND", "NOR", "XOR", "NOT"),
        "NOT": having("NOT"),
        "parentheses": having("("),
        "XOR": having("XOR"),
        "NAND/NOR only": 2000 - having(" AND", " OR", "XOR", "NOT"),
        "with NAND": having("NAND"),
        "with NOR": having("NOR"),
    }


def test_a_test_split_in_a_later_shard_is_the_default(tmp_path):
    (tmp_path / "sorted.csv").write_text(
        "prompt,answer,split\n" + "1+1,2,train\n" * 100_000 + "1+2,3,test"
    )
    data = import_file(tmp_path / "sorted.csv", tmp_path / "data").path
    scores = evaluate(lambda prompts: ["2"] * len(prompts), data)
    assert (scores["split"], scores["rows"], scores["accuracy"]) == ("test", 1, 0)


@pytest.mark.parametrize(
    ("answer", "right"), [(19, True), ("019", True), ("10+9=19", True), ("18", False), ("x", False)]
)
def test_predict_reads_an_answer_as_eval_does(answer, right):
    assert predict(lambda prompts: [answer], "12+7=")["right"] is right


def test_predict_with_a_users_function():
    assert predict(lambda prompts: ["19"], "12", "+", "7")["right"]

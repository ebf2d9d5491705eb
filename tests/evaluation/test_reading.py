"""Which answer is found in a reply."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stifel_factory import UsageError, evaluate, import_file
from stifel_factory.evaluation.predict import predict
from stifel_factory.tasks.base.task import find_task
from stifel_factory.tasks.triples.reading import read_yes_or_no


def read(reply, reading, task="arithmetic", prompt="40+2=", truth=42):
    value = find_task(task).read_reply(reply, reading, prompt, truth)
    return value if isinstance(value, type(truth)) else None


def cases(by_value):
    return [(reply, value) for value, replies in by_value.items() for reply in replies]


ON_ITS_LINE = {
    42: [
        *("42", " 42 ", "\n42", "042", "42.0", "42.00\r\n1+1=2", "+42", "=42", "42.", "**42**"),
        *("40+2=42", "40 + 2 = 42, 1+1=2", "40+2=\n42", "\n\n40+2=42", "40+2=30+12=42"),
        *("42;1+1=2;", "42\n1+1=2\n2+2=4", "42, 1+1=2", "42 1+1=2", "42. 1+1=2", "42</s>1+1=2"),
        *("42 is the sum", "42 (as 40+2=42)", "42\n=====", "$42$", "<think>1+1=2</think>\n42"),
        *("30+12=42\n1+1=2", "30+12\n=42", "0+2=2, 4+0=4, so =42", "40 plus 2 = 42"),
    ],
    7: ["7\n41+1=42", "7;41+1=42", "7, 41+1=42", "40+2=7\n40+2=42"],
    142: ["142"],
    -42: ["-42", "−42", "- 42"],
    42_000: ["42,000", "42,000.0"],
    None: [
        *(">=42", "<=42", "!=42", "≠42", "~=42", "41+1!=42", "40+2>=42", "not 42", ">42"),
        *("", "?", "42.5", "42e3", ".42", "42+1", "42 + 1", "42+", "42/5", "42k", "42 000", "4 2"),
        *("\n41+1=42", "40+2=\n41+1=42", "I wonder\n42", "<think>42", "42=?"),
    ],
}
IN_PROSE = {
    42: [
        *("42", "The sum of 40 and 2 is 42.", "40 + 2 = **42**", "It is 42 (40 + 2).", "答案是42"),
        *(r"$\boxed{42}$, as 7 shows", r"\boxed{7}, no: \boxed{\text{42}}", r"\boxed{40+2=42}"),
        *("Steps:\n- 40\n- 42", "<answer>42</answer>", "40+2 -> 42", "<think>7</think>42.0"),
    ],
    2: ["42 is the sum of 40 and 2"],
    -42: ["That makes -42.", "It is (−42)"],
    1_234_567: ["It is 1,234,567.", r"\boxed{1{,}234{,}567}", r"\(1\,234\,567\)"],
    None: [
        *("No idea.", "0+42=", "What is 0 + 42?", "It is 42.5", "It is != 42", "<think>42"),
        *(r"\frac{84}{42}", r"1 \times 42", r"It is 42, so \boxed{x}"),
    ],
}


@pytest.mark.parametrize(("reply", "value"), cases(ON_ITS_LINE))
def test_the_answer_on_its_own_line(reply, value):
    assert read(reply, "line") == value


@pytest.mark.parametrize(("reply", "value"), cases(IN_PROSE))
def test_the_answer_in_prose(reply, value):
    assert read(reply, "prose") == value


@given(st.integers(-(10**40), 10**40), st.sampled_from(["\n", "\r\n", ";"]), st.text())
def test_nothing_after_its_line_changes_an_answer(answer, end, more):
    assert read(f"{answer}{end}{more}", "line") == answer


@pytest.mark.parametrize("reading", ["line", "prose"])
@pytest.mark.parametrize("stutter", ["(", "1", "1+", " ", "\\boxed{", "1,", "not ", "= \n"])
def test_a_model_that_stutters_is_read_and_is_wrong(reading, stutter):
    assert read(stutter * 5000, reading) != 42


@pytest.mark.parametrize(
    ("reply", "reading", "value"),
    [
        ("True\nTrue AND False = False", "line", 1),
        ("false; NOT False = True", "line", 0),
        ("False OR True = True", "line", 1),
        ("NOT True", "line", None),
        ("True AND False is false.", "prose", 0),
        ("It is not true", "prose", None),
        ("Answer True or False", "prose", None),
    ],
)
def test_boolean_replies(reply, reading, value):
    assert read(reply, reading, "boolean", "True XOR False =", 1) == value


@pytest.mark.parametrize(
    ("reply", "reading", "truth", "value"),
    [
        ("12\ngcd(3,4)=1", "whole", "12", "12\ngcd(3,4)=1"),
        ("12;gcd(3,4)=1", "line", "12", "12"),
        ("The divisor is 12.", "prose", "12", "12"),
        (" x=1;y=2\nmore", "line", "x=3;y=4", "x=1;y=2"),
        ("a\nb\nc", "line", "x\ny", "a\nb"),
        (r"So \boxed{twelve} it is", "prose", "ten", "twelve"),
        ("Let me see.\ntwelve", "prose", "ten", "twelve"),
        ("\n", "line", "ten", None),
    ],
)
def test_replies_of_any_text(reply, reading, truth, value):
    assert read(reply, reading, "text", "gcd(24,36)=", truth) == value


@pytest.mark.parametrize("reading", ["line", "prose"])
@pytest.mark.parametrize(
    ("reply", "value"),
    cases(
        {
            1: ["yes", " Yes.", "**Yes**, as 9+16=25", "Yes there is no doubt", "Yes as 9+16=25"],
            0: ["No", "no.\nLet a = 3", "No, 9+16=25", "No it is not", "NO because 1=2"],
            None: ["", "No idea", "Nothing", "I do not know", "yes or no", "No or yes?", "yes/no"],
        }
    ),
)
def test_yes_or_no(reading, reply, value):
    found = read_yes_or_no(reply, reading)
    assert (None if math.isnan(found) else found) == value


def test_a_function_that_runs_on_is_scored_on_its_own_sum(tmp_path):
    replies = {"1+2=": "3\n1+3=4", "2+2=": "5\n1+3=4", "3+2=": "!=5", "4+2=": "So 6."}
    (tmp_path / "sums.txt").write_text("1+2=3\n2+2=4\n3+2=5\n4+2=6\n")
    data = import_file(tmp_path / "sums.txt", tmp_path / "data").path

    def outcome(**options):
        def model(prompts):
            return [replies[prompt] for prompt in prompts]

        scores = evaluate(model, data, split="all", predictions=tmp_path / "p.jsonl", **options)
        rows = list(map(json.loads, (tmp_path / "p.jsonl").read_text().splitlines()))
        assert {row["prompt"]: row["prediction"] for row in rows} == replies
        return scores["reading"], scores["unreadable"], [r["prompt"] for r in rows if r["correct"]]

    assert outcome() == ("line", 2, ["1+2="])
    assert outcome(reading="prose") == ("prose", 1, ["2+2=", "4+2="])
    assert outcome(reading="whole") == ("whole", 1, ["2+2=", "3+2="])


def test_a_functions_answer_to_text_must_equal_the_stored_one(built):
    def model(prompts):
        return ["1\nmore"] * len(prompts)

    data = built("gcd", "1:+300")
    assert evaluate(model, data)["accuracy"] == 0
    assert evaluate(model, data, reading="line")["accuracy"] > 0.3


def test_predict_shows_what_it_read():
    shown = predict(lambda prompts: ["It is 19."], ["12+7="], reading="prose")
    assert shown.lines == ["model: It is 19.", "read (prose): 19", "exact: 19"]
    assert shown.metadata["right"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reading": "prose"}, "answers in numbers"),
        ({"reading": "last"}, "'line'"),
        ({"examples": 2}, "examples is for language models"),
    ],
)
def test_options_that_do_not_apply_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        evaluate("rule:gap", scale="1e3", rows=1, **options)

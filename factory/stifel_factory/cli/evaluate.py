from typing import TYPE_CHECKING, Any

import click

from stifel_factory.cli import common

if TYPE_CHECKING:
    from stifel_factory.evaluation.suites import SuiteScores
    from stifel_factory.tasks.base.scores import Scores


@click.command("eval")
@click.argument("model")
@click.argument("data", metavar="[DIR]", required=False)
@click.option(
    "--split",
    metavar="NAME",
    help="train, validation, test or all. Default: the first of test, validation and train.",
)
@click.option("--limit", type=int, metavar="N", help="Score a fixed random sample of N rows.")
@click.option("--label", metavar="COLUMN", help="For triples. Default: what the model learned.")
@click.option(
    "--predictions", metavar="FILE", help="Write each row with its answer: .jsonl, .csv, .parquet."
)
@click.option("--scale", metavar="LIST", help="In place of DIR, fixed suites such as 1e3,1e9,1e50.")
@click.option("--attacks", metavar="SUITE", help="With --scale: codes or suites. Default: all.")
@click.option("--scale-of-c", is_flag=True, help="Read a scale as the size of c, not of n.")
@click.option(
    "--lengths", metavar="LIST", help="In place of DIR, a suite for each length: 5,20,200 or 1:11."
)
@click.option("--grid", is_flag=True, help="With --lengths: also each pair of operand lengths.")
@click.option("--plot", metavar="FILE", help="With --lengths: draw it, as .png, .svg or .pdf.")
@click.option("--generator", metavar="NAME", help="Of the suites. Default: the model's own.")
@common.set_option("An option of that generator.")
@click.option("--rows", type=int, metavar="N", help="Rows a length, or an attack. Default: 1000.")
@click.option("--brief", is_flag=True, help="Leave out the single attacks or failures.")
@common.generation_options
@click.option(
    "--examples", type=int, metavar="N", help="Solved rows of train to show first. Default: 0."
)
@click.option(
    "--batch-size",
    type=int,
    metavar="N",
    help="Prompts put to a language model at once. Default: 16.",
)
@common.placement_options("Local processes that answer, for a slow model. Default: 1.")
@common.device_option
@common.plugin_option
@common.json_option
def command(as_json: bool, brief: bool, values: dict[str, str], **arguments: Any) -> None:
    """Score a model on a dataset, or by difficulty. Brackets hold 95% intervals.

    MODEL is a model's folder, module:function, a rule such as rule:gap, or a language model:
    hf:NAME for transformers, openai:NAME for the server at OPENAI_BASE_URL.
    """
    from stifel_factory.evaluation.evaluate import score
    from stifel_factory.tasks.base import scores

    result = score(options=values, **arguments)
    if isinstance(result, scores.Scores):
        lines = _alone(result, brief) + _reading(result)
    elif result.scales:
        lines = _side_by_side(result.scales, brief) + _reading(*result.scales.values())
    else:
        lines = _by_length(result) + _reading(*(result.lengths or {}).values())
    common.report(as_json, scores.as_json(result), lines)


def _reading(first: "Scores", *alike: "Scores") -> list[str]:
    """A model that was trained here gives nothing but an answer, so there is nothing to say."""
    if first.reading in (None, "whole") and not first.language_model:
        return []
    return ["", f"Answers were found by --reading {first.reading}."]


def _alone(scores: "Scores", brief: bool) -> list[str]:
    heading = scores.heading + (f", a sample of {scores.limit:,}" if scores.limit else "")
    digest = ("data digest", "", "", (scores.digest or "")[:12])
    table = [(heading, "", "95% interval", "rows"), *scores.lines(brief), digest]
    notes = list(map(common.one_line, scores.notes(brief)))
    return common.table(table, numeric=True) + ["", *notes] * bool(notes)


def _side_by_side(suites: "dict[str, Scores]", brief: bool) -> list[str]:
    columns = [{line.name: line for line in scores.lines(brief)} for scores in suites.values()]
    table = [[next(iter(suites.values())).heading, *(c for name in suites for c in (name, ""))]]
    for name in dict.fromkeys(name for column in columns for name in column):
        lines = (column.get(name, (name, "n/a", "")) for column in columns)
        table.append([name, *(cell for line in lines for cell in line[1:3])])
    table.append(["rows", *(c for s in suites.values() for c in (f"{s.rows:,}", ""))])
    table.append(["digest", *(c for s in suites.values() for c in ("", (s.digest or "")[:12]))])
    notes = [f"{name}: {note}" for name, s in suites.items() for note in s.notes(brief=True)]
    return common.table(table, numeric=True) + ["", *notes] * bool(notes)


def _by_length(result: "SuiteScores") -> list[str]:
    from stifel_factory.tasks.base.scores import share_line

    suites, grid = result.lengths or {}, result.grid or {}
    groups = sorted({name for scores in suites.values() for name in getattr(scores, "groups", ())})
    heading = next(iter(suites.values())).heading
    counts = "rows", "seen in training", "unscorable", "unreadable"
    table = [["length", heading, "95% interval", *counts, *groups, "digest"]]
    for name, scores in suites.items():
        own = getattr(scores, "groups", {})
        by_group = [own[group].line("").value if group in own else "" for group in groups]
        digest = (scores.digest or "")[:12]
        seen = share_line("", getattr(scores, "share_seen", None)).value
        apart = seen, f"{scores.unscorable:,}", f"{scores.unreadable or 0:,}"
        table.append([*scores.line(name), *apart, *by_group, digest])
    lines = common.table(table, numeric=True)
    if grid:
        cells = [[x, *(grid[f"{x}x{y}"].line("").value for y in suites)] for x in suites]
        lines += ["", *common.table([["first × second", *suites], *cells], numeric=True)]
    notes = [f"{name}: {note}" for name, s in suites.items() for note in s.notes(brief=True)]
    if result.trained_lengths:
        trained = dict.fromkeys(f"{low} to {high}" for low, high in result.trained_lengths)
        notes.insert(0, f"Trained on the lengths {' by '.join(trained)}.")
    return lines + ["", *notes] * bool(notes)

import click

from stifel_factory.cli import common


# Unknown options are let through, because an argument may be a negative number.
@click.command("predict", context_settings={"ignore_unknown_options": True})
@click.argument("model")
@click.argument("words", metavar="ARG...", nargs=-1)
@common.json_option
def command(model: str, words: tuple[str, ...], as_json: bool) -> None:
    """Ask a model about a triple (3 4 5) or a pendulum's state, beside the exact answer."""
    from stifel_factory.models.evaluation import predict

    result = predict(model, words)
    if "energy" in result:
        lines = [f"model: {result['energy']:.6f} J", f"exact: {result['exact']} J"]
    else:
        spelled = {True: "yes", False: "no"}
        lines = [
            f"{label}: the model says {spelled[verdict['answer']]} "
            f"(p = {verdict['probability']:.4f}); the exact answer is {spelled[verdict['exact']]}"
            for label, verdict in result.items()
            if isinstance(verdict, dict)
        ]
    common.report(as_json, result, lines)

from typing import Any

import click

from stifel_factory.cli import common


@click.command("list")
@common.plugin_option
@common.json_option
def command(as_json: bool) -> None:
    """Show the generators with their options, and the attacks."""
    from stifel_factory.generators.gallery import describe_attacks, describe_generators

    generators, attacks = describe_generators(), describe_attacks()
    lines = ["GENERATORS (factory build NAME --set OPTION=VALUE)"]
    for name, facts in generators.items():
        lines += ["", f"{name}: {facts['summary']}", *_option_lines(facts["options"])]
    lines += ["", "ATTACKS (factory build hnd --set attacks=CODE,SUITE)", ""]
    for code, facts in attacks.items():
        names = ", ".join(facts["suites"] + facts["aliases"])
        lines += [
            f"{code}  {facts['summary']}{f' [{names}]' if names else ''}",
            "      n = {n}: {a}, {b}, {c}".format(**facts["example"]),
        ]
    common.report(as_json, {"generators": generators, "attacks": attacks}, lines)


def _option_lines(options: list[dict[str, Any]]) -> list[str]:
    def with_default(name: str, default: object) -> str:
        spelled = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
        return name if default is None else f"{name}={spelled}"

    return common.table(
        [(f"  {with_default(o['name'], o['default'])}", o["help"]) for o in options]
    )

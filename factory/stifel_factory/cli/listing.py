import click

from stifel_factory.cli import common


@click.command("list")
@common.plugin_option
@common.json_option
def command(as_json: bool) -> None:
    """Show the generators and their options."""
    from stifel_factory.core.options import describe_options
    from stifel_factory.generators.registry import generators

    listed = {
        name: {
            "version": kind.version,
            "task": kind.task,
            "summary": (kind.__doc__ or "").strip().partition("\n")[0],
            "options": [option._asdict() for option in describe_options(kind)],
        }
        for name, kind in generators().items()
    }
    lines = [f"{name}: {facts['summary']}" for name, facts in listed.items()]
    common.report(as_json, {"generators": listed}, lines)

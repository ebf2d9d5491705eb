"""`run`: check a whole run file, carry out what is not yet done, and write the report."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from stifel_factory.core.files import (
    PathLike,
    local_path,
    refuse_foreign_out,
    sole_writer,
)
from stifel_factory.core.plugins import import_user_module
from stifel_factory.evaluation.language_models.cache import resumable_run
from stifel_factory.jobs.placement import PlacementArguments
from stifel_factory.jobs.runner import Placement
from stifel_factory.pipelines.jobs import TrainingJob
from stifel_factory.pipelines.report.page import write_report
from stifel_factory.pipelines.report.views import chosen_views
from stifel_factory.pipelines.runfile import naming, read_run_file
from stifel_factory.pipelines.steps import Steps
from stifel_factory.pipelines.study import Study

_MARK = ".run"


@dataclass(frozen=True)
class RunResult:
    report: Path
    numbers: Path
    ran: list[str]
    reused: list[str]
    seconds: float


def run(
    pipeline: PathLike,
    out: PathLike | None = None,
    *,
    full: bool = False,
    plugins: Iterable[str] = (),
    device: str | None = None,
    **where: Unpack[PlacementArguments],
) -> RunResult:
    """Run a shipped study by its name, or a TOML file, in `out` (default runs/NAME)."""
    began = time.perf_counter()
    placement = Placement(**where)
    for module in plugins:
        import_user_module(module)
    file = read_run_file(pipeline, "full" if full else "quick")
    with naming(file.path.name):
        study = Study(file, device)
        for section in study.sections:
            with naming(f"[evaluations.{section.name}]"):
                chosen_views(section)
    if device is not None:
        _require_device(device, study)
    folder = local_path(Path("runs", file.path.stem) if out is None else out)
    refuse_foreign_out(folder, "run", {_MARK})
    with sole_writer(folder), resumable_run(folder.resolve()):
        (folder / _MARK).touch()
        steps = Steps(folder, vars(placement), device)
        page, numbers = write_report(folder.absolute(), study, steps.carry_out(study))
    return RunResult(page, numbers, steps.ran, steps.reused, time.perf_counter() - began)


def _require_device(device: str, study: Study) -> None:
    sources = (job.source for jobs in study.models.values() for job in jobs)
    if any(isinstance(source, TrainingJob) and source.preset.uses_torch for source in sources):
        from stifel_factory.models.neural.hardware import pick_device

        pick_device(device)

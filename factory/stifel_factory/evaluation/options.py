"""The options of an evaluation. The command, Python and run files all take them from here."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from stifel_factory.core.errors import UsageError
from stifel_factory.core.options import Flag
from stifel_factory.evaluation.generation import GenerationConfig
from stifel_factory.tasks.base.suites import SuiteOptions


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class EvalOptions(GenerationConfig, SuiteOptions):
    split: Annotated[str | None, Flag("NAME")] = None
    """train, validation, test or all. Default: the first of test, validation and train."""
    limit: Annotated[int | None, Flag("N")] = Field(None, ge=1)
    """Score a random sample of N rows, which is the same for every model."""
    label: Annotated[str | None, Flag("COLUMN")] = None
    """For triples, the column to score against. Default: the one that the model learned."""
    by: Annotated[tuple[str, ...], BeforeValidator(_as_list), Flag("COLUMN")] = ()
    """Also give the accuracy for each value of this column."""

    @property
    def generation(self) -> GenerationConfig:
        return GenerationConfig(**self.model_dump(include={*GenerationConfig.model_fields}))

    def require_fitting(self, has_data: bool) -> None:
        """Refuse options that do not go together."""
        if has_data + (self.scale is not None) + (self.lengths is not None) != 1:
            raise UsageError("Give a dataset or --scale or --lengths, and only one of them.")
        if self.scale is None and (self.attacks or self.scale_of_c):
            raise UsageError("--attacks and --scale-of-c go with --scale.")
        if self.lengths is None and self.grid:
            raise UsageError("--grid goes with --lengths.")
        if has_data and ("rows" in self.model_fields_set or self.generator or self.options):
            raise UsageError(
                "--rows, --generator and --set go with --scale or --lengths. For a sample of a "
                "dataset, use --limit."
            )
        if not has_data and (self.split or self.limit is not None):
            raise UsageError("--split and --limit go with a dataset. A suite's size is --rows.")

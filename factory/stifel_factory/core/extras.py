"""Clear errors for libraries that are optional, or that need something of the system."""

import os
import sys
from importlib import import_module
from types import ModuleType

from stifel_factory.core.errors import DataError, UsageError

_OPENMP_USERS = {"torch", "lightgbm"}


def require_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise UsageError(
            f"This needs {module.partition('.')[0]}, which is not installed. "
            f"In a clone: pip install '.[{extra}]'"
        ) from None


def let_idle_threads_sleep() -> None:
    """Stop OpenMP's idle threads from spinning. It reads this setting when torch is imported."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def require_torch() -> None:
    let_idle_threads_sleep()
    _share_openmp("torch")
    require_extra("torch", "torch")


def require_lightgbm() -> None:
    _share_openmp("lightgbm")
    try:
        import_module("lightgbm")
    except OSError as error:
        raise DataError(
            f"LightGBM cannot load ({error}). Install OpenMP: libgomp1 on Debian, libomp on macOS."
        ) from None


def openmp_is_doubled(coming: str = "lightgbm") -> bool:
    """On macOS torch and LightGBM each bring an OpenMP, and threads of the two can crash."""
    return sys.platform == "darwin" and {*sys.modules, coming} >= _OPENMP_USERS


def _share_openmp(coming: str) -> None:
    if openmp_is_doubled(coming):
        os.environ["OMP_NUM_THREADS"] = "1"  # read by the one that is yet to load
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(1)

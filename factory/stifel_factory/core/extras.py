"""Clear errors for libraries that are optional, or that need something of the system."""

from importlib import import_module

from stifel_factory.core.errors import DataError, UsageError


def require_torch() -> None:
    try:
        import_module("torch")
    except ImportError:
        raise UsageError(
            "This needs torch, which is not installed. In a clone: pip install '.[torch]'"
        ) from None


def require_lightgbm() -> None:
    try:
        import_module("lightgbm")
    except OSError as error:
        raise DataError(
            f"LightGBM cannot load ({error}). Install OpenMP: libgomp1 on Debian, libomp on macOS."
        ) from None

"""Loading XGBoost. Its wheel for macOS needs an OpenMP runtime, which pip does not install."""

import ctypes
import warnings
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType


def xgboost_is_usable() -> bool:
    """Find out at the start of a search whether XGBoost works, and warn if it does not.

    The import takes a second or more, and a short search never needs it. Loading the native library alone
    takes milliseconds, so the import is only tried now if that fails.
    """
    spec = find_spec("xgboost")
    for library in Path(spec.origin).parent.glob("lib/libxgboost.*") if spec and spec.origin else ():
        with suppress(OSError):
            ctypes.CDLL(str(library))
            return True
    return import_xgboost() is not None


def import_xgboost() -> ModuleType | None:
    """Import and return the `xgboost` module. If it cannot be loaded, warn and return None."""
    try:
        return import_module("xgboost")
    except (ImportError, OSError, ValueError) as error:  # XGBoostError is a ValueError
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        warnings.warn(
            f"XGBoost cannot be loaded: {reason}. The search uses the analytic cost model, which does not "
            "learn. On macOS, install OpenMP with `brew install libomp`; elsewhere, reinstall XGBoost. "
            "To silence this warning, add cost_model=analytic.",
            stacklevel=2,
        )
        return None

"""Federated continual learning: the library under the fclkit workbook."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fclkit import partition, plots
    from fclkit.data.dataset import Dataset
    from fclkit.data.loading import load
    from fclkit.errors import FclkitError
    from fclkit.estimator import AFCL
    from fclkit.experiment.running import run
    from fclkit.method import Method
    from fclkit.reporting.collect import results
    from fclkit.reporting.comparing import compare
    from fclkit.scenario import Scenario
    from fclkit.sweeping import sweep, tables

__version__ = "0.3.0"
__all__ = [
    "AFCL",
    "Dataset",
    "FclkitError",
    "Method",
    "Scenario",
    "compare",
    "load",
    "partition",
    "plots",
    "results",
    "run",
    "sweep",
    "tables",
]

# Importing torch takes seconds, which `fclkit --help` should not pay.
_HOMES = {
    "AFCL": "estimator",
    "Dataset": "data.dataset",
    "FclkitError": "errors",
    "Method": "method",
    "Scenario": "scenario",
    "compare": "reporting.comparing",
    "load": "data.loading",
    "results": "reporting.collect",
    "run": "experiment.running",
    "sweep": "sweeping",
    "tables": "sweeping",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"fclkit.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"fclkit.{name}")
    raise AttributeError(f"module 'fclkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

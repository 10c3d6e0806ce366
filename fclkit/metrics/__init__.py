"""What is measured: the papers' evaluations, by name."""

from collections.abc import Mapping
from typing import Any

from fclkit.errors import unknown
from fclkit.metrics import afcl, fedae
from fclkit.metrics.base import Evaluation, History, Metric, Snapshot

__all__ = ["EVALUATIONS", "Evaluation", "History", "Metric", "Snapshot", "evaluation_of", "named"]

EVALUATIONS = {each.name: each for each in (afcl.EVALUATION, fedae.EVALUATION)}


def named(name: object) -> Evaluation:
    if not isinstance(name, str) or name not in EVALUATIONS:
        raise unknown("evaluation", name, EVALUATIONS)
    return EVALUATIONS[name]


def evaluation_of(result: Mapping[str, Any]) -> Evaluation:
    """The evaluation behind one method's result. Those of fclkit 0.1 do not name it."""
    return named(result.get("evaluation", "afcl" if "average_accuracy" in result else "fedae"))

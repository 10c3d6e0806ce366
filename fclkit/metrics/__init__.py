"""What is measured: the papers' evaluations and the field's, by name."""

from collections.abc import Mapping
from typing import Any

from fclkit.errors import unknown
from fclkit.metrics import afcl, fedae, incremental
from fclkit.metrics.base import Evaluation, History, Metric, Snapshot

__all__ = ["EVALUATIONS", "Evaluation", "History", "Metric", "Snapshot", "evaluation_of", "named"]

EVALUATIONS = {each.EVALUATION.name: each.EVALUATION for each in (afcl, fedae, incremental)}


def named(name: object) -> Evaluation:
    if not isinstance(name, str) or name not in EVALUATIONS:
        raise unknown("evaluation", name, EVALUATIONS)
    return EVALUATIONS[name]


def evaluation_of(result: Mapping[str, Any]) -> Evaluation:
    """The evaluation behind one method's result. Those of fclkit 0.1 do not name it."""
    return named(result.get("evaluation", "afcl" if "average_accuracy" in result else "fedae"))

"""What is measured: the papers' evaluations and the field's, by name."""

from fclkit.errors import unknown
from fclkit.metrics import afcl, fedae, incremental
from fclkit.metrics.base import Evaluation, History, Metric, Snapshot

__all__ = ["EVALUATIONS", "Evaluation", "History", "Metric", "Snapshot", "named"]

EVALUATIONS = {each.EVALUATION.name: each.EVALUATION for each in (afcl, fedae, incremental)}


def named(name: object) -> Evaluation:
    if not isinstance(name, str) or name not in EVALUATIONS:
        raise unknown("evaluation", name, EVALUATIONS)
    return EVALUATIONS[name]

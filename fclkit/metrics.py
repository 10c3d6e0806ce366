"""The papers' metrics, from accuracies in percent. An undefined one is None."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

Triangle = Sequence[Sequence[float]]  # [after task i][on task j], for j up to i
LABEL_SPACES = ("task_aware", "all_seen")
TABLES = ("local_current", "global_current", "local_first")  # FedAE's Tables 5, 6 and 7


def mean_ratio(above: Sequence[float], below: Sequence[float], scale: float = 1) -> float | None:
    if not below or 0 in below:
        return None
    return scale * fmean(a / b for a, b in zip(above, below, strict=True))


def average_accuracy(matrix: Triangle) -> list[float]:
    """AFCL's Eq. 54: the plain mean over the tasks so far, whatever their sizes."""
    return [fmean(row[: i + 1]) for i, row in enumerate(matrix)]


def retention(matrix: Triangle) -> list[float | None]:
    """AFCL's Eq. 55: each earlier task's accuracy now, in percent of what it was at first."""
    at_first = [row[i] for i, row in enumerate(matrix)]
    return [mean_ratio(row[:i], at_first[:i], 100) for i, row in enumerate(matrix)]


def afcl_metrics(by_task: Sequence[dict[str, Any]]) -> dict[str, Any]:
    matrix = [task["tasks"] for task in by_task]
    return {
        "accuracy_matrix": [row + [None] * (len(matrix) - len(row)) for row in matrix],
        "average_accuracy": average_accuracy(matrix),
        "retention": retention(matrix),
    }


def fedae_metrics(by_task: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Means over clients. KRS and KRT are means of each client's ratio, so 1 is no loss."""
    metrics: dict[str, Any] = {"global_accuracy": [task["pooled"] for task in by_task]}
    for space in LABEL_SPACES:
        tasks = [task[space] for task in by_task]
        metrics[space] = {
            **{table: [fmean(task[table]) for task in tasks] for table in TABLES},
            "krs": [mean_ratio(task["global_current"], task["local_current"]) for task in tasks],
            "krt": [mean_ratio(task["local_first"], tasks[0]["local_first"]) for task in tasks],
        }
    return metrics

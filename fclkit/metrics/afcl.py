"""AFCL's evaluation: after each task, the global model is tested on every task so far."""

from statistics import fmean
from typing import Any

from fclkit.metrics import base
from fclkit.metrics.base import Evaluation, History, Metric, Snapshot


def on_each_task(models: Snapshot) -> dict[str, Any]:
    return {"tasks": [base.percent(models.right[rows]) for rows in models.test]}


def accuracy_matrix(history: History) -> list[list[float | None]]:
    """[after task i][on task j], and None where j is yet to come."""
    size = len(history.tasks)
    return [after["tasks"] + [None] * (size - len(after["tasks"])) for after in history.tasks]


def average_accuracy(history: History) -> list[float]:
    """Eq. 54: the plain mean over the tasks so far, whatever their sizes."""
    return [fmean(after["tasks"]) for after in history.tasks]


def retention(history: History) -> list[float | None]:
    """Eq. 55: each earlier task's accuracy now, in percent of what it was at first."""
    rows = [after["tasks"] for after in history.tasks]
    at_first = [row[-1] for row in rows]
    return [base.mean_ratio(row[:i], at_first[:i], 100) for i, row in enumerate(rows)]


EVALUATION = Evaluation(
    "afcl",
    "AFCL",
    label_spaces={"all_seen": base.LABEL_SPACES["all_seen"]},
    metrics=(
        base.ACCURACY,
        Metric("accuracy_matrix", "Accuracy on each task (%)", accuracy_matrix, shape="matrix"),
        Metric(
            "average_accuracy", "Average accuracy (%)", average_accuracy, column="average accuracy"
        ),
        Metric("retention", "Retention (%)", retention, no_loss=100, column="retention"),
    ),
    test=on_each_task,
    budgets={"quick": (3, 2), "full": (5, 2)},  # ours, as the supplement gives none
)

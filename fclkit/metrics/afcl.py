"""AFCL's evaluation: after each task, the global model is tested on every task so far."""

from dataclasses import replace
from statistics import fmean

from fclkit.metrics import base, incremental
from fclkit.metrics.base import Evaluation, History, Metric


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
    "AFCL's experiment",
    label_spaces={"all_seen": base.LABEL_SPACES["all_seen"]},
    metrics=(
        base.ACCURACY,
        incremental.MATRIX,
        Metric(
            "average_accuracy",
            "Average accuracy (%)",
            average_accuracy,
            column="average accuracy",
            by_task=True,
        ),
        Metric(
            "retention", "Retention (%)", retention, no_loss=100, column="retention", by_task=True
        ),
        *(replace(metric, column=None, headline=False) for metric in incremental.FIELD),
        base.BALANCED,
        base.BY_CLASS,
    ),
    test=incremental.on_each_task,
    budgets={"quick": (3, 2), "full": (5, 2)},  # ours, as the supplement gives none
)

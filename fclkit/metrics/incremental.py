"""Testing after each task on every task so far, and the class-incremental field's metrics.

Papers differ in these formulas, so each is stated. a[t][j] is the accuracy on task j after task t.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from fclkit.metrics import base
from fclkit.metrics.base import Evaluation, History, Metric, Snapshot


def are_disjoint(tests: Sequence[np.ndarray]) -> bool:
    """Whether no test row belongs to two tasks."""
    rows = np.concatenate([np.unique(own) for own in tests])
    return len(np.unique(rows)) == len(rows)


def on_each_task(models: Snapshot) -> dict[str, Any]:
    # On a shared row, learning one task would pass for remembering another.
    each = [base.percent(models.right[rows]) for rows in models.test]
    return {
        "tasks": each if are_disjoint(models.test) else None,
        "seen": base.percent(models.right[np.unique(np.concatenate(models.test))]),
    }


def accuracy_matrix(history: History) -> list[list[float | None]]:
    """a, with None where j is yet to come."""
    size = len(history.tasks)
    return [after["tasks"] + [None] * (size - len(after["tasks"])) for after in history.tasks]


def seen_accuracy(history: History) -> list[float]:
    """After each task, on the test rows of all tasks so far."""
    return [after["seen"] for after in history.tasks]


def forgetting(history: History) -> float | None:
    """The mean over j < T of a[t][j] − a[T][j], for the best t before T. It can be negative."""
    *earlier, last = (after["tasks"] for after in history.tasks)
    falls = [max(row[j] for row in earlier[j:]) - last[j] for j in range(len(earlier))]
    return fmean(falls) if falls else None


def backward_transfer(history: History) -> float | None:
    """The mean over j < T of a[T][j] − a[j][j]."""
    *earlier, last = (after["tasks"] for after in history.tasks)
    return fmean(last[j] - row[j] for j, row in enumerate(earlier)) if earlier else None


def _number(name: str, title: str, function: Any, **more: Any) -> Metric:
    column = title.partition(" (")[0].lower()
    return Metric(name, title, function, shape="number", column=column, **more)


MATRIX = Metric(
    "accuracy_matrix", "Accuracy on each task (%)", accuracy_matrix, shape="matrix", by_task=True
)
FIELD = (
    _number("incremental_accuracy", "Incremental accuracy (%)", lambda h: fmean(seen_accuracy(h))),
    _number("forgetting", "Forgetting (points)", forgetting, better=-1, by_task=True),
    _number("backward_transfer", "Backward transfer (points)", backward_transfer, by_task=True),
)

EVALUATION = Evaluation(
    "bench",
    "The incremental benchmark",
    label_spaces={"all_seen": base.LABEL_SPACES["all_seen"]},
    metrics=(
        replace(base.ACCURACY, title="Final accuracy (%)", column="final accuracy"),
        *FIELD,
        replace(base.BALANCED, column="balanced accuracy"),
        base.BY_CLASS,
        MATRIX,
        Metric("seen_accuracy", "Accuracy on the tasks so far (%)", seen_accuracy),
    ),
    test=on_each_task,
    budgets={"quick": (3, 2), "full": (5, 5)},  # the full one is fed-mammoth's
)

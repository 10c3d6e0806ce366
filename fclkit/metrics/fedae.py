"""FedAE's evaluation: local and global models, on each client's own test sets."""

from collections.abc import Callable
from statistics import fmean
from typing import Any

from fclkit.metrics import base
from fclkit.metrics.base import Evaluation, History, Metric, Snapshot


def on_each_client(models: Snapshot) -> dict[str, Any]:
    """[label space][table][client], for Tables 5, 6 and 7."""
    now = len(models.test) - 1
    tables = {
        "local_current": (now, True),
        "global_current": (now, False),
        "local_first": (0, True),
    }
    found: dict[str, Any] = {space: {table: [] for table in tables} for space in base.LABEL_SPACES}
    for client in range(len(models.test[now])):
        for table, (task, local) in tables.items():
            for space, accuracy in models.accuracy(task, client, local).items():
                found[space][table].append(accuracy)
    return found


def global_accuracy(history: History) -> list[float]:
    return [after["pooled"] for after in history.tasks]


def _within(space: str, words: str) -> list[Metric]:
    """Means over clients. KRS and KRT are means of each client's ratio, so 1 is no loss."""

    def mean(table: str) -> Callable[[History], list[float]]:
        return lambda history: [fmean(after[space][table]) for after in history.tasks]

    def krs(history: History) -> list[float | None]:
        tasks = [after[space] for after in history.tasks]
        return [base.mean_ratio(task["global_current"], task["local_current"]) for task in tasks]

    def krt(history: History) -> list[float | None]:
        first = [after[space]["local_first"] for after in history.tasks]
        return [base.mean_ratio(now, first[0]) for now in first]

    return [
        Metric(
            f"{space}.local_current",
            "Local model on the current task (%)",
            mean("local_current"),
            column=f"current task, {words}",
            summary=fmean,
        ),
        Metric(
            f"{space}.global_current",
            "Global model on the current task (%)",
            mean("global_current"),
        ),
        Metric(
            f"{space}.local_first",
            "Local model on the first task (%)",
            mean("local_first"),
            column=f"first task at the end, {words}",
        ),
        Metric(f"{space}.krs", "KRS", krs, ratio=True),
        Metric(f"{space}.krt", "KRT", krt, ratio=True),
    ]


EVALUATION = Evaluation(
    "fedae",
    "FedAE",
    label_spaces=base.LABEL_SPACES,
    metrics=(
        base.ACCURACY,
        Metric("global_accuracy", "Global accuracy (%)", global_accuracy),
        *_within("task_aware", "task-aware"),
        *_within("all_seen", "all seen"),
    ),
    test=on_each_client,
    budgets={"quick": (2, 10), "full": (5, 50)},  # the full one is A.2's
    local_models=True,
)

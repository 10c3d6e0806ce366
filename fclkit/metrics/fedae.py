"""FedAE's evaluation: local and global models, on each client's own test sets."""

from dataclasses import replace
from statistics import fmean
from typing import Any

from fclkit.metrics import base
from fclkit.metrics.base import Evaluation, History, Metric, Snapshot

TABLES = {"local_current": 5, "global_current": 6, "local_first": 7}  # in the supplement
FEWER_CLASSES = "A local model that knows only its client's classes has fewer ways to be wrong."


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

    def table(key: str, title: str) -> Metric:
        def mean(history: History) -> list[float]:
            return [fmean(after[space][key]) for after in history.tasks]

        return Metric(f"{space}.{key}", title, mean, headline=False, table=TABLES[key])

    def krs(history: History) -> list[float | None]:
        tasks = [after[space] for after in history.tasks]
        return [base.mean_ratio(task["global_current"], task["local_current"]) for task in tasks]

    def krt(history: History) -> list[float | None]:
        first = [after[space]["local_first"] for after in history.tasks]
        return [base.mean_ratio(now, first[0]) for now in first]

    local_note = FEWER_CLASSES if space == "all_seen" else ""
    return [
        replace(
            table("local_current", "Local model on the current task (%)"),
            column=f"current task, {words}",
            summary=fmean,
            note=local_note,
        ),
        table("global_current", "Global model on the current task (%)"),
        replace(
            table("local_first", "Local model on the first task (%)"),
            column=f"first task at the end, {words}",
            note=local_note,
        ),
        Metric(f"{space}.krs", "KRS", krs, no_loss=1, headline=False),
        Metric(f"{space}.krt", "KRT", krt, no_loss=1, headline=False),
    ]


EVALUATION = Evaluation(
    "fedae",
    "FedAE's experiment",
    label_spaces=base.LABEL_SPACES,
    metrics=(
        replace(base.ACCURACY, headline=False),  # it is where the next one ends
        Metric("global_accuracy", "Global accuracy (%)", global_accuracy),
        *_within("task_aware", "task-aware"),
        *_within("all_seen", "all seen"),
        base.BALANCED,
        base.BY_CLASS,
    ),
    test=on_each_client,
    budgets={"quick": (2, 10), "full": (5, 50)},  # the full one is A.2's
    local_models=True,
)

"""What a metric is, and what an evaluation is. Accuracies are in percent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from statistics import fmean
from typing import Any, Literal

import numpy as np

LABEL_SPACES = {"task_aware": "among the task's classes", "all_seen": "among all classes seen"}


@dataclass(frozen=True)
class Snapshot:
    """A method's models after a task, as an evaluation may test them."""

    right: np.ndarray  # for each test row: whether the global model is, among all classes seen
    test: Sequence[Any]  # the scenario's test sets, up to and including this task's
    # (task, client, whether by that client's own model): its test set's accuracy by label space
    accuracy: Callable[[int, int, bool], dict[str, float]]


@dataclass(frozen=True)
class History:
    """What metrics are computed from. Labels are 0 .. classes - 1."""

    tasks: Sequence[dict[str, Any]]  # after each: what `Evaluation.test` gave, and "pooled"
    labels: np.ndarray  # of the test rows
    predicted: np.ndarray  # by the final global model; -1 where it knows no class
    classes: int = 0


@dataclass(frozen=True)
class Metric:
    """One key of a method's result. An undefined value is None."""

    name: str  # a dot nests: "all_seen.krt" is result["all_seen"]["krt"]
    title: str
    function: Callable[[History], Any]
    # A curve has a value for each task.
    shape: Literal["number", "curve", "matrix", "by class"] = "curve"
    better: int = 1  # −1 if less is better
    no_loss: float | None = None  # of a ratio: 1, or 100 if it is in percent as accuracies are
    column: str | None = None  # its heading in `Run.table`, if it is shown there
    summary: Callable[[Any], float | None] = itemgetter(-1)  # of a curve, for that column
    headline: bool = True  # whether the index sets it beside the costs
    table: int = 0  # the number of its paper's table, if the index is to rebuild that
    note: str = ""  # under that table
    by_task: bool = False  # if so, it is undefined where tasks share test rows

    def measure(self, history: History) -> Any:
        if not self.by_task or history.tasks[-1]["tasks"] is not None:
            return self.function(history)
        blank = [None] * len(history.tasks)
        return {"curve": blank, "matrix": [blank.copy() for _ in blank]}.get(self.shape)

    @property
    def fits_a_cell(self) -> bool:
        return self.shape in ("number", "curve")

    @property
    def space(self) -> str:
        """The label space under which it is nested, or "" if it is not."""
        return self.name.rpartition(".")[0]

    @property
    def key(self) -> str:
        """The name within its label space."""
        return self.name.rpartition(".")[2]

    def read(self, result: Mapping[str, Any]) -> Any:
        """Its value in a method's result, or None if that result is older than the metric."""
        return (result.get(self.space, {}) if self.space else result).get(self.key)


@dataclass(frozen=True)
class Evaluation:
    """How a scenario tests the models after each task, and what it reports of them."""

    name: str
    title: str = field(repr=False)
    label_spaces: Mapping[str, str] = field(repr=False)  # each one's words, by name
    metrics: tuple[Metric, ...] = field(repr=False)
    test: Callable[[Snapshot], dict[str, Any]] = field(repr=False)  # numbers in lists and dicts
    budgets: Mapping[str, tuple[int, int]] = field(repr=False)  # (rounds a task, epochs a round)
    local_models: bool = field(default=False, repr=False)  # tested on each client's own test sets

    def measure(self, history: History) -> dict[str, Any]:
        """Every metric, nested as a result holds them."""
        values: dict[str, Any] = {}
        for metric in self.metrics:
            nest = values.setdefault(metric.space, {}) if metric.space else values
            nest[metric.key] = metric.measure(history)
        return values


ACCURACY = Metric(
    "accuracy",
    "Pooled accuracy (%)",
    lambda history: history.tasks[-1]["pooled"],
    shape="number",
    column="pooled accuracy",
)


def class_accuracy(history: History) -> list[float | None]:
    """The final model's accuracy on each class, in sorted order; None if it has no test rows."""
    rows = np.bincount(history.labels, minlength=history.classes).tolist()
    right = np.bincount(history.labels, history.predicted == history.labels, len(rows)).tolist()
    return [100 * hits / n if n else None for hits, n in zip(right, rows, strict=True)]


BY_CLASS = Metric("class_accuracy", "Accuracy on each class (%)", class_accuracy, shape="by class")
BALANCED = Metric(
    "balanced_accuracy",
    "Balanced accuracy (%)",
    lambda history: fmean(each for each in class_accuracy(history) if each is not None),
    shape="number",
    headline=False,
)


def percent(right: np.ndarray) -> float:
    return 100 * int(right.sum()) / len(right)


def mean_ratio(above: Sequence[float], below: Sequence[float], scale: float = 1) -> float | None:
    if not below or 0 in below:
        return None
    return scale * fmean(a / b for a, b in zip(above, below, strict=True))

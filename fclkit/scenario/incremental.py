"""The scenario of most papers on federated class-incremental learning."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fclkit import partition as cut
from fclkit._utils.checks import Seed, Tasks, check
from fclkit._utils.wording import listing
from fclkit.data.dataset import Dataset
from fclkit.errors import FclkitError
from fclkit.metrics import incremental
from fclkit.scenario.common import check_data, rows_of_classes

if TYPE_CHECKING:
    from fclkit.scenario import Scenario


def class_incremental(
    cls: type["Scenario"],
    data: Dataset,
    tasks: int = 10,
    clients: int = 10,
    alpha: float = 0.5,
    class_order: int | Sequence[Any] | None = None,
    seed: int = 0,
) -> "Scenario":
    """Equal tasks of disjoint classes. Each class is shared among the clients by Dirichlet(alpha).

    Parameters
    ----------
    data : Dataset
        From `fclkit.load`, or built by hand.
    tasks : int, default=10
        If it does not divide the classes, the first tasks get one class more.
    clients : int, default=10
        How many there are. One may get no rows in a task.
    alpha : float, default=0.5
        The Dirichlet's concentration. A small one gives each class to few clients.
    class_order : int or list, optional
        Every label once, or a number s for `numpy.random.RandomState(s).permutation` of the
        sorted labels, as other papers draw it. By default the sorted order.
    seed : int, default=0
        Draws the clients' shares, and not the order of the classes.

    Returns
    -------
    Scenario
        With the benchmark's evaluation.

    Examples
    --------
    >>> import fclkit
    >>> data = fclkit.load("digits")
    >>> scenario = fclkit.Scenario.class_incremental(data, tasks=5, class_order=1993)
    >>> np.unique(data.test_y[scenario.test[0]]).tolist()
    [2, 4]
    """
    check_data(data)
    order, tasks = _ordered(np.unique(data.train_y), class_order), check("tasks", tasks, Tasks)
    if tasks > len(order):
        raise FclkitError(
            f"{len(order)} classes cannot fill {tasks} tasks. Use tasks={len(order)} or fewer."
        )
    groups = np.array_split(order, tasks)
    held = cut.per_class_dirichlet(data.train_y, clients, alpha, seed)
    train = [[rows[np.isin(data.train_y[rows], own)] for rows in held] for own in groups]
    test = [rows_of_classes(data, own) for own in groups]
    notes = []
    if len(order) % tasks:
        notes.append(f"The tasks are unequal: {len(groups[0])} or {len(groups[-1])} classes each.")
    if data.train_task is not None or data.train_client is not None:
        notes.append("This scenario draws its own tasks and clients, and ignores the data's.")
    return cls(data, train, test, incremental.EVALUATION, seed, tuple(notes))


def as_benchmark(scenario: "Scenario") -> "Scenario":
    """Any split, with the benchmark's metrics. Those need one test set for each task."""
    test = None if scenario.evaluation.local_models else scenario.test
    name = incremental.EVALUATION.name
    return scenario.from_indices(scenario.data, scenario.train, test, scenario.seed, name)


def usual_tasks(data: Dataset) -> int:
    """Ten, or fewer if a task would otherwise have less than two classes."""
    return max(1, min(10, len(np.unique(data.train_y)) // 2))


def _ordered(classes: np.ndarray, order: Any) -> np.ndarray:
    if order is None:
        return classes
    if isinstance(order, str) or not np.iterable(order):
        return np.random.RandomState(check("class_order", order, Seed)).permutation(classes)
    names, given = classes.astype(str).tolist(), [str(label) for label in order]
    if sorted(given) != sorted(names):
        wrong = [
            name for name in dict.fromkeys(given + names) if given.count(name) != (name in names)
        ]
        raise FclkitError(
            f"class_order must list each class of the training rows once. Check {listing(wrong)}."
        )
    return classes[[names.index(name) for name in given]]

"""The two scenarios of most papers: each task brings new classes, or a new domain."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fclkit import partition as cut
from fclkit._utils.checks import Seed, Tasks, check
from fclkit._utils.wording import listing
from fclkit.data.dataset import Dataset
from fclkit.data.screening import require_sound
from fclkit.errors import FclkitError
from fclkit.metrics import incremental
from fclkit.scenario.clients import ClientOptions, awkward, deal
from fclkit.scenario.common import domains_of, plain, rows_of_classes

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
    *,
    partition: str = "per-class",
    classes_per_client: int | None = None,
    orders: str = "shared",
    dropout: float = 0.0,
    imbalance: float = 1.0,
    label_noise: float = 0.0,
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
        Draws the clients' shares and all that follows here, but not the order of the classes.
    partition : {"per-class", "dirichlet", "iid", "classes", "domain"}, default="per-class"
        How a task is shared out: each class by Dirichlet(alpha); to clients of equal size, with
        Dirichlet(alpha) mixes of classes; at random; a fixed number of classes to each client;
        or to one client for each of the data's domains, whatever `clients` says.
    classes_per_client : int, optional
        For partition="classes": how many of each task's classes a client has. By default 2.
    orders : {"shared", "own"}, default="shared"
        With "own", each client meets the tasks in a random order of its own. No task is then
        over before the end, so forgetting and the other metrics by task are None.
    dropout : float, default=0
        The chance that a client misses a task, whose rows are then lost. One client always stays.
    imbalance : float, default=1
        Above 1, training rows are left out until the largest class is so many times the smallest.
    label_noise : float, default=0
        The share of training labels that are redrawn from the other classes of their task.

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
    require_sound(data)
    how = ClientOptions.checked(
        partition=partition,
        classes_per_client=classes_per_client,
        orders=orders,
        dropout=dropout,
        imbalance=imbalance,
        label_noise=label_noise,
    )
    order, tasks = _ordered(data.train_y, class_order, "class"), check("tasks", tasks, Tasks)
    if tasks > len(order):
        raise FclkitError(
            f"{len(order)} classes cannot fill {tasks} tasks. Use tasks={len(order)} or fewer."
        )
    groups = np.array_split(order, tasks)
    if how.partition == "per-class":  # in one draw, so that `tasks` changes no client's share
        held = cut.per_class_dirichlet(data.train_y, clients, alpha, seed)
        train = [[rows[np.isin(data.train_y[rows], own)] for rows in held] for own in groups]
    else:
        by_task = [np.flatnonzero(np.isin(data.train_y, own)) for own in groups]
        train = deal(data, by_task, clients, alpha, how, seed)
    test = [rows_of_classes(data, own) for own in groups]
    notes = _ignored_columns(data)
    if len(order) % tasks:
        notes.append(f"The tasks are unequal: {len(groups[0])} or {len(groups[-1])} classes each.")
    given = plain(tasks=tasks, clients=clients, alpha=alpha, class_order=class_order)
    scenario = cls(data, train, test, incremental.EVALUATION, seed, tuple(notes), given)
    return awkward(scenario, how, seed)


def domain_incremental(
    cls: type["Scenario"],
    data: Dataset,
    clients: int = 5,
    alpha: float = 0.5,
    order: int | Sequence[Any] | None = None,
    seed: int = 0,
    **options: Any,
) -> "Scenario":
    """A task for each of the data's domains, which is tested on that domain's test rows.

    Parameters
    ----------
    data : Dataset
        With `train_domain` and `test_domain`: see `domain` and `label` of `fclkit.load`.
    clients : int, default=5
        How many there are. One may get no rows in a task.
    alpha : float, default=0.5
        The Dirichlet's concentration. A small one gives each class to few clients.
    order : int or list, optional
        Every domain once, or a number that draws their order. By default the sorted order.
    seed : int, default=0
        Draws the clients' shares, and not the order of the domains.
    **options
        The keywords of `class_incremental` from `partition` on.

    Returns
    -------
    Scenario
        With the benchmark's evaluation.

    Examples
    --------
    >>> import fclkit
    >>> x, y, domain = np.eye(4), np.array([0, 1, 0, 1]), np.repeat(["day", "night"], 2)
    >>> data = fclkit.Dataset(x, y, x, y, train_domain=domain, test_domain=domain)
    >>> fclkit.Scenario.domain_incremental(data, order=["night", "day"]).test
    [array([2, 3]), array([0, 1])]
    """
    require_sound(data)
    how = ClientOptions.checked(**options)
    trained, tested = domains_of(data, "train"), domains_of(data, "test")
    names = _ordered(trained, order, "domain")
    check("The number of domains", len(names), Tasks)
    if untested := np.setdiff1d(names, tested).astype(str).tolist():
        raise FclkitError(
            f"These domains have no test rows, so they cannot be tasks: {listing(untested)}. "
            "Add test rows of theirs, or give the data without a test part, so that one is drawn."
        )
    by_task = [np.flatnonzero(trained == name) for name in names]
    train = deal(data, by_task, clients, alpha, how, seed)
    test = [np.flatnonzero(tested == name) for name in names]
    in_order = listing(names.astype(str).tolist())
    notes = (f"The tasks are the domains {in_order}.", *_ignored_columns(data))
    given = plain(scenario="domain", clients=clients, alpha=alpha, domain_order=order)
    return awkward(cls(data, train, test, incremental.EVALUATION, seed, notes, given), how, seed)


def as_benchmark(scenario: "Scenario") -> "Scenario":
    """Any split, with the benchmark's metrics. Those need one test set for each task."""
    if scenario.evaluation.local_models:
        scenario = scenario.from_indices(scenario.data, scenario.train, seed=scenario.seed)
    return replace(scenario, evaluation=incremental.EVALUATION)


def usual_tasks(data: Dataset) -> int:
    """Ten, or fewer if a task would otherwise have less than two classes."""
    return max(1, min(10, len(np.unique(data.train_y)) // 2))


def _ignored_columns(data: Dataset) -> list[str]:
    if data.train_task is None and data.train_client is None:
        return []
    return ["This scenario draws its own tasks and clients, and ignores the data's."]


def _ordered(values: np.ndarray, order: Any, kind: str) -> np.ndarray:
    """The distinct classes or domains, in the order that the user asks for."""
    distinct, name = np.unique(values), f"The {kind} order"
    if order is None:
        return distinct
    if isinstance(order, str) or not np.iterable(order):
        return np.random.RandomState(check(name, order, Seed)).permutation(distinct)
    names, given = distinct.astype(str).tolist(), [str(label) for label in order]
    if sorted(given) != sorted(names):
        wrong = [one for one in dict.fromkeys(given + names) if given.count(one) != (one in names)]
        raise FclkitError(
            f"{name} must list each {kind} of the training rows once. Check {listing(wrong)}."
        )
    return distinct[[names.index(one) for one in given]]

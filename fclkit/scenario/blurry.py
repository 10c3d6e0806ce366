"""AFCL's scenario."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from fclkit import partition as cut
from fclkit._utils.checks import Clients, Tasks, check
from fclkit.data.dataset import Dataset
from fclkit.metrics import afcl
from fclkit.scenario.common import check_data, count_tasks, rows_of_classes

if TYPE_CHECKING:
    from fclkit.scenario import Scenario

Partition = Literal["dirichlet", "per-class", "iid"]


def si_blurry(
    cls: type["Scenario"],
    data: Dataset,
    tasks: int | None = None,
    clients: int = 5,
    alpha: float = 0.1,
    disjoint: float = 0.5,
    blurry: float = 0.1,
    partition: str = "dirichlet",
    seed: int = 0,
) -> "Scenario":
    """AFCL's B.1: Si-Blurry tasks, each shared out among the clients by `partition`.

    A task is tested on the classes whose home it is. If the data has `task` or `client`
    columns, they take the place of that half of the simulation.

    Parameters
    ----------
    data : Dataset
        From `fclkit.load`, or built by hand.
    tasks : int, optional
        By default five, or as many as there are classes if those are fewer.
    clients : int, default=5
        How many there are.
    alpha : float, default=0.1
        The Dirichlet's concentration. A small one gives each client few classes.
    disjoint : float, default=0.5
        The share of classes that stay in their home task whole.
    blurry : float, default=0.1
        The share of its rows that each other class sends to the other tasks, at random.
    partition : {"dirichlet", "per-class", "iid"}, default="dirichlet"
        Which function of `fclkit.partition` shares a task out.
    seed : int, default=0
        The same seed gives the same split.

    Returns
    -------
    Scenario
        With AFCL's evaluation.

    Examples
    --------
    >>> import fclkit
    >>> scenario = fclkit.Scenario.si_blurry(fclkit.load("digits"), tasks=2, clients=3)
    >>> scenario.tasks, scenario.clients, scenario.evaluation.name
    (2, 3, 'afcl')
    """
    check_data(data)
    check("partition", partition, Partition)
    labels, notes = data.train_y, []
    if data.train_task is None:
        by_task, homes = cut.si_blurry_homes(
            labels, count_tasks(tasks, data), disjoint, blurry, seed
        )
        classes = np.unique(labels)
        test = [rows_of_classes(data, classes[homes == task]) for task in range(len(by_task))]
    else:
        names = np.unique(data.train_task)
        check("The number of values in the task column", len(names), Tasks)
        by_task = [np.flatnonzero(data.train_task == name) for name in names]
        if data.test_task is None:
            test = [rows_of_classes(data, labels[rows]) for rows in by_task]
        else:
            test = [np.flatnonzero(data.test_task == name) for name in names]
        notes.append("Tasks come from the data's task column, not from Si-Blurry.")

    if data.train_client is None:
        seeds = cut.seeded(seed).integers(2**32, size=len(by_task))
        train = [
            [rows[part] for part in _share(labels[rows], partition, clients, alpha, own_seed)]
            for rows, own_seed in zip(by_task, seeds, strict=True)
        ]
    else:
        names, owner = np.unique(data.train_client, return_inverse=True)
        check("The number of values in the client column", len(names), Clients)
        train = [[rows[owner[rows] == k] for k in range(len(names))] for rows in by_task]
        notes.append("Clients come from the data's client column, so α plays no part.")
    return cls(data, train, test, afcl.EVALUATION, seed, tuple(notes))


def _share(
    labels: np.ndarray, partition: str, clients: int, alpha: float, seed: int
) -> list[np.ndarray]:
    if partition == "iid":
        return cut.iid(labels, clients, seed)
    scheme = cut.dirichlet if partition == "dirichlet" else cut.per_class_dirichlet
    return scheme(labels, clients, alpha, seed)

"""AFCL's scenario."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fclkit import partition as cut
from fclkit._utils.checks import Tasks, check
from fclkit.data.dataset import Dataset
from fclkit.data.screening import require_sound
from fclkit.metrics import afcl
from fclkit.scenario.clients import ClientOptions, awkward, deal, deal_by
from fclkit.scenario.common import count_tasks, plain, rows_of_classes

if TYPE_CHECKING:
    from fclkit.scenario import Scenario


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
    **options: Any,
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
    partition : {"dirichlet", "per-class", "iid", "classes", "domain"}, default="dirichlet"
        How a task is shared out: see `class_incremental`.
    seed : int, default=0
        The same seed gives the same split.
    **options
        The keywords of `class_incremental` from `classes_per_client` on.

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
    require_sound(data)
    how = ClientOptions.checked(partition=partition, **options)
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

    if data.train_client is None or how.partition == "domain":
        train = deal(data, by_task, clients, alpha, how, seed)
    else:
        train = deal_by(data.train_client, by_task, "client")
        notes.append("Clients come from the data's client column, so α plays no part.")
    given = plain(tasks=len(train), clients=clients, alpha=alpha, disjoint=disjoint, blurry=blurry)
    return awkward(cls(data, train, test, afcl.EVALUATION, seed, tuple(notes), given), how, seed)

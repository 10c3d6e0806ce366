"""FedAE's scenario."""

import math
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from fclkit import partition as cut
from fclkit._utils.checks import Clients, Count, Positive, Share, Whole, check
from fclkit.data.dataset import Dataset
from fclkit.data.screening import require_sound
from fclkit.errors import FclkitError
from fclkit.metrics import fedae
from fclkit.scenario.common import count_tasks, plain, rows_of_classes

if TYPE_CHECKING:
    from fclkit.scenario import Scenario


def private_classes(
    cls: type["Scenario"],
    data: Dataset,
    tasks: int | None = None,
    clients: int = 3,
    alpha: float = 1.0,
    floor: float = 0.2,
    overlap: bool = True,
    public: int | None = None,
    per_task: int | None = None,
    seed: int = 0,
) -> "Scenario":
    """FedAE's A.2: `public` classes that all clients may meet, and private ones.

    A class's shares are floor + (1 − clients · floor) · Dirichlet(alpha), and the owner of a
    private class keeps only its share. A task is tested on the test rows of its classes. If the
    data has `task` and `client` columns, they say who holds what instead.

    Parameters
    ----------
    data : Dataset
        From `fclkit.load`, or built by hand.
    tasks : int, optional
        By default five, or as many as there are classes if those are fewer.
    clients : int, default=3
        How many there are.
    alpha : float, default=1.0
        The Dirichlet's concentration. A small one makes the shares uneven.
    floor : float, default=0.2
        The least share of a class, at most 1 / clients.
    overlap : bool, default=True
        Whether each client draws its share on its own, so that two may hold one row.
    public : int, optional
        How many classes are public. By default each client has classes // (clients + 1)
        private ones, and the rest are public.
    per_task : int, optional
        The classes of a client's task. By default an equal part of its own, and at least 3.
    seed : int, default=0
        The same seed gives the same split.

    Returns
    -------
    Scenario
        With FedAE's evaluation.

    Examples
    --------
    >>> import fclkit
    >>> data = fclkit.load("digits")
    >>> scenario = fclkit.Scenario.private_classes(data, per_task=2)
    >>> len(set(data.train_y[scenario.train[0][0]]))
    2
    """
    require_sound(data)
    if data.train_task is not None and data.train_client is not None:
        natural = cls.si_blurry(data, seed=seed)
        test = [
            [_own_test_rows(data, rows, shared) for rows in holdings]
            for holdings, shared in zip(natural.train, natural.test, strict=True)
        ]
        note = (
            "Tasks and clients come from the data's task and client columns, not from A.2. "
            "A client that has no test rows of its own in a task is tested on the whole task."
        )
        return cls(data, natural.train, test, fedae.EVALUATION, seed, (note,))

    clients, alpha = check("clients", clients, Clients), check("alpha", alpha, Positive)
    floor, overlap = check("floor", floor, Share), check("overlap", overlap, bool)
    check_floor(floor, clients)
    generator = cut.seeded(seed)
    by_class = cut.shuffled_classes(data.train_y, generator)
    plan = _class_plan(
        len(by_class), count_tasks(tasks, data), clients, public, per_task, generator
    )

    shares = []  # [class][client]
    for rows in by_class:
        least = min(math.ceil(floor * len(rows) - 1e-9), len(rows) // clients)
        spare = len(rows) - clients * least
        counts = least + cut.dirichlet_counts(spare, clients, alpha, generator)
        if overlap:
            shares.append([generator.choice(rows, n, replace=False) for n in counts])
        else:
            shares.append(np.split(rows, np.cumsum(counts)[:-1]))

    classes = np.unique(data.train_y)
    train = [
        [np.sort(np.concatenate([shares[c][k] for c in own])) for k, own in enumerate(task)]
        for task in plan
    ]
    test = [[rows_of_classes(data, classes[own]) for own in task] for task in plan]
    unused = data.train_task is not None or data.train_client is not None
    note = "This scenario needs both a task and a client column, so it ignores the one given."
    given = plain(tasks=len(train), clients=clients, alpha=alpha, floor=floor, overlap=overlap)
    given |= plain(public=public, per_task=per_task)
    return cls(data, train, test, fedae.EVALUATION, seed, (note,) if unused else (), given)


def check_floor(floor: float, clients: int) -> None:
    if floor * clients > 1 + 1e-9:
        raise FclkitError(
            f"{clients} clients cannot each hold floor={floor:g} of a class. "
            f"Use floor={1 / clients / 2:.2g}, or any value up to 1/{clients}."
        )


def _own_test_rows(data: Dataset, trained: np.ndarray, of_task: np.ndarray) -> np.ndarray:
    own = np.intersect1d(of_task, rows_of_classes(data, data.train_y[trained]))
    return own if len(own) else of_task


def _class_plan(
    classes: int,
    tasks: int,
    clients: int,
    public: int | None,
    per_task: int | None,
    generator: np.random.Generator,
) -> list[list[np.ndarray]]:
    """The classes of [task][client]. The defaults give A.2's counts at 10 and at 100 classes."""
    if public is None:
        public = classes - clients * (classes // (clients + 1))
    public = check("public", public, Annotated[Whole, Field(ge=int(classes < clients), le=classes)])
    shared, private = np.split(generator.permutation(classes), [public])
    pools = [np.concatenate([shared, own]) for own in np.array_split(private, clients)]
    size = min(map(len, pools))
    if per_task is None:
        per_task = max(min(3, size), size // tasks)
    per_task = check("per_task", per_task, Annotated[Count, Field(le=size)])
    if per_task * tasks > size:  # too few classes for each to come only once
        return [
            [generator.choice(pool, per_task, replace=False) for pool in pools]
            for _ in range(tasks)
        ]
    orders = [generator.permutation(pool) for pool in pools]
    return [[order[t * per_task : (t + 1) * per_task] for order in orders] for t in range(tasks)]

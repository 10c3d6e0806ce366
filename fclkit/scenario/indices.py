"""A scenario of the user's own, from row numbers."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from pandas import MultiIndex

from fclkit import metrics
from fclkit._utils.checks import Seed, Tasks, check
from fclkit.data.dataset import Dataset
from fclkit.data.screening import require_sound
from fclkit.errors import FclkitError

if TYPE_CHECKING:
    from fclkit.scenario import Scenario


def from_indices(
    cls: type["Scenario"],
    data: Dataset,
    train: Sequence[Any],
    test: Sequence[Any] | None = None,
    seed: int = 0,
    evaluation: str | None = None,
) -> "Scenario":
    """Your own split, from row numbers.

    Parameters
    ----------
    data : Dataset
        From `fclkit.load`, or built by hand.
    train : sequence
        `train[task][client]` lists rows of `data.train_x`. `train[task]` alone is one client.
    test : sequence, optional
        `test[task]`, or `test[task][client]`, lists rows of `data.test_x`. By default a task is
        tested on the classes that it trains on, and within its own domains or values of the task
        column if the data has those. If two tasks share a test row, the metrics by task are None.
    seed : int, default=0
        The default seed of runs on it.
    evaluation : {"afcl", "fedae", "bench"}, optional
        Whose metrics apply. By default FedAE's if each client has test sets of its own.

    Returns
    -------
    Scenario
        With those rows.

    Examples
    --------
    >>> import fclkit
    >>> train = [[[0, 1], [2]], [[3], [4, 5]]]
    >>> fclkit.Scenario.from_indices(fclkit.load("digits"), train).train[1]
    [array([3]), array([4, 5])]
    """
    require_sound(data)
    if len(train) and not np.iterable(next(iter(train))):
        raise FclkitError(
            "train must be a list of tasks, each a list of clients' rows. "
            "For one task with one client, give [[rows]]."
        )
    check("The number of tasks in train", len(train), Tasks)
    holdings = [
        _clients_rows(task if _nested(task) else [task], len(data.train_y), f"train[{t}]")
        for t, task in enumerate(train)
    ]
    if test is None:
        tests = _usual_tests(data, holdings)
    else:
        tests = [_rows(task, len(data.test_y), f"test[{t}]") for t, task in enumerate(test)]
    if len(tests) != len(holdings):
        raise FclkitError(
            f"train has {len(holdings)} tasks and test has {len(tests)}. Give one test set "
            "for each task, or leave test out."
        )
    personal = any(isinstance(task, list) for task in tests)
    nests: dict[str, list[Any]] = {"train": holdings, "test": tests if personal else []}
    for name, nest in nests.items():
        for t, task in enumerate(nest):
            if not isinstance(task, list) or len(task) != len(holdings[0]):
                raise FclkitError(
                    f"{name}[{t}] needs one list of rows for each of the {len(holdings[0])} "
                    "clients of train[0]. Give a client without rows an empty list."
                )
    chosen = metrics.named(evaluation or ("fedae" if personal else "afcl"))
    if chosen.local_models != personal:
        form = "test[task][client]" if chosen.local_models else "test[task]"
        raise FclkitError(f"The evaluation {chosen.name} needs its test rows as {form}.")
    return cls(data, holdings, tests, chosen, check("seed", seed, Seed))


def _usual_tests(data: Dataset, holdings: list[list[np.ndarray]]) -> list[np.ndarray]:
    """For each task, the test rows that agree with one of its own in class, domain and task."""
    columns = [(data.train_y, data.test_y)]
    for train, test in ((data.train_domain, data.test_domain), (data.train_task, data.test_task)):
        # A column cannot place a test row whose value is never trained on.
        if train is not None and test is not None and np.isin(test, train).all():
            columns.append((train, test))
    trained, tested = (MultiIndex.from_arrays(part) for part in zip(*columns, strict=True))
    return [np.flatnonzero(tested.isin(trained[np.concatenate(task)])) for task in holdings]


def _nested(value: Any) -> bool:
    return np.iterable(value) and np.iterable(next(iter(value), None))


def _clients_rows(value: Any, size: int, where: str) -> list[np.ndarray]:
    return [_rows(part, size, f"{where}[{k}]", 1) for k, part in enumerate(value)]


def _rows(value: Any, size: int, where: str, depth: int = 0) -> Any:
    """An index array, or a list of them, checked against the `size` rows that there are."""
    if depth == 0 and _nested(value):
        return _clients_rows(value, size, where)
    rows = None
    with suppress(ValueError):  # a mixture of numbers and lists
        rows = None if _nested(value) else np.asarray(value)
    if rows is None or rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise FclkitError(f"{where} must list row numbers. For a mask, use np.flatnonzero(mask).")
    outside = rows[(rows < 0) | (rows >= size)] if rows.size else rows
    if outside.size:
        raise FclkitError(f"{where} names row {outside[0]}, but the rows are 0 to {size - 1}.")
    return rows.astype(np.int64)

"""Who holds which rows in which task, and what each task is tested on."""

import hashlib
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fclkit import partition as cut
from fclkit._utils import rules
from fclkit._utils.files import StrPath, atomic
from fclkit._utils.wording import listing
from fclkit.data.dataset import Dataset
from fclkit.errors import FclkitError

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Scenario:
    """Build one with `si_blurry`, `private_classes`, `from_indices` or `load`."""

    data: Dataset
    train: list[list[np.ndarray]] = field(repr=False)  # [task][client]: rows of data.train_x
    test: list[Any] = field(repr=False)  # [task], or [task][client]: rows of data.test_x
    seed: int = 0
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for task, (holdings, tests) in enumerate(zip(self.train, self.test, strict=True), 1):
            if not any(map(len, holdings)):
                raise FclkitError(f"Task {task} has no training rows. Fill it, or leave it out.")
            for client, rows in enumerate(tests if self.kind == "fedae" else [tests], 1):
                if not len(rows):
                    whose = f" for client {client}" if self.kind == "fedae" else ""
                    untested = np.setdiff1d(self.data.train_y, self.data.test_y).astype(str)
                    hint = (
                        f" These have none: {listing(untested.tolist())}." if len(untested) else ""
                    )
                    raise FclkitError(
                        f"Task {task} of {self.tasks} has no test rows{whose}, so its accuracy "
                        f"is undefined. Use fewer tasks, or add test rows of its classes.{hint}"
                    )

    @property
    def tasks(self) -> int:
        return len(self.train)

    @property
    def clients(self) -> int:
        return len(self.train[0])

    @property
    def kind(self) -> str:
        """Whose metrics apply: "fedae" if each client has test sets of its own, else "afcl"."""
        return "fedae" if isinstance(self.test[0], list) else "afcl"

    @property
    def fingerprint(self) -> str:
        return _digest([self.train, self.test])

    @classmethod
    def si_blurry(
        cls,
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
        """
        _check_data(data)
        rules.PARTITION.check("partition", partition)
        labels, notes = data.train_y, []
        if data.train_task is None:
            by_task, homes = cut.si_blurry_homes(
                labels, _tasks(tasks, data), disjoint, blurry, seed
            )
            classes = np.unique(labels)
            test = [_test_rows(data, classes[homes == task]) for task in range(len(by_task))]
        else:
            names = np.unique(data.train_task)
            rules.TASKS.check("The number of values in the task column", len(names))
            by_task = [np.flatnonzero(data.train_task == name) for name in names]
            if data.test_task is None:
                test = [_test_rows(data, labels[rows]) for rows in by_task]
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
            rules.CLIENTS.check("The number of values in the client column", len(names))
            train = [[rows[owner[rows] == k] for k in range(len(names))] for rows in by_task]
            notes.append("Clients come from the data's client column, so α plays no part.")
        return cls(data, train, test, seed, tuple(notes))

    @classmethod
    def private_classes(
        cls,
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
        private class keeps only its share. With `overlap` each client draws its share on its
        own. A task is tested on the test rows of its classes. If the data has `task` and
        `client` columns, they say who holds what instead.
        """
        _check_data(data)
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
            return cls(data, natural.train, test, seed, (note,))

        clients, alpha = rules.CLIENTS.check("clients", clients), rules.ALPHA.check("alpha", alpha)
        floor, overlap = rules.SHARE.check("floor", floor), rules.Flag().check("overlap", overlap)
        rules.check_floor(floor, clients)
        generator = cut.seeded(seed)
        by_class = cut.shuffled_classes(data.train_y, generator)
        plan = _class_plan(len(by_class), _tasks(tasks, data), clients, public, per_task, generator)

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
        test = [[_test_rows(data, classes[own]) for own in task] for task in plan]
        unused = data.train_task is not None or data.train_client is not None
        note = "This scenario needs both a task and a client column, so it ignores the one given."
        return cls(data, train, test, seed, (note,) if unused else ())

    @classmethod
    def from_indices(
        cls, data: Dataset, train: Sequence[Any], test: Sequence[Any] | None = None, seed: int = 0
    ) -> "Scenario":
        """Your own split: `train[task][client]` lists rows; `train[task]` alone is one client.

        `test[task]` gives AFCL's metrics and `test[task][client]` gives FedAE's. By default a
        task is tested on the test rows of the classes that it trains on.
        """
        _check_data(data)
        if len(train) and not np.iterable(next(iter(train))):
            raise FclkitError(
                "train must be a list of tasks, each a list of clients' rows. "
                "For one task with one client, give [[rows]]."
            )
        rules.TASKS.check("The number of tasks in train", len(train))
        holdings = [
            _clients_rows(task if _nested(task) else [task], len(data.train_y), f"train[{t}]")
            for t, task in enumerate(train)
        ]
        if test is None:
            tests = [_test_rows(data, data.train_y[np.concatenate(task)]) for task in holdings]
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
        return cls(data, holdings, tests, rules.SEED.check("seed", seed))

    def save(self, path: StrPath) -> None:
        """Write the indices as JSON, which any framework can read."""
        record = {
            "format": FORMAT,
            "dataset": self.data.name,
            "labels": _label_digest(self.data),
            "seed": self.seed,
            "train": self.train,
            "test": self.test,
        }
        with atomic(path) as scratch:
            scratch.write_text(_to_json(record), encoding="utf-8")

    @classmethod
    def load(cls, path: StrPath, data: Dataset) -> "Scenario":
        """Read what `save` wrote, or any JSON object with "train" and perhaps "test"."""
        _check_data(data)
        try:
            record = json.loads(Path(path).read_bytes())
            train = list(record["train"])
            test = None if record.get("test") is None else list(record["test"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FclkitError(
                f"{path} is not a scenario ({error}). Give a JSON object whose "
                '"train" holds rows by task and client.'
            ) from None
        if record.get("format", FORMAT) != FORMAT:
            raise FclkitError(f"{path} has format {record['format']}. Upgrade fclkit to read it.")
        if record.get("labels", _label_digest(data)) != _label_digest(data):
            raise FclkitError(
                f"{path} indexes the rows of {record.get('dataset')}, and those of {data.name} "
                "have other labels or another order. Load the data that it was saved with."
            )
        return cls.from_indices(data, train, test, record.get("seed", 0))


def _check_data(data: Dataset) -> None:
    """`load` gives sound data, but a `Dataset` may also be built by hand."""
    if not isinstance(data, Dataset):
        raise FclkitError(
            f"A scenario takes a Dataset, not a {type(data).__name__}. Get one from "
            "fclkit.load(name or path), or from fclkit.Dataset(train_x, train_y, test_x, test_y)."
        )
    for part in ("train", "test"):
        x, y = getattr(data, f"{part}_x"), getattr(data, f"{part}_y")
        if not (isinstance(x, np.ndarray) and x.dtype.kind in "biuf" and x.ndim == 2):
            raise FclkitError(
                f"{part}_x must be a NumPy matrix of numbers, a sample to a row. "
                "Use np.asarray(x, float).reshape(len(x), -1)."
            )
        if not (isinstance(y, np.ndarray) and y.dtype.kind in "biufU" and y.ndim == 1):
            raise FclkitError(
                f"{part}_y must be a NumPy vector of integers or strings. Use np.array(y.tolist())."
            )
        if x.shape != (len(y), data.train_x.shape[1]):
            raise FclkitError(
                f"{part}_x has shape {x.shape}. It needs a row for each of the {len(y)} labels "
                f"in {part}_y, and the {data.train_x.shape[1]} features of train_x."
            )


def _tasks(tasks: int | None, data: Dataset) -> int:
    default = min(5, len(np.unique(data.train_y)))
    return rules.TASKS.check("tasks", default if tasks is None else tasks)


def _test_rows(data: Dataset, classes: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.isin(data.test_y, classes))


def _own_test_rows(data: Dataset, trained: np.ndarray, of_task: np.ndarray) -> np.ndarray:
    own = np.intersect1d(of_task, _test_rows(data, data.train_y[trained]))
    return own if len(own) else of_task


def _share(
    labels: np.ndarray, partition: str, clients: int, alpha: float, seed: int
) -> list[np.ndarray]:
    if partition == "iid":
        return cut.iid(labels, clients, seed)
    scheme = cut.dirichlet if partition == "dirichlet" else cut.per_class_dirichlet
    return scheme(labels, clients, alpha, seed)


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
    public = rules.Number(int(classes < clients), classes, whole=True).check("public", public)
    shared, private = np.split(generator.permutation(classes), [public])
    pools = [np.concatenate([shared, own]) for own in np.array_split(private, clients)]
    size = min(map(len, pools))
    if per_task is None:
        per_task = max(min(3, size), size // tasks)
    per_task = rules.Number(1, size, whole=True).check("per_task", per_task)
    if per_task * tasks > size:  # too few classes for each to come only once
        return [
            [generator.choice(pool, per_task, replace=False) for pool in pools]
            for _ in range(tasks)
        ]
    orders = [generator.permutation(pool) for pool in pools]
    return [[order[t * per_task : (t + 1) * per_task] for order in orders] for t in range(tasks)]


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


def _to_json(value: Any) -> str:
    return json.dumps(value, default=lambda array: array.tolist(), separators=(",", ":"))


def _digest(value: Any) -> str:
    return hashlib.sha256(_to_json(value).encode()).hexdigest()


def _label_digest(data: Dataset) -> str:
    return _digest([data.train_y, data.test_y])

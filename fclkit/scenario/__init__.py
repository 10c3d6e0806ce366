"""Who holds which rows in which task, and what each task is tested on."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fclkit._utils.files import StrPath, atomic
from fclkit._utils.wording import listing
from fclkit.data.dataset import Dataset
from fclkit.errors import FclkitError
from fclkit.metrics import Evaluation
from fclkit.scenario import blurry, incremental, indices, private
from fclkit.scenario.common import check_data

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Scenario:
    """Who holds which rows in which task, and how the models are tested after each.

    Build one with `si_blurry`, `private_classes`, `class_incremental`, `from_indices` or `load`.

    Attributes
    ----------
    data : Dataset
        What is split.
    train : list of list of ndarray
        `train[task][client]` lists rows of `data.train_x`.
    test : list
        `test[task]` lists rows of `data.test_x`; `test[task][client]` if local models are tested.
    evaluation : fclkit.metrics.Evaluation
        Its label spaces, its metrics and its budgets.
    seed : int
        The default seed of runs on it.
    notes : tuple of str
        What a reader must know about the split.

    Examples
    --------
    >>> import fclkit
    >>> data = fclkit.load("digits")
    >>> scenario = fclkit.Scenario.si_blurry(data)
    >>> sum(len(rows) for task in scenario.train for rows in task) == len(data.train_y)
    True
    """

    data: Dataset
    train: list[list[np.ndarray]] = field(repr=False)  # [task][client]: rows of data.train_x
    test: list[Any] = field(repr=False)  # [task], or [task][client]: rows of data.test_x
    evaluation: Evaluation
    seed: int = 0
    notes: tuple[str, ...] = ()

    si_blurry = classmethod(blurry.si_blurry)
    private_classes = classmethod(private.private_classes)
    class_incremental = classmethod(incremental.class_incremental)
    from_indices = classmethod(indices.from_indices)

    def __post_init__(self) -> None:
        for task, (holdings, tests) in enumerate(zip(self.train, self.test, strict=True), 1):
            if not any(map(len, holdings)):
                raise FclkitError(f"Task {task} has no training rows. Fill it, or leave it out.")
            for client, rows in enumerate(tests if self.evaluation.local_models else [tests], 1):
                if not len(rows):
                    whose = f" for client {client}" if self.evaluation.local_models else ""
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
    def fingerprint(self) -> str:
        return _digest([self.train, self.test])

    def save(self, path: StrPath) -> None:
        """Write the row numbers to `path` as JSON, which any framework can read."""
        record = {
            "format": FORMAT,
            "dataset": self.data.name,
            "labels": _label_digest(self.data),
            "seed": self.seed,
            "evaluation": self.evaluation.name,
            "train": self.train,
            "test": self.test,
        }
        with atomic(path) as scratch:
            scratch.write_text(_to_json(record), encoding="utf-8")

    @classmethod
    def load(cls, path: StrPath, data: Dataset) -> "Scenario":
        """Read what `save` wrote, or any JSON object with "train" and perhaps "test".

        Parameters
        ----------
        path : str or path
            The JSON file.
        data : Dataset
            The data whose rows it numbers. Other labels than it was saved with are refused.

        Returns
        -------
        Scenario
            As it was saved.

        Examples
        --------
        >>> import fclkit
        >>> import tempfile
        >>> data = fclkit.load("digits")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fclkit.Scenario.si_blurry(data, tasks=2).save(f"{folder}/split.json")
        ...     fclkit.Scenario.load(f"{folder}/split.json", data).tasks
        2
        """
        check_data(data)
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
        # The first release read a table's label 1.0 as text, which is now the number 1.
        as_floats = _digest([np.char.add(y.astype(str), ".0") for y in (data.train_y, data.test_y)])
        if record.get("labels", as_floats) not in (_label_digest(data), as_floats):
            raise FclkitError(
                f"{path} indexes the rows of {record.get('dataset')}, and those of {data.name} "
                "have other labels or another order. Load the data that it was saved with."
            )
        return cls.from_indices(data, train, test, record.get("seed", 0), record.get("evaluation"))


def _to_json(value: Any) -> str:
    return json.dumps(value, default=lambda array: array.tolist(), separators=(",", ":"))


def _digest(value: Any) -> str:
    return hashlib.sha256(_to_json(value).encode()).hexdigest()


def _label_digest(data: Dataset) -> str:
    return _digest([data.train_y, data.test_y])

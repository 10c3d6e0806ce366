"""Who holds which rows in which task, and what each task is tested on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fclkit._utils.files import StrPath
from fclkit._utils.wording import listing
from fclkit.data.dataset import Dataset
from fclkit.errors import FclkitError
from fclkit.metrics import Evaluation
from fclkit.metrics.incremental import are_disjoint
from fclkit.scenario import blurry, files, incremental, indices, private

SHARED_TEST_ROWS = (
    "Some test rows belong to more than one task, so forgetting and the other metrics by task "
    "are not measured. They need tasks that come in one order, each with test rows of its own, "
    "as from domain_incremental or from from_indices(data, train, test)."
)


@dataclass(frozen=True, eq=False)
class Scenario:
    """Who holds which rows in which task, and how the models are tested after each.

    Build one with `si_blurry`, `private_classes`, `class_incremental`, `domain_incremental`,
    `from_indices` or `load`.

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
    parameters : dict
        The keywords that drew it, without the data and the seed. Empty for a split of your own.
    relabelled : dict
        By training row, the wrong label that `label_noise` gave it. `data` keeps the true one.
    train_y : ndarray
        The training labels as the clients have them, with those wrong ones.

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
    parameters: Mapping[str, Any] = field(default_factory=dict, repr=False)
    relabelled: Mapping[int, Any] = field(default_factory=dict, repr=False)

    si_blurry = classmethod(blurry.si_blurry)
    private_classes = classmethod(private.private_classes)
    class_incremental = classmethod(incremental.class_incremental)
    domain_incremental = classmethod(incremental.domain_incremental)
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
        notes = [note for note in self.notes if note != SHARED_TEST_ROWS]
        if not self.evaluation.local_models and not are_disjoint(self.test):
            notes.append(SHARED_TEST_ROWS)
        object.__setattr__(self, "notes", tuple(notes))

    @property
    def tasks(self) -> int:
        return len(self.train)

    @property
    def clients(self) -> int:
        return len(self.train[0])

    @property
    def train_y(self) -> np.ndarray:
        labels = self.data.train_y.copy()
        labels[list(self.relabelled)] = list(self.relabelled.values())
        return labels

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the row numbers, and of the wrong labels if there are any."""
        return files.digest([self.train, self.test, *sorted(self.relabelled.items())])

    def save(self, path: StrPath) -> None:
        """Write the row numbers to `path` as JSON, which any framework can read."""
        files.write(self, path)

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
        return files.read(cls, path, data)

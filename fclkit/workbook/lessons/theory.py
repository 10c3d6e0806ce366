"""The data on which notebooks 00 to 05 check their equations, and the rounding that they allow."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.linalg import norm

from fclkit import workbook
from fclkit._utils.checks import NonNegative, check
from fclkit.data.dataset import Dataset
from fclkit.errors import FclkitError
from fclkit.scenario import Scenario

EPSILON = np.finfo(float).eps


def distance(A: Any, B: Any) -> float:
    """How far A is from B, relative to the size of B if it has any."""
    return float(norm(np.asarray(A) - np.asarray(B)) / (norm(B) or 1))


def one_hot(y: np.ndarray, labels: Any) -> np.ndarray:
    """A column for each of the labels, with a 1 in the rows that have it."""
    return (y[:, None] == np.array(labels, dtype=y.dtype)).astype(float)


class Problem:
    """The training rows of `p.dataset` in float64, with a table freed of its units.

    With `most`, it keeps at most so many rows, and only of classes that have test rows.
    """

    def __init__(self, p: SimpleNamespace, most: int | None = None) -> None:
        self.p, self.gamma = p, check("gamma", p.gamma, NonNegative)  # a number, and not "auto"
        data = whole = workbook.load(p).standardised()
        self.source = workbook.text(f"{data.name} (backbone: {data.backbone})")
        if most:
            tested = np.flatnonzero(np.isin(data.train_y, data.test_y))
            kept = np.sort(np.random.default_rng(p.seed).permutation(tested)[:most])
            train = data.train_x[kept], data.train_y[kept]
            about = {key: getattr(data, key) for key in ("name", "backbone", "is_standardised")}
            data = Dataset(*train, data.test_x, data.test_y, **about)
            if len(kept) < len(whole.train_y):
                self.source = f"{len(kept):,} training samples of {self.source}"
        self.data, self.F, self.y = data, data.train_x.astype(float), data.train_y
        self.labels = np.unique(self.y)
        self.Y = one_hot(self.y, self.labels)
        self.spectrum = np.linalg.eigvalsh(self.F.T @ self.F).clip(min=0)  # smallest first
        if not self.is_checkable(self.gamma):
            raise FclkitError(
                f"At gamma={self.gamma:g}, the matrix that AFCL inverts may be singular, so "
                "float64 "
                f"cannot check its equations. Use gamma={1e-9 * self.spectrum[-1]:.0e} or more."
            )

    def __repr__(self) -> str:
        (n, d), classes = self.F.shape, len(self.labels)
        sizes = f"n = {n:,} samples, d = {d} features and C = {classes} classes"
        return f"The data is {self.source}, with {sizes}."

    _repr_markdown_ = __repr__

    def is_checkable(self, gamma: float) -> bool:
        return bool(gamma > 1e-10 * self.spectrum[-1])

    def tolerance(self, steps: int = 1, gamma: float | None = None) -> float:
        """100 × steps × κ × ε, rounded up to a power of ten. κ bounds every condition number."""
        kappa = self.spectrum[-1] / (gamma or self.gamma) + steps
        return float(10 ** np.ceil(np.log10(100 * steps * kappa * EPSILON)))

    def virtual_clients(self, least: int = 1) -> list[np.ndarray]:
        """The rows of each client in each task, under the paper's split."""
        p = self.p
        scenario = Scenario.si_blurry(self.data, p.tasks, getattr(p, "clients", 5), seed=p.seed)
        split = [rows for task in scenario.train for rows in task]
        if sum(len(rows) > 0 for rows in split) < least:
            raise FclkitError(
                f"This notebook needs {least} virtual clients. Raise tasks or clients."
            )
        return split

    def predict(self, W: np.ndarray, labels: Any = None) -> np.ndarray:
        """The test rows' labels. By default, the columns of W are those of the sorted labels."""
        return np.array(self.labels if labels is None else labels)[(self.data.test_x @ W).argmax(1)]

    def accuracy(self, W: np.ndarray, labels: Any = None) -> float:
        """In percent. A model that has broken down has none."""
        right = self.predict(W, labels) == self.data.test_y
        return float(100 * right.mean()) if np.isfinite(W).all() else np.nan

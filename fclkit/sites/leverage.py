"""Which rows can be read back from their sums.

Let A hold the features beside the one-hot labels, so that an upload is AᵀA. A row's leverage h is
its diagonal entry of A(AᵀA)⁺Aᵀ. Some combination of the sums gives that row, with an error of about
√((1 − h) / h) times each column's spread. If a method also sends sums for each class, then A holds
the columns behind them once for each class, with zeros in the rows of all other classes.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import qr, solve_triangular
from scipy.linalg.lapack import dtpqrt
from scipy.sparse import csr_array
from torch import Tensor

from fclkit.closed_form.recipe import Recipe

LIMIT = 0.9
ROUNDING = 1e-12  # a direction this much shorter than its columns is lost in float64 sums
BLOCK = 4096  # the fewest rows that are worth a factorisation


class Shape(NamedTuple):
    """How many columns of A all classes share, and how many each has beside its label."""

    shared: int
    by_class: int

    @classmethod
    def of(cls, recipe: Recipe, width: int) -> "Shape":
        summed = columns(recipe, torch.zeros(0, width, dtype=torch.float64)).shape[1]
        by_class = summed - width or recipe.class_width(width)
        return cls(summed - by_class, by_class)

    # Where the rows are not at hand, twice as many rows as columns stand in for the test. They
    # bring the mean leverage to 0.5, but cannot rule out that one row is far above it.
    @property
    def class_rows_needed(self) -> int:
        return 2 * (self.by_class + 1)

    def rows_needed(self, classes: int) -> int:
        return 2 * self.shared + classes * self.class_rows_needed


def columns(recipe: Recipe, F: Tensor) -> np.ndarray:
    """The summed features, with those that are also summed by class first."""
    omega = recipe.probe(F.shape[1], F.device)
    return (F if omega is None else torch.cat([F @ omega, F], dim=1)).cpu().numpy()


class Block(NamedTuple):
    x: np.ndarray  # (rows, width) float64, with the columns that are summed by class first
    codes: np.ndarray  # of their classes, from 0
    keys: np.ndarray  # by which the caller knows them


class Sieve:
    """Finds the rows of high leverage in one pass, in memory that does not grow with the rows.

    More rows can only lower a row's leverage, and all leverages add up to the rank of A. So after
    each block it keeps just the few rows that are still above the limit. It factors A by QR, since
    AᵀA would square away a relation between columns that one row misses by a cent.
    """

    def __init__(self, shape: Shape, limit: float = LIMIT) -> None:
        self.by_class, self.limit = shape.by_class, limit
        self.classes: dict[object, int] = {}
        self.counts, self.means = np.zeros(0), np.zeros((0, sum(shape)))
        self.factors: dict[int, np.ndarray] = {}  # R's rows for each class's own columns
        self.shared = np.zeros((shape.shared,) * 2, order="F")  # and for the other columns
        self.suspects = Block(self.means, np.zeros(0, int), np.zeros(0, np.uint64))
        self.leverages = np.zeros(0)  # of the suspects
        self.waiting: list[Block] = []

    def add(self, x: np.ndarray, labels: np.ndarray, keys: np.ndarray) -> None:
        """Copies of a row hide nothing, so give only the first."""
        held, places = np.unique(labels, return_inverse=True)
        codes = [self.classes.setdefault(label, len(self.classes)) for label in held.tolist()]
        self.waiting.append(Block(x, np.array(codes, int)[places], keys))
        rank = len(self.shared) + len(self.classes) * (self.by_class + 1)
        if sum(len(rows.x) for rows in self.waiting) >= max(BLOCK, rank):
            self._sift()

    def found(self) -> dict[int, float]:
        """The leverage of each row that is above the limit, by its key."""
        if any(len(rows.x) for rows in self.waiting):
            self._sift()
        return dict(zip(self.suspects.keys.tolist(), self.leverages.tolist(), strict=True))

    def _sift(self) -> None:
        rows = Block(*map(np.concatenate, zip(self.suspects, *self.waiting, strict=True)))
        new = slice(len(self.suspects.x), None)
        self._factor(rows.x[new], rows.codes[new])
        leverages = self._leverages(rows.x, rows.codes)
        high = leverages > self.limit
        self.suspects, self.leverages = Block(*(part[high] for part in rows)), leverages[high]
        self.waiting = []

    def _factor(self, x: np.ndarray, codes: np.ndarray) -> None:
        """Bring R up to date: first the labels' columns, then each class's, then the shared."""
        own = self.by_class
        # These rows make R invertible, and leave no leverage to a direction that is mere rounding.
        floor = ROUNDING * np.sqrt(np.einsum("ij,ij->j", x, x)) + 1e-150
        x, codes = self._centred(x, codes)
        if own:
            rests, ridge = [], np.eye(own, x.shape[1]) * floor
            for code, rows in _by_class(codes):
                stacked = np.vstack([self.factors.get(code, ridge[:0]), x[rows], ridge])
                factor = qr(stacked, mode="raw", check_finite=False)[1]
                self.factors[code] = factor[:own].copy()
                rests.append(factor[own:, own:].copy())
            x = np.vstack(rests)
        if width := len(self.shared):
            below = np.vstack([x, np.diag(floor[own:])])
            self.shared = dtpqrt(width, min(width, 16), self.shared, below, overwrite_a=True)[0]

    def _centred(self, x: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows whose products are what `x` adds to the scatter within classes (Chan's update)."""
        further = len(self.classes) - len(self.counts)
        self.counts = np.pad(self.counts, (0, further))
        self.means = np.pad(self.means, ((0, further), (0, 0)))
        held, places, counts = np.unique(codes, return_inverse=True, return_counts=True)
        means = csr_array((1 / counts[places], (places, np.arange(len(x))))) @ x
        before, shift = self.counts[held], means - self.means[held]
        self.counts[held] += counts
        share = (counts / self.counts[held])[:, None]
        self.means[held] += shift * share
        between = shift * np.sqrt(before[:, None] * share)
        return np.vstack([x - means[places], between]), np.concatenate([codes, held])

    def _leverages(self, x: np.ndarray, codes: np.ndarray) -> np.ndarray:
        own, x, leverages = self.by_class, x - self.means[codes], 1 / self.counts[codes]
        for code, rows in _by_class(codes) if own else ():
            part = _solved(self.factors[code][:, :own], x[rows, :own])
            x[rows, own:] -= part @ self.factors[code][:, own:]
            leverages[rows] += np.einsum("ij,ij->i", part, part)
        part = _solved(self.shared, x[:, own:])
        return leverages + np.einsum("ij,ij->i", part, part)


def _solved(factor: np.ndarray, x: np.ndarray) -> np.ndarray:
    """x R⁻¹."""
    return solve_triangular(factor, x.T, trans="T", check_finite=False).T


def _by_class(codes: np.ndarray) -> list[tuple[int, np.ndarray]]:
    order = np.argsort(codes, kind="stable")
    held, starts = np.unique(codes[order], return_index=True)
    return list(zip(held.tolist(), np.split(order, starts[1:]), strict=True))

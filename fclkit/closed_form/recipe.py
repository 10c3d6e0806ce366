"""A closed-form recipe: a feature map, the sums that a client sends, and a head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fclkit._utils import limits
from fclkit.closed_form import heads, units
from fclkit.closed_form.accumulation import ROWS_AT_ONCE, Accumulator
from fclkit.closed_form.grid import Grid
from fclkit.closed_form.penalty import best_gamma
from fclkit.closed_form.statistics import Squares, Statistics, added, with_ones
from fclkit.closed_form.triangles import pack, packed_size
from fclkit.errors import FclkitError

# The names of a table's columns, which are standardised, or None for features that are not.
Table = Sequence[str] | None


class Solution(NamedTuple):
    gamma: float | None  # as a number, if the recipe has one
    head: heads.Head  # its classes are in the order of the statistics' labels

    @property
    def linear(self) -> heads.Linear | None:
        """The head as weights and biases on the recipe's features, if it has that form."""
        if isinstance(self.head, units.Standardised) and isinstance(self.head.head, heads.Linear):
            return self.head.linear()
        return self.head if isinstance(self.head, heads.Linear) else None


class Recipe:
    """A subclass gives the head. By default, rows are summed as they are into FᵀF and YᵀF."""

    name: str
    gamma: float | str | None = None  # None if the head has no γ
    grid: float | None = None
    blocks: Mapping[str, int] = {}  # their widths, if rows are a ResNet's inner blocks

    def features(self, x: Tensor) -> Tensor:
        """The feature map, in float64. A row's features must depend on that row alone."""
        return x.double()

    def class_width(self, width: int) -> int:
        """How many of the first features have an FᵀF for each class too."""
        return 0

    def class_sums(self, rows: Tensor) -> Tensor:
        """What is summed for each class beside its rows, as one vector. It may be empty."""
        first = rows[:, : self.class_width(rows.shape[1])]
        return pack(first.T @ first)

    def class_size(self, width: int) -> int:
        return packed_size(self.class_width(width))

    def probe(self, width: int, device: torch.device) -> Tensor | None:
        """Ω, if the sums of a class are the sketch ΩᵀFᵀF."""
        return None

    @property
    def step(self) -> float | None:
        """If the recipe itself rounds features to its multiples. Uploads then hold integers."""
        return None

    @property
    def is_exact(self) -> bool:
        return bool(self.grid or self.step)

    def head(self, total: Statistics, gamma: float) -> heads.Head:
        raise NotImplementedError

    def centred_head(self, total: Statistics, gamma: float) -> heads.Head:
        """The head for a table, whose standardised columns have mean 0."""
        return self.head(total, gamma)

    def __str__(self) -> str:
        grid = "no grid" if self.grid is None else f"the grid ±{self.grid:g}"
        return f"{self.name}{' on inner blocks' if self.blocks else ''} with {grid}"

    @property
    def takes_rows_as_given(self) -> bool:
        return type(self).features is Recipe.features

    def width(self, given: int) -> int:
        """Of the sums, for rows of the given width."""
        return self.features(torch.zeros(0, given)).shape[1]

    def given_width(self, width: int) -> int:
        """Of the rows, for sums of this width."""
        return sum(self.blocks.values()) or width

    def check_size(self, width: int, classes: int) -> None:
        limits.check_size(width, classes)
        needed = 8 * classes * self.class_size(width)
        if needed > limits.MAX_CLASS_BYTES:
            raise FclkitError(
                f"A matrix for each of {classes:,} classes would take {needed / 2**30:,.1f} GiB, "
                f"past the limit of {limits.MAX_CLASS_BYTES / 2**30:g}. "
                f"Use {'afcl-plus-light' if self.step else 'afcl-compact'}, which sends less."
            )

    def require_exact(self, statistics: Statistics) -> None:
        if self.grid:
            Grid(self.grid).require_exact(statistics.diagonal)

    def summed(self, x: Tensor, table: Table = None) -> Tensor:
        """The rows as they enter the sums. Only these are rounded, so any row can be predicted."""
        rows = self.features(x)
        if self.step:
            rows = (rows / self.step).round_().mul_(self.step)
        if not self.grid:
            return rows
        rounded = Grid(self.grid).rounded(
            rows, "feature" if self.takes_rows_as_given else "feature's root"
        )
        if table:
            Grid(self.grid).require_fine(rows, rounded, table)
        return rounded

    def summarise(self, x: Tensor, y: np.ndarray, table: Table = None) -> Statistics:
        """A client's message, from its (rows, width) features and their labels."""
        empty = RunningSums.empty(self, x.shape[1], x.device)
        return empty.plus(x, y, np.unique(y), table).statistics()

    def solve(self, total: Statistics, gamma: float | str | None, table: Table = None) -> Solution:
        self.require_exact(total)
        if table is not None:
            gaps, scale, total = units.standardised(total, table)
        if self.gamma is None:
            gamma = None
        elif isinstance(gamma, str):
            gamma = best_gamma(total if table is None else with_ones(total))
        if table is None:
            return Solution(gamma, self.head(total, gamma or 0.0))
        head = self.centred_head(total, gamma or 0.0)
        return Solution(gamma, units.Standardised(gaps, scale, head))


@dataclass(frozen=True, eq=False)
class RunningSums:
    """A recipe's sums while rows still arrive."""

    recipe: Recipe
    accumulator: Accumulator
    squares: Squares

    @classmethod
    def empty(cls, recipe: Recipe, given: int, device: torch.device) -> "RunningSums":
        recipe.check_size(width := recipe.width(given), 0)
        return cls(recipe, Accumulator.empty(width, device), {})

    def plus(self, x: Tensor, y: np.ndarray, labels: np.ndarray, table: Table) -> "RunningSums":
        """New sums with these rows too. `labels` is sorted, and holds theirs and our own."""
        recipe, accumulator, squares = self.recipe, self.accumulator, self.squares
        recipe.check_size(accumulator.width, len(labels))
        units.require_spread(x, table)
        size = recipe.class_size(accumulator.width)
        if recipe.takes_rows_as_given and not (recipe.grid or size):
            return replace(self, accumulator=accumulator.plus(x, y, labels))  # saves a copy
        by_class = np.argsort(y, kind="stable")  # so that a class is in few of the pieces
        for piece in np.split(by_class, range(ROWS_AT_ONCE, len(y), ROWS_AT_ONCE)):
            rows = recipe.summed(x[torch.from_numpy(piece)], table)
            accumulator = accumulator.plus(rows, y[piece], labels)
            if size:
                held, counts = np.unique(y[piece], return_counts=True)
                own = map(recipe.class_sums, rows.split(counts.tolist()))
                squares = added(squares, dict(zip(held.tolist(), own, strict=True)))
        if recipe.grid:
            accumulator = accumulator.flushed()
            recipe.require_exact(accumulator.statistics())
        return RunningSums(recipe, accumulator, squares)

    def statistics(self) -> Statistics:
        total = self.accumulator.statistics()
        if not (size := self.recipe.class_size(total.width)):
            return total
        nothing = total.gram.new_zeros(size)  # of a class that was only announced
        own = {name: self.squares.get(name, nothing).to(nothing) for name in total.labels.tolist()}
        return replace(total, squares=own)

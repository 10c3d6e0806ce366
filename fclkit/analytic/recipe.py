"""What the sites of one federation must agree on: which sums they form, and of what."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fclkit._utils import rules
from fclkit.analytic import blocks, classwise, gaussians, heads
from fclkit.analytic.classwise import ClassStatistics
from fclkit.analytic.grid import Grid
from fclkit.analytic.statistics import ROWS_AT_ONCE, Statistics, Tally
from fclkit.errors import FclkitError


@dataclass(frozen=True)
class Recipe:
    """A feature map in front of the sums, and a head behind them. The default is the paper's."""

    method: str = "afcl"
    blocks: dict[str, int] = field(default_factory=dict)  # their widths, if rows are blocks
    grid: float | None = None

    @classmethod
    def checked(cls, method: Any, blocks: Any, grid: Any) -> "Recipe":
        method, widths = rules.SUMMED.check("method", method), {} if blocks is None else blocks
        if not isinstance(widths, Mapping) or not all(type(name) is str for name in widths):
            raise FclkitError(f"blocks must be a dataset's block_widths, not {blocks!r}.")
        if widths and method == "afcl":
            raise FclkitError("The method afcl reads no blocks. Use afcl-plus, or leave them out.")
        widths = {name: rules.COUNT.check(f"Block {name}", widths[name]) for name in widths}
        recipe = cls(method, widths, rules.GRID.check("grid", grid))
        _ = recipe._read
        return recipe

    def __str__(self) -> str:
        grid = "no grid" if self.grid is None else f"the grid ±{self.grid:g}"
        return f"{self.method}{' on inner blocks' if self.blocks else ''} with {grid}"

    @property
    def _read(self) -> list[slice]:
        return blocks.columns(self.blocks) if self.blocks else []

    def width(self, given: int) -> int:
        """Of the sums, for rows of the given width."""
        if self.blocks and given != sum(self.blocks.values()):
            raise FclkitError(
                f"The rows have {given:,} features, but the blocks {sum(self.blocks.values()):,}. "
                "Give train_blocks or test_blocks of fclkit.load(..., blocks=True)."
            )
        return sum(part.stop - part.start for part in self._read) or given

    def given_width(self, width: int) -> int:
        """Of the rows, for sums of this width."""
        return sum(self.blocks.values()) or width

    def class_width(self, width: int) -> int:
        """How many of the first columns have a matrix for each class."""
        if self.method != "afcl-plus":
            return 0
        return sum(self.blocks[name] for name in blocks.CLASSWISE) if self.blocks else width

    def check_size(self, width: int, classes: int) -> None:
        rules.check_size(width, classes)
        needed = 8 * classes * classwise.packed_size(self.class_width(width))
        if needed > rules.MAX_CLASS_BYTES:
            raise FclkitError(
                f"A matrix for each of {classes:,} classes would take {needed / 2**30:,.1f} GiB, "
                f"past the limit of {rules.MAX_CLASS_BYTES / 2**30:g}. Use afcl-plus-light."
            )

    def require_exact(self, statistics: Statistics) -> None:
        if self.grid:
            Grid(self.grid).require_exact(statistics.gram.diagonal())

    def features(self, x: Tensor) -> Tensor:
        """What a head scores. Only what is summed is rounded, so any row can be predicted."""
        if self.method == "afcl":
            return x.double()
        if not self.blocks:
            return blocks.roots(x)
        return torch.cat([blocks.unit_roots(x[:, part]) for part in self._read], dim=1)

    def summarise(self, x: Tensor, y: np.ndarray) -> Statistics:
        return Running.empty(self, x.shape[1], x.device).plus(x, y, np.unique(y)).statistics()

    def penalty(self, total: Statistics, gamma: float | str) -> float | None:
        """γ as a number, or None for a head that has no use for it."""
        return heads.penalty(total, gamma) if self.method == "afcl" else None

    def solve(self, total: Statistics, gamma: float | str) -> heads.Head:
        self.require_exact(total)
        if self.method == "afcl":
            return heads.Linear(heads.ridge(total, gamma))
        if isinstance(total, ClassStatistics):
            return gaussians.Gaussians.solve(total)
        return gaussians.shared(total)


@dataclass(frozen=True, eq=False)
class Running:
    """A recipe's sums while rows still arrive."""

    recipe: Recipe
    tally: Tally
    squares: classwise.Squares

    @classmethod
    def empty(cls, recipe: Recipe, given: int, device: torch.device) -> "Running":
        recipe.check_size(recipe.width(given), 0)
        return cls(recipe, Tally.empty(recipe.width(given), device), {})

    @classmethod
    def resume(cls, recipe: Recipe, whole: Statistics) -> "Running":
        return cls(recipe, Tally.resume(whole), classwise.squares_of(whole))

    def plus(self, x: Tensor, y: np.ndarray, labels: np.ndarray) -> "Running":
        """New sums with these rows too. `labels` is sorted, and holds theirs and our own."""
        recipe, tally, squares = self.recipe, self.tally, self.squares
        if recipe.method == "afcl" and not recipe.grid:
            return replace(self, tally=tally.plus(x, y, labels))
        recipe.check_size(tally.sums.shape[1], len(labels))
        width = recipe.class_width(tally.sums.shape[1])
        noun = "feature" if recipe.method == "afcl" else "feature's root"
        by_class = np.argsort(y, kind="stable")  # so that a class is in few of the pieces
        for piece in np.split(by_class, range(ROWS_AT_ONCE, len(y), ROWS_AT_ONCE)):
            rows = recipe.features(x[torch.from_numpy(piece)])
            rows = Grid(recipe.grid).rounded(rows, noun) if recipe.grid else rows
            tally = tally.plus(rows, y[piece], labels)
            if width:
                held, counts = np.unique(y[piece], return_counts=True)
                parts = zip(held.tolist(), rows[:, :width].split(counts.tolist()), strict=True)
                own = {label: classwise.pack(part.T @ part) for label, part in parts}
                squares = classwise.added(squares, own)
        running = Running(recipe, tally, squares)
        if recipe.grid:
            recipe.require_exact(tally.statistics())
        return running

    def statistics(self) -> Statistics:
        base = self.tally.statistics()
        width = self.recipe.class_width(len(base.gram))
        return ClassStatistics.join(base, self.squares, width) if width else base

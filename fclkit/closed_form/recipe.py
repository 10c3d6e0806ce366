"""A recipe is a feature map, the sums that a client sends, and the head that they give.

The estimator, the experiments and the sites all use these. `Recipe` itself is AFCL.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fclkit._utils import limits
from fclkit._utils.checks import Count, check
from fclkit.afcl import sums
from fclkit.afcl.sums import Linear, Statistics
from fclkit.closed_form import blocks, gaussians, heads, private, sketches, units
from fclkit.closed_form.grid import Grid, Limit
from fclkit.closed_form.penalty import best_gamma
from fclkit.closed_form.triangles import pack, packed_size
from fclkit.closed_form.units import Columns
from fclkit.errors import FclkitError, unknown

ROWS_AT_ONCE = 4096  # bounds the float64 copy


class Solution(NamedTuple):
    gamma: float | None  # as a number, if the recipe has one
    head: heads.Head  # its classes are in the order of the statistics' labels


@dataclass(frozen=True)
class Recipe:
    """AFCL: rows are summed as they are, and the head is ridge regression."""

    blocks: Mapping[str, int] = field(
        default_factory=dict
    )  # the widths of a network's inner blocks
    grid: float | None = None  # a bound on the features, which are then rounded for exact sums

    name: ClassVar[str] = "afcl"
    has_gamma: ClassVar[bool] = True
    reads_blocks: ClassVar[bool] = False

    def features(self, x: Tensor) -> Tensor:
        """The feature map, in float64. A row's features must depend on that row alone."""
        return x.double()

    def summarise(self, x: Tensor, y: np.ndarray, columns: Columns = None) -> Statistics:
        """A client's message, from its (rows, width) features and their labels."""
        width = self.width(x.shape[1])
        self.check_size(width, len(np.unique(y)))
        if columns:
            units.require_spread(x, columns)
        starts = range(ROWS_AT_ONCE, len(y), ROWS_AT_ONCE)
        pieces: Any = zip(x.split(ROWS_AT_ONCE), np.split(y, starts), strict=True)
        if self.class_size(width):  # sorted, so that a class is in few of the pieces
            by_class = np.split(np.argsort(y, kind="stable"), starts)
            pieces = ((x[torch.from_numpy(rows)], y[rows]) for rows in by_class)
        total = reduce(sums.add, (self._piece(rows, own, columns) for rows, own in pieces))
        self.require_exact(total)
        return total

    def _piece(self, x: Tensor, y: np.ndarray, columns: Columns) -> Statistics:
        F = self.rounded_features(x, columns)
        total = sums.summarise(F, y)
        if not (len(y) and self.class_size(total.width)):
            return total
        squares = map(self.class_square, F.split(total.counts.tolist()))
        return replace(total, squares=dict(zip(total.labels.tolist(), squares, strict=True)))

    def solve(
        self, total: Statistics, gamma: float | str, columns: Columns = None, balanced: bool = False
    ) -> Solution:
        self.require_exact(total)
        total = heads.balance(total) if balanced else total
        if columns is None:
            return self.head(total, gamma, is_centred=False)
        gaps, scale, total = units.standardised(total, columns)
        chosen, head = self.head(total, gamma, is_centred=True)
        return Solution(chosen, units.Standardised(gaps, scale, head))

    def head(self, total: Statistics, gamma: float | str, is_centred: bool) -> Solution:
        """On centred columns there is an intercept, which is each class's share of the rows."""
        if isinstance(gamma, str):
            gamma = best_gamma(heads.with_ones(total) if is_centred else total)
        shares = total.counts.double() / max(total.rows, 1) if is_centred else None
        return Solution(gamma, Linear(sums.ridge(total, gamma).weights, shares))

    def rounded_features(self, x: Tensor, columns: Columns = None) -> Tensor:
        """The rows as they enter the sums. Only these are rounded, so any row can be predicted."""
        F = self.features(x)
        if self.step:
            F = (F / self.step).round_().mul_(self.step)
        if not self.grid:
            return F
        noun = "feature" if self.takes_rows_as_given else "feature's root"
        rounded = Grid(self.grid).rounded(F, noun)
        if columns:
            Grid(self.grid).require_fine(F, rounded, columns)
        return rounded

    def class_width(self, width: int) -> int:
        """How many of the first features have an FᵀF for each class too."""
        return 0

    def class_square(self, F: Tensor) -> Tensor:
        """A class's entry in `Statistics.squares`, from its own rows."""
        return pack(sums.gram(F[:, : self.class_width(F.shape[1])]))

    def class_size(self, width: int) -> int:
        """The length of a class's entry in `Statistics.squares`, or 0 if the recipe has none."""
        return packed_size(first) if (first := self.class_width(width)) else 0

    def probe(self, width: int, device: torch.device) -> Tensor | None:
        """Ω, if `Statistics.squares` holds the sketches ΩᵀFᵀF."""
        return None

    @property
    def step(self) -> float | None:
        """Set if the recipe rounds features to multiples of it. Uploads then hold integers."""
        return None

    @property
    def is_exact(self) -> bool:
        return bool(self.grid or self.step)

    @property
    def takes_rows_as_given(self) -> bool:
        return type(self).features is Recipe.features

    def width(self, given: int) -> int:
        """The width of the sums, for rows of the given width."""
        return self.features(torch.zeros(0, given)).shape[1]

    def given_width(self, width: int) -> int:
        """The width of the rows, for sums of this width."""
        return sum(self.blocks.values()) or width

    def check_size(self, width: int, classes: int) -> None:
        limits.check_size(width, classes)
        needed = 8 * classes * self.class_size(width)
        if needed > limits.MAX_CLASS_BYTES:
            less = Light.name if isinstance(self, Compact) else Compact.name
            raise FclkitError(
                f"A matrix for each of {classes:,} classes would take {needed / 2**30:,.1f} GiB, "
                f"past the limit of {limits.MAX_CLASS_BYTES / 2**30:g}. "
                f"Use {less}, which sends less."
            )

    def require_exact(self, total: Statistics) -> None:
        if self.grid:
            Grid(self.grid).require_exact(total.diagonal)

    def __str__(self) -> str:
        grid = "no grid" if self.grid is None else f"the grid ±{self.grid:g}"
        return f"{self.name}{' on inner blocks' if self.blocks else ''} with {grid}"


class Light(Recipe):
    """Gaussian classes with one covariance, on the inner blocks where the data has them."""

    name, has_gamma, reads_blocks = "afcl-plus-light", False, True

    def features(self, x: Tensor) -> Tensor:
        return blocks.features(x, self.blocks)

    def head(self, total: Statistics, gamma: float | str, is_centred: bool) -> Solution:
        return Solution(None, gaussians.shared(total))


class Plus(Light):
    """Gaussian classes with a covariance for each class, beside the shared one."""

    name = "afcl-plus"

    def class_width(self, width: int) -> int:
        return sum(blocks.classwise(self.blocks)) if self.blocks else width

    def head(self, total: Statistics, gamma: float | str, is_centred: bool) -> Solution:
        return Solution(None, gaussians.Gaussians.solve(total))


class Compact(Light):
    """Fewer columns, and a sketch of each class's covariance."""

    name = "afcl-compact"

    @property
    def step(self) -> float | None:
        return 2**-9 if self.blocks else None  # the features lie within ±1

    def features(self, x: Tensor) -> Tensor:
        return blocks.fewer_features(x, self.blocks)

    def probe(self, width: int, device: torch.device) -> Tensor:
        *before, deepest = blocks.classwise(self.blocks) if self.blocks else [width]
        probed = slice(sum(before), sum(before) + deepest)
        return sketches.probe(width, probed, blocks.layout(self.blocks).rank, device)

    def class_square(self, F: Tensor) -> Tensor:
        return ((F @ self.probe(F.shape[1], F.device)).T @ F).flatten()

    def class_size(self, width: int) -> int:
        return self.probe(width, torch.device("cpu")).numel()

    def require_exact(self, total: Statistics) -> None:
        if self.grid:  # an entry of a sketch adds up this many of FᵀF
            terms = self.probe(total.width, total.gram.device).abs().sum(dim=0).max()
            Grid(self.grid).require_exact(terms * total.diagonal)

    def solve(
        self, total: Statistics, gamma: float | str, columns: Columns = None, balanced: bool = False
    ) -> Solution:
        if self.blocks or columns is None:  # blocks have no units
            return super().solve(total, gamma, None, balanced)
        # Arrays that turn out to be measurements: a sketch cannot be standardised.
        return Light(grid=self.grid).solve(replace(total, squares={}), gamma, columns, balanced)

    def head(self, total: Statistics, gamma: float | str, is_centred: bool) -> Solution:
        omega = self.probe(total.width, total.gram.device)
        return Solution(None, sketches.Sketched.solve(total, omega))


class Private(Recipe):
    """Rows of bounded length. Their sums must pass `private.noised` before they are sent."""

    name, has_gamma = "afcl-private", False

    @property
    def step(self) -> float:
        return private.STEP

    def features(self, x: Tensor) -> Tensor:
        return private.features(x)

    def rounded_features(self, x: Tensor, columns: Columns = None) -> Tensor:
        return private.bounded(x)

    def solve(
        self, total: Statistics, gamma: float | str, columns: Columns = None, balanced: bool = False
    ) -> Solution:
        return Solution(None, private.head(total))  # it needs no counts, and favours no class


RECIPES = {recipe.name: recipe for recipe in (Recipe, Compact, Plus, Light, Private)}
Widths = dict[str, Annotated[Count, Field(le=2**16)]]


def named(
    method: Any = "afcl", blocks: Any = None, grid: Any = None, is_table: bool = False
) -> Recipe:
    """The recipe that a user or a file asks for, checked."""
    blocks = check("blocks", blocks, Widths | None) or {}
    if not isinstance(method, str) or method not in RECIPES:
        raise unknown("method", method, RECIPES)
    # Sites match a table's columns by name, while a sketch knows them by their place.
    if method == Compact.name and is_table and not blocks:
        method = Light.name
    recipe = RECIPES[method](blocks, check("grid", grid, Limit | None))
    if blocks and not recipe.reads_blocks:
        raise FclkitError(f"{method} reads no blocks. Use afcl-plus, or leave them out.")
    if recipe.grid and isinstance(recipe, Private):
        raise FclkitError("afcl-private rounds its rows itself. Leave out the grid.")
    return recipe

"""A fixed-point grid. Sums of products on it are integers, which float64 adds in any order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from fclkit._utils.checks import Positive
from fclkit._utils.wording import listed
from fclkit.errors import FclkitError

Limit = Annotated[Positive, Field(ge=1e-30, le=1e30)]

STEPS = 2**15  # on each side of zero
JUDGED = 5  # fewer rows may be close to each other by chance
EXACT = 2**53  # float64 holds every integer below it


@dataclass(frozen=True)
class Grid:
    limit: float  # features lie between -limit and limit

    @property
    def step(self) -> float:
        """A power of two, so that the sums stay exact in the features' own units."""
        fraction, exponent = math.frexp(self.limit)
        return math.ldexp(1 / STEPS, exponent - (fraction == 0.5))

    def rounded(self, x: Tensor, noun: str) -> Tensor:
        largest = x.abs().max().item() if len(x) else 0
        # Half a step lets in float32's 0.1 at a limit of 0.1. The sums refuse NaN and infinity.
        if self.limit + self.step / 2 < largest < math.inf:
            raise FclkitError(
                f"A {noun} of size {largest:g} is off the grid, which spans ±{self.limit:g}. "
                "Give every site a larger grid, or rescale the features."
            )
        return (x.double() / self.step).round_().mul_(self.step)

    def require_fine(self, x: Tensor, rounded: Tensor, columns: Sequence[str]) -> None:
        """In a table every column counts alike, so none may lose a hundredth of its variance."""
        if len(x) < JUDGED:
            return
        erased = x.any(dim=0) & ~rounded.any(dim=0)
        blurred = (x != x[0]).any(dim=0) & ((x - rounded).var(dim=0) > x.var(dim=0) / 100)
        if lost := list(compress(columns, (erased | blurred).tolist())):
            raise self.too_coarse(lost)

    def too_coarse(self, columns: Sequence[object]) -> FclkitError:
        return FclkitError(
            f"The grid's step of {self.step:g} would round these columns away: {listed(columns)}. "
            "Leave out the grid, or bring the columns to like sizes by factors that all sites "
            "share, and give the smallest grid that holds them."
        )

    def overflows(self, squares: Tensor) -> bool:
        """Whether sums would be inexact. The diagonal of FᵀF bounds every other partial sum."""
        return bool(squares.max() >= EXACT * self.step**2)

    def require_exact(self, squares: Tensor) -> None:
        if self.overflows(squares):
            raise FclkitError(
                f"The sums would overflow the grid of ±{self.limit:g}, and no longer be exact. "
                "A grid twice as large holds four times the rows."
            )

    def holds(self, sums: Tensor, power: int) -> bool:
        """Whether these can be sums of values on the grid (power 1), or of their products (2)."""
        return not torch.any((sums / self.step**power).frac_())

"""A fixed-point grid. Sums of products on it are integers, which float64 adds in any order."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fclkit.errors import FclkitError

STEPS = 2**15  # on each side of zero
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

    def overflows(self, squares: Tensor) -> bool:
        """From the diagonal of FᵀF, which bounds every partial sum of every other entry."""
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

"""Each column's mean and deviation over several parties' rows, from what each of them sends."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor


class Totals(NamedTuple):
    rows: int
    sums: Tensor
    squares: Tensor  # about the party's own mean, which loses no digits


def totals(x: Tensor) -> Totals:
    x = x.cpu().double()
    return Totals(len(x), x.sum(0), (x - x.mean(0)).square().sum(0))


def pooled(parts: Sequence[Totals]) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation, in float64."""
    rows = sum(part.rows for part in parts)
    mean: Tensor = sum(part.sums for part in parts) / rows  # type: ignore[assignment]
    squares = sum(part.squares + part.rows * (part.sums / part.rows - mean) ** 2 for part in parts)
    return mean, (squares / rows) ** 0.5

"""Statistics with an FᵀF for each class too, over the first columns. One triangle is kept."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from fclkit.analytic.statistics import Statistics

Squares = dict[Any, Tensor]  # by label; no tensor is ever changed, so sums can share them


@dataclass(frozen=True, eq=False)
class ClassStatistics(Statistics):
    squares: tuple[Tensor, ...]  # for each label, the upper triangle by rows

    @classmethod
    def join(cls, base: Statistics, squares: Squares, width: int) -> "ClassStatistics":
        """A class that has no entry in `squares` has no rows."""
        nothing = base.gram.new_zeros(packed_size(width))
        own = tuple(squares.get(label, nothing).to(nothing) for label in base.labels.tolist())
        return cls(base.gram, base.sums, base.counts, base.labels, own)

    def __add__(self, other: Statistics) -> "ClassStatistics":
        base, squares = super().__add__(other), added(squares_of(self), squares_of(other))
        own = tuple(squares[label] for label in base.labels.tolist())
        return ClassStatistics(base.gram, base.sums, base.counts, base.labels, own)

    def to(self, device: torch.device) -> "ClassStatistics":
        base, own = super().to(device), tuple(square.to(device) for square in self.squares)
        return ClassStatistics(base.gram, base.sums, base.counts, base.labels, own)


def squares_of(statistics: Statistics) -> Squares:
    if not isinstance(statistics, ClassStatistics):
        return {}
    return dict(zip(statistics.labels.tolist(), statistics.squares, strict=True))


def added(first: Squares, second: Squares) -> Squares:
    return first | {
        label: first[label].to(own.device) + own if label in first else own
        for label, own in second.items()
    }


def packed_size(width: int) -> int:
    return width * (width + 1) // 2


def pack(matrix: Tensor) -> Tensor:
    return matrix.flatten().index_select(0, _places(len(matrix), matrix.device)[0])


def unpack(triangle: Tensor) -> Tensor:
    """The symmetric matrix."""
    width = math.isqrt(2 * len(triangle))
    return triangle.index_select(0, _places(width, triangle.device)[1]).view(width, width)


@lru_cache(maxsize=2)
def _places(width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Where the triangle's entries are in the matrix, and the matrix's in the triangle."""
    rows, columns = torch.triu_indices(width, width, device=device)
    back = rows.new_empty(width, width)
    back[rows, columns] = back[columns, rows] = torch.arange(len(rows), device=device)
    return rows * width + columns, back.flatten()

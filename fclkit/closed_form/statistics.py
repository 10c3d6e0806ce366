"""The sums that stand in for a client's rows. They add, so their order does not matter.

With features F (rows, width) and one-hot labels Y (rows, classes), they are FᵀF, YᵀF and Yᵀ1.
`accumulation.py` forms them quickly.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fclkit.errors import FclkitError

# By label: a class's own FᵀF over the first columns as a packed triangle, or a flat sketch of it.
# No tensor is ever changed, so that several sums can share it.
Squares = dict[Any, Tensor]


@dataclass(frozen=True, eq=False)
class Statistics:
    gram: Tensor  # (width, width) float64: FᵀF, without γ; or its diagonal alone, or empty
    sums: Tensor  # (classes, width) float64: YᵀF
    counts: Tensor  # (classes,) int64
    labels: np.ndarray  # (classes,) sorted
    squares: Squares = field(default_factory=dict)  # for every label in order, or for none

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @property
    def width(self) -> int:
        return self.sums.shape[1]

    @property
    def diagonal(self) -> Tensor:
        """Each feature's sum of squares."""
        return self.gram.diagonal() if self.gram.ndim == 2 else self.gram

    def __add__(self, other: "Statistics") -> "Statistics":
        labels = join_labels(self.labels, other.labels)
        first, second = self.over(labels), other.over(labels)
        sums, counts = first.sums + second.sums, first.counts + second.counts
        squares = dict(sorted(added(self.squares, other.squares).items()))
        total = Statistics(self.gram + other.gram, sums, counts, labels, squares)
        require_finite(total.diagonal)
        return total

    def __neg__(self) -> "Statistics":
        return self.each(torch.neg)

    def over(self, labels: np.ndarray) -> "Statistics":
        """With zeros in `sums` and `counts` for the further classes among these sorted labels."""
        places = torch.from_numpy(np.searchsorted(labels, self.labels)).to(self.sums.device)
        sums = self.sums.new_zeros(len(labels), self.width).index_copy_(0, places, self.sums)
        counts = self.counts.new_zeros(len(labels)).index_copy_(0, places, self.counts)
        return replace(self, sums=sums, counts=counts, labels=labels)

    def each(self, change: Callable[[Tensor], Tensor]) -> "Statistics":
        gram, sums, counts = map(change, (self.gram, self.sums, self.counts))
        squares = {label: change(own) for label, own in self.squares.items()}
        return Statistics(gram, sums, counts, self.labels, squares)

    def to(self, device: torch.device) -> "Statistics":
        return self.each(lambda tensor: tensor.to(device))


def with_ones(total: Statistics) -> Statistics:
    """The sums of the same rows with a last column of ones, whose weight is an intercept."""
    sums = torch.column_stack([total.sums, total.counts])
    gram = torch.block_diag(total.gram, total.gram.new_zeros(()))
    gram[-1] = gram[:, -1] = sums.sum(dim=0)
    return replace(total, gram=gram, sums=sums)


def added(first: Squares, second: Squares) -> Squares:
    return first | {
        label: first[label].to(own.device) + own if label in first else own
        for label, own in second.items()
    }


def require_finite(sums: Tensor) -> None:
    """Any NaN or infinity among the rows shows on FᵀF's diagonal, and so does an overflow."""
    if not np.isfinite(sums.cpu().numpy()).all():
        raise FclkitError(
            "The features hold NaN or infinity, or are so large that their squares overflow. "
            "Mend or rescale them, and try again."
        )


def join_labels(*parts: np.ndarray) -> np.ndarray:
    """The sorted union. NumPy alone would turn numbers into text to join them with text."""
    first, *others = [part for part in parts if len(part)] or parts[:1]
    for other in others:
        if (first.dtype.kind == "U") != (other.dtype.kind == "U"):
            raise FclkitError(
                f"Labels such as {first[0].item()!r} and {other[0].item()!r} mix numbers and "
                "text. Give every client's labels the same type."
            )
    return np.unique(np.concatenate([first, *others]))

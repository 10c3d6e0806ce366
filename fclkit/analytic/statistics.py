"""The sums that stand in for a client's rows. They add, so their order does not matter."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fclkit.errors import FclkitError

ROWS_AT_ONCE = 4096  # bounds the float64 copy
STRIP = 64  # rows of FᵀF a product; narrower strips save more work, but run less efficiently


@dataclass(frozen=True, eq=False)
class Statistics:
    gram: Tensor  # (width, width) float64: FᵀF, without γ
    sums: Tensor  # (classes, width) float64: YᵀF
    counts: Tensor  # (classes,) int64
    labels: np.ndarray  # (classes,) sorted

    @classmethod
    def of(cls, x: Tensor, y: np.ndarray) -> "Statistics":
        """From (rows, width) features and their labels."""
        return Tally.empty(x.shape[1], x.device).plus(x, y, np.unique(y)).statistics()

    def __add__(self, other: "Statistics") -> "Statistics":
        labels = join_labels(self.labels, other.labels)
        sums = self.sums.new_zeros(len(labels), self.sums.shape[1])
        counts = self.counts.new_zeros(len(labels))
        for part in (self, other):
            places = torch.from_numpy(np.searchsorted(labels, part.labels)).to(sums.device)
            sums[places] += part.sums
            counts[places] += part.counts
        gram = self.gram + other.gram
        require_finite(gram)
        return Statistics(gram, sums, counts, labels)

    def to(self, device: torch.device) -> "Statistics":
        gram, sums, counts = (part.to(device) for part in (self.gram, self.sums, self.counts))
        return Statistics(gram, sums, counts, self.labels)


@dataclass(frozen=True, eq=False)
class Tally:
    """Statistics while rows still arrive. FᵀF is symmetric, so only its upper half is formed."""

    strips: list[Tensor]  # FᵀF by rows, each strip from the diagonal to the right
    sums: Tensor
    counts: Tensor
    labels: np.ndarray

    @classmethod
    def empty(cls, width: int, device: torch.device) -> "Tally":
        zero = torch.zeros((), dtype=torch.float64, device=device)
        sums, counts = zero.expand(0, width), zero.long().expand(0)
        return cls.resume(Statistics(zero.expand(width, width), sums, counts, np.empty(0, int)))

    @classmethod
    def resume(cls, whole: Statistics) -> "Tally":
        strips = [whole.gram[at : at + STRIP, at:] for at in range(0, len(whole.gram), STRIP)]
        return cls(strips, whole.sums, whole.counts, whole.labels)

    def plus(self, x: Tensor, y: np.ndarray, labels: np.ndarray) -> "Tally":
        """A new tally with these rows too. `labels` is sorted, and holds theirs and our own."""
        places, codes = (
            torch.from_numpy(np.searchsorted(labels, some)).to(x.device)
            for some in (self.labels, y)
        )
        sums = x.new_zeros(len(labels), x.shape[1], dtype=torch.float64)
        sums.index_copy_(0, places, self.sums.to(x.device))
        counts = torch.bincount(codes, minlength=len(labels))
        counts[places] += self.counts.to(x.device)
        strips = [strip.to(x.device) for strip in self.strips]
        for rows, own in zip(x.split(ROWS_AT_ONCE), codes.split(ROWS_AT_ONCE), strict=True):
            rows = rows.double()
            add_by_class(sums, own, rows)
            for index, strip in enumerate(strips):
                right = rows[:, index * STRIP :]
                strips[index] = torch.addmm(strip, right[:, :STRIP].T, right)
        require_finite(*strips)
        return Tally(strips, sums, counts, labels)

    def statistics(self) -> Statistics:
        width = self.sums.shape[1]
        gram = self.sums.new_empty(width, width)
        for at, strip in zip(range(0, width, STRIP), self.strips, strict=True):
            gram[at + STRIP :, at : at + STRIP] = strip[:, STRIP:].T
            gram[at : at + STRIP, at:] = strip
        return Statistics(gram, self.sums, self.counts, self.labels)


def add_by_class(sums: Tensor, codes: Tensor, rows: Tensor) -> None:
    if rows.is_cuda:  # index_add_ uses atomics there, whose order changes from run to run
        sums.index_put_((codes,), rows, accumulate=True)
    else:
        sums.index_add_(0, codes, rows)


def require_finite(*grams: Tensor) -> None:
    # Any NaN or infinity among the rows shows on the diagonal, and so does an overflow.
    if not torch.cat([gram.diagonal() for gram in grams]).isfinite().all():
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

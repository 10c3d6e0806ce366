"""The sums that stand in for a client's rows. They add, so their order does not matter."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from fclkit.errors import FclkitError

ROWS_AT_ONCE = 4096  # bounds the float64 copy
STRIP = 64  # rows of FᵀF a product; narrower strips save more work, but run less efficiently
# Columns of ones after each row. They count the rows, and keep a width such as 512 from putting
# every row into the same sets of the processor's cache.
MARGIN = 8
LANE_BYTES = 8 << 20  # of all lanes together; past that, the threads share each product
SCRATCH_BYTES = 32 << 20  # the most that a model keeps for its next client's rows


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
        require_finite(gram.diagonal())
        return Statistics(gram, sums, counts, labels)

    def to(self, device: torch.device) -> "Statistics":
        gram, sums, counts = (part.to(device) for part in (self.gram, self.sums, self.counts))
        return Statistics(gram, sums, counts, self.labels)


class Scratch(list[Tensor]):
    """Memory for float64 rows, which a tally hands on: fresh memory costs a tenth of the time.

    It is taken out while in use, so no two threads share it. A pickle or a copy starts empty.
    """

    def __reduce__(self) -> tuple[type, tuple]:
        return Scratch, ()

    def take(self, count: int, like: Tensor) -> Tensor:
        """At least `count` rows, whose margin is filled."""
        with suppress(IndexError):
            if len(rows := self.pop()) >= count and rows.device == like.device:
                return rows
        with torch.inference_mode(False):  # or it could not be written to outside that mode
            rows = torch.empty(count, like.shape[1], dtype=like.dtype, device=like.device)
        rows[:, -MARGIN:] = 1
        return rows


@dataclass(frozen=True, eq=False)
class Tally:
    """Statistics while rows still arrive. FᵀF is symmetric, so only its upper half is formed.

    Threads that share so thin a product wait for each other. So each sums its own part of the
    rows, in a lane of its own, and the lanes are added at the end.
    """

    strips: list[Tensor]  # (lanes, STRIP, ...): rows of FᵀF, from the diagonal to the right
    totals: Tensor  # (classes, width + MARGIN): class sums, and then the count over and over
    labels: np.ndarray
    scratch: Scratch = field(default_factory=Scratch)

    @classmethod
    def empty(cls, width: int, device: torch.device) -> "Tally":
        zero = torch.zeros((), dtype=torch.float64, device=device)
        sums, counts = zero.expand(0, width), zero.long().expand(0)
        return cls.resume(Statistics(zero.expand(width, width), sums, counts, np.empty(0, int)))

    @classmethod
    def resume(cls, whole: Statistics) -> "Tally":
        gram, threads = whole.gram, torch.get_num_threads()
        lanes = threads if gram.is_cpu and threads * gram.nbytes / 2 <= LANE_BYTES else 1
        parts = (gram[at : at + STRIP, at:] for at in range(0, len(gram), STRIP))
        strips = [torch.stack([part, *[torch.zeros_like(part)] * (lanes - 1)]) for part in parts]
        margin = whole.counts.double()[:, None].expand(-1, MARGIN)
        return cls(strips, torch.cat([whole.sums, margin], dim=1), whole.labels)

    @property
    def sums(self) -> Tensor:
        return self.totals[:, :-MARGIN]

    def plus(self, x: Tensor, y: np.ndarray, labels: np.ndarray) -> "Tally":
        """A new tally with these rows too. `labels` is sorted, and holds theirs and our own."""
        totals = self.totals.to(x.device, copy=True)
        if len(labels) > len(self.labels):
            places = torch.from_numpy(np.searchsorted(labels, self.labels)).to(x.device)
            totals = totals.new_zeros(len(labels), totals.shape[1]).index_copy_(0, places, totals)
        codes = np.searchsorted(labels, y)
        strips = [strip.to(x.device) for strip in self.strips]
        for at in range(0, len(x), ROWS_AT_ONCE):
            own = torch.from_numpy(codes[at : at + ROWS_AT_ONCE]).to(x.device)
            strips = self._add_rows(x[at : at + ROWS_AT_ONCE], own, totals, strips)
        if x.dtype == torch.float32:
            # Its squares cannot overflow. So one row of FᵀF will do, which every feature enters.
            require_finite(strips[0][:, 0])
        else:
            require_finite(torch.cat([strip.diagonal(0, 1, 2) for strip in strips], 1).sum(0))
        return Tally(strips, totals, labels, self.scratch)

    def _add_rows(
        self, x: Tensor, codes: Tensor, totals: Tensor, strips: list[Tensor]
    ) -> list[Tensor]:
        """Adds to `totals` in place, and gives new strips."""
        (count, width), lanes = x.shape, strips[0].shape[0]
        padded = count + -count % lanes
        rows = self.scratch.take(padded, like=totals)
        by_lane = rows[:padded].view(lanes, -1, width + MARGIN)
        rights = [by_lane[..., at:width] for at in range(0, width, STRIP)]
        lefts = rights[0].mT.split(STRIP, dim=1)
        rows[count:padded, :width] = 0
        rows[:count, :width] = x.detach()
        strips = list(map(torch.baddbmm, strips, lefts, rights))
        add_by_class(totals, codes, rows[:count])
        if rows.nbytes <= SCRATCH_BYTES:
            self.scratch.append(rows)
        return strips

    def statistics(self) -> Statistics:
        width = self.sums.shape[1]
        gram = self.totals.new_empty(width, width)
        for at, lanes in zip(range(0, width, STRIP), self.strips, strict=True):
            strip = reduce(torch.add, lanes)  # in one order, so that FᵀF stays symmetric
            gram[at + STRIP :, at : at + STRIP] = strip[:, STRIP:].T
            gram[at : at + STRIP, at:] = strip
        sums, counts = self.sums.contiguous(), self.totals[:, -1].long()
        return Statistics(gram, sums, counts, self.labels)


def add_by_class(sums: Tensor, codes: Tensor, rows: Tensor) -> None:
    if rows.is_cuda:  # index_add_ uses atomics there, whose order changes from run to run
        sums.index_put_((codes,), rows, accumulate=True)
    else:
        sums.index_add_(0, codes, rows)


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

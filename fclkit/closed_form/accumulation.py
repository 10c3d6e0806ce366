"""The fast way from rows to `Statistics`."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from fclkit.closed_form.statistics import Statistics, require_finite

ROWS_AT_ONCE = 4096  # bounds the float64 copy
FEW_ROWS = 384  # a smaller client waits for others, as each product has a fixed cost
STRIP = 64  # rows of FᵀF a product; narrower strips save more work, but run less efficiently
# Columns of ones after each row. They count the rows, and keep a width such as 512 from putting
# every row into the same sets of the processor's cache.
MARGIN = 8
LANE_BYTES = 8 << 20  # of all lanes together; past that, the threads share each product
SCRATCH_BYTES = 32 << 20  # the most that a model keeps for its next client's rows


class Scratch(list[Tensor]):
    """Memory for float64 rows, which is handed on: fresh memory costs a tenth of the time.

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
class Accumulator:
    """Statistics while rows still arrive. FᵀF is symmetric, so only its upper half is formed.

    Threads that share so thin a product wait for each other. So each sums its own part of the
    rows, in a lane of its own, and the lanes are added at the end.
    """

    strips: list[Tensor]  # (lanes, STRIP, ...): rows of FᵀF, from the diagonal to the right
    totals: Tensor  # (classes, width + MARGIN): class sums, and then the count over and over
    labels: np.ndarray
    scratch: Scratch = field(default_factory=Scratch)
    waiting: tuple[tuple[Tensor, np.ndarray], ...] = ()  # small clients' rows and labels
    waiting_rows: int = 0

    def __reduce__(self) -> tuple[type, tuple]:
        done = self.flushed()  # no row may reach a pickle
        return Accumulator, (done.strips, done.totals, done.labels)

    @classmethod
    def empty(cls, width: int, device: torch.device) -> "Accumulator":
        totals = torch.zeros(0, width + MARGIN, dtype=torch.float64, device=device)
        threads = torch.get_num_threads()
        lanes = threads if totals.is_cpu and threads * 4 * width**2 <= LANE_BYTES else 1
        rests = range(width, 0, -STRIP)
        strips = [totals.new_zeros(lanes, min(STRIP, rest), rest) for rest in rests]
        return cls(strips, totals, np.empty(0, int))

    @property
    def width(self) -> int:
        return self.totals.shape[1] - MARGIN

    def plus(self, x: Tensor, y: np.ndarray, labels: np.ndarray) -> "Accumulator":
        """A new one with these rows too. `labels` is sorted, and holds theirs and our own."""
        totals = self.totals.to(x.device)
        if len(labels) > len(self.labels):
            places = torch.from_numpy(np.searchsorted(labels, self.labels)).to(x.device)
            totals = totals.new_zeros(len(labels), totals.shape[1]).index_copy_(0, places, totals)
        # Rows that could fail are summed at once, so that their own call is the one that fails.
        if len(x) >= FEW_ROWS or not float(torch.linalg.vector_norm(x.detach())) < 1e15:
            return replace(self, totals=totals, labels=labels)._summed(x, y)
        waiting, count = (*self.waiting, (x.detach().clone(), y.copy())), self.waiting_rows + len(x)
        new = Accumulator(self.strips, totals, labels, self.scratch, waiting, count)
        return new if max(count, len(waiting)) < 4 * FEW_ROWS else new.flushed()

    def flushed(self) -> "Accumulator":
        if not (clients := [(x.to(self.totals.device), y) for x, y in self.waiting if len(y)]):
            return replace(self, waiting=())
        xs, ys = zip(*clients, strict=True)
        return replace(self, waiting=(), waiting_rows=0)._summed(torch.cat(xs), np.concatenate(ys))

    def _summed(self, x: Tensor, y: np.ndarray) -> "Accumulator":
        totals, codes = self.totals.clone(), np.searchsorted(self.labels, y)
        strips = [strip.to(x.device) for strip in self.strips]
        for at in range(0, len(x), ROWS_AT_ONCE):
            own = torch.from_numpy(codes[at : at + ROWS_AT_ONCE]).to(x.device)
            strips = self._add_rows(x[at : at + ROWS_AT_ONCE], own, totals, strips)
        if x.dtype == torch.float32:
            # Its squares cannot overflow. So one row of FᵀF will do, which every feature enters.
            require_finite(strips[0][:, 0])
        else:
            require_finite(torch.cat([strip.diagonal(0, 1, 2) for strip in strips], 1).sum(0))
        return replace(self, strips=strips, totals=totals)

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
        if self.waiting:
            return self.flushed().statistics()
        width = self.width
        gram = self.totals.new_empty(width, width)
        for at, lanes in zip(range(0, width, STRIP), self.strips, strict=True):
            strip = reduce(torch.add, lanes)  # in one order, so that FᵀF stays symmetric
            gram[at + STRIP :, at : at + STRIP] = strip[:, STRIP:].T
            gram[at : at + STRIP, at:] = strip
        sums, counts = self.totals[:, :width].contiguous(), self.totals[:, -1].long()
        return Statistics(gram, sums, counts, self.labels)


def add_by_class(sums: Tensor, codes: Tensor, rows: Tensor) -> None:
    if rows.is_cuda:  # index_add_ uses atomics there, whose order changes from run to run
        sums.index_put_((codes,), rows, accumulate=True)
    else:
        sums.index_add_(0, codes, rows)

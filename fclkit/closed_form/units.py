"""A table's columns, freed of their units at the server. The sums hold all that this needs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from fclkit._utils.wording import listed
from fclkit.afcl.sums import Linear, Statistics
from fclkit.closed_form.grid import JUDGED
from fclkit.closed_form.heads import Head
from fclkit.closed_form.triangles import pack, unpack
from fclkit.data.names import MISSING
from fclkit.errors import FclkitError

# The names of a table's columns, which are standardised, or None for features that are not.
Columns = Sequence[str] | None

CONSTANT = 2**-40  # a variance below this share of the mean square may be rounding alone
ULP = 2**-96  # below this, the values themselves differ by rounding alone


def to_standardise(columns: Columns, standardise: bool | None) -> Columns:
    """Columns that have names are a table's, and are standardised unless the user says no."""
    if standardise is None:
        return columns
    return (columns or ()) if standardise else None


def gaps(names: Sequence[str]) -> tuple[list[int], list[int]]:
    """Where the columns with empty cells are, and where their indicators."""
    place = {name: at for at, name in enumerate(names)}
    marked = [name for name in names if f"{name}={MISSING}" in place]
    return [place[name] for name in marked], [place[f"{name}={MISSING}"] for name in marked]


def require_spread(x: Tensor, names: Columns) -> None:
    """Refuse a table's column that varies, but by too little for the sums to hold it."""
    if not names or len(x) < JUDGED:
        return
    share = x.double().var(dim=0) / x.double().square().mean(dim=0)
    if flat := list(compress(names, ((share > ULP) & (share < CONSTANT)).tolist())):
        raise FclkitError(
            f"These columns vary by less than a millionth of their size, which sums cannot hold: "
            f"{listed(flat)}. Subtract a round number near their values, the same at every site, "
            "or ignore them."
        )


class Gaps(NamedTuple):
    """Sites send 0 for a missing cell, and 1 in its indicator. This puts the mean there."""

    columns: list[int]
    indicators: list[int]
    means: Tensor

    @classmethod
    def of(cls, total: Statistics, names: Sequence[str]) -> "Gaps":
        columns, indicators = gaps(names)
        sums = total.sums.sum(dim=0)
        return cls(
            columns, indicators, sums[columns] / (total.rows - sums[indicators]).clamp(min=1)
        )

    def filled(self, x: Tensor) -> Tensor:
        x = x.clone()
        x[:, self.columns] += x[:, self.indicators] * self.means
        return x


class Affine(NamedTuple):
    """x → (x − centre) · factor, column by column."""

    centre: Tensor
    factor: Tensor  # 0 for a constant column

    @classmethod
    def standard(cls, total: Statistics) -> "Affine":
        """To mean 0 and standard deviation 1."""
        rows = max(total.rows, 1)
        centre, square = total.sums.sum(dim=0) / rows, total.diagonal / rows
        variance = square - centre.square()
        return cls(centre, variance.rsqrt().where(variance > CONSTANT * square, 0))

    def rows(self, x: Tensor) -> Tensor:
        return (x - self.centre) * self.factor

    def statistics(self, total: Statistics) -> Statistics:
        """What the sums would be if each row had been scaled."""

        def scaled(gram: Tensor, sums: Tensor, count: Tensor) -> Tensor:
            cross = torch.outer(sums - count * self.centre / 2, self.centre)
            return (gram - (cross + cross.T)).mul_(self.factor).mul_(self.factor[:, None])

        gram = scaled(total.gram, total.sums.sum(dim=0), total.counts.sum())
        classes = zip(total.squares.items(), total.sums, total.counts, strict=False)
        squares = {label: pack(scaled(unpack(own), *rest)) for (label, own), *rest in classes}
        sums = (total.sums - total.counts[:, None] * self.centre) * self.factor
        return replace(total, gram=gram, sums=sums, squares=squares)


class Standardised(NamedTuple):
    """A head on standardised columns, behind the steps that take a row there."""

    gaps: Gaps
    scale: Affine
    head: Head

    def scores(self, x: Tensor) -> Tensor:
        # NaN is a missing cell in a column that had none in training.
        return self.head.scores(self.scale.rows(self.gaps.filled(x)).nan_to_num(0))


def as_linear(head: Head) -> Linear | None:
    """The head as weights and biases in the columns' own units, if it has that form."""
    if not (isinstance(head, Standardised) and isinstance(head.head, Linear)):
        return head if isinstance(head, Linear) else None
    empty, scale, linear = head.gaps, head.scale, head.head
    weights = linear.weights * scale.factor
    biases = linear.scores(scale.rows(torch.zeros_like(weights[:1])))[0]
    weights[:, empty.indicators] += weights[:, empty.columns] * empty.means
    return Linear(weights, biases)


def standardised(total: Statistics, names: Sequence[str]) -> tuple[Gaps, Affine, Statistics]:
    empty = Gaps.of(total, names)

    def filled(gram: Tensor) -> Tensor:
        return empty.filled(empty.filled(gram).T)

    gram = filled(total.gram if total.gram.ndim == 2 else total.gram.diag())
    squares = {label: pack(filled(unpack(own))) for label, own in total.squares.items()}
    total = replace(total, gram=gram, sums=empty.filled(total.sums), squares=squares)
    scale = Affine.standard(total)
    total = scale.statistics(total)
    # A constant column is now all zeros. With a variance, it gets no weight even at γ = 0.
    total.gram.diagonal().masked_fill_(scale.factor == 0, total.rows)
    return empty, scale, total

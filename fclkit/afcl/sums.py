"""AFCL in three steps: a client sums its rows, the server adds the sums, and it solves once.

F is a client's features (rows, width), and Y is its one-hot labels (rows, classes). Addition does
not depend on order, so neither does the model. `recursion.py` has the form that the paper prints.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fclkit.errors import FclkitError

EPSILON = torch.finfo(torch.float64).eps
STRIP = 128  # rows of FᵀF that one product gives


def summarise(F: Tensor, y: np.ndarray) -> "Statistics":
    """A client's message, from its float64 features (rows, width) and its labels (rows,)."""
    labels, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    FtF = gram(F)  # (width, width)
    YtF = sum_by_class(F, codes, len(labels))  # (classes, width)
    require_finite(FtF.diagonal())
    return Statistics(FtF, YtF, torch.from_numpy(counts).to(F.device), labels)


def add(a: "Statistics", b: "Statistics") -> "Statistics":
    """The statistics of both clients' rows together. They may hold different classes."""
    labels = join_labels(a.labels, b.labels)
    a, b = a.over(labels), b.over(labels)
    total = Statistics(a.gram + b.gram, a.sums + b.sums, a.counts + b.counts, labels)
    require_finite(total.diagonal)
    noise = (a.noise or 0) + (b.noise or 0) or None
    return replace(total, squares=_add_by_label(a.squares, b.squares), noise=noise)


def ridge(total: "Statistics", gamma: float) -> "Linear":
    """Eq. 15: W = (FᵀF + γI)⁻¹ FᵀY."""
    W = solve(total.gram, gamma, total.sums.T)  # (width, classes)
    return Linear(W.T)


def gram(F: Tensor) -> Tensor:
    """FᵀF. It is symmetric, so a CPU computes only about half of it."""
    if not F.is_cpu:
        return F.T @ F
    if torch.get_num_threads() == 1:  # with more, NumPy's idle threads and torch's stall each other
        with np.errstate(all="ignore"):  # `require_finite` reports it
            return torch.from_numpy(F.numpy().T @ F.numpy())
    FtF = F.new_empty(F.shape[1], F.shape[1])
    for at in range(0, len(FtF), STRIP):
        strip = F[:, at : at + STRIP].T @ F[:, at:]
        strip[:, :STRIP] = strip[:, :STRIP].triu() + strip[:, :STRIP].triu(1).T
        FtF[at : at + STRIP, at:], FtF[at:, at : at + STRIP] = strip, strip.T
    return FtF


def sum_by_class(F: Tensor, codes: np.ndarray, classes: int) -> Tensor:
    """YᵀF without forming Y, where `codes` gives the column of each row's 1."""
    sums, places = F.new_zeros(classes, F.shape[1]), torch.from_numpy(codes).to(F.device)
    if F.is_cuda:  # index_add_ uses atomics there, whose order changes from run to run
        return sums.index_put_((places,), F, accumulate=True)
    return sums.index_add_(0, places, F)


def solve(matrix: Tensor, gamma: float, right: Tensor) -> Tensor:
    """(matrix + γI)⁻¹ right, by Cholesky."""
    factor, failed = torch.linalg.cholesky_ex(regularised(matrix, gamma))
    if failed:
        raise _singular(gamma)
    return torch.cholesky_solve(right, factor)


class Linear(NamedTuple):
    weights: Tensor  # (classes, width)
    biases: Tensor | None = None  # (classes,); the paper's model has none

    def scores(self, x: Tensor) -> Tensor:
        scores = x @ self.weights.T
        return scores if self.biases is None else scores + self.biases


@dataclass(frozen=True, eq=False)
class Statistics:
    """The sums that stand in for rows. No tensor is changed in place, so they may be shared."""

    gram: Tensor  # (width, width) float64: FᵀF, without γ; or its diagonal alone, or empty
    sums: Tensor  # (classes, width) float64: YᵀF
    counts: Tensor  # (classes,): the rows of each class
    labels: np.ndarray  # (classes,) sorted
    # Only for extensions: each class's own FᵀF or a sketch of it, and the variance of any noise.
    squares: dict[Any, Tensor] = field(default_factory=dict)
    noise: float | None = None

    SYMMETRIC = ("gram",)
    __add__ = add

    def __neg__(self) -> "Statistics":
        return replace(self.each(torch.neg), noise=self.noise and -self.noise)

    @property
    def rows(self) -> int:
        return round(self.counts.sum().item())

    @property
    def width(self) -> int:
        return self.sums.shape[1]

    @property
    def diagonal(self) -> Tensor:
        """Each feature's sum of squares."""
        return self.gram.diagonal() if self.gram.ndim == 2 else self.gram

    def over(self, labels: np.ndarray) -> "Statistics":
        """With zeros in `sums` and `counts` for the further classes among these sorted labels."""
        places = torch.from_numpy(np.searchsorted(labels, self.labels)).to(self.sums.device)
        sums = self.sums.new_zeros(len(labels), self.width).index_copy_(0, places, self.sums)
        counts = self.counts.new_zeros(len(labels)).index_copy_(0, places, self.counts)
        return replace(self, sums=sums, counts=counts, labels=labels)

    def each(self, change: Callable[[Tensor], Tensor]) -> "Statistics":
        """With `change` applied to every tensor."""
        matrix, sums, counts = map(change, (self.gram, self.sums, self.counts))
        squares = {label: change(own) for label, own in self.squares.items()}
        return replace(self, gram=matrix, sums=sums, counts=counts, squares=squares)

    def to(self, device: torch.device) -> "Statistics":
        return self.each(lambda tensor: tensor.to(device))


def _add_by_label(a: dict[Any, Tensor], b: dict[Any, Tensor]) -> dict[Any, Tensor]:
    in_both = {label: a[label] + b[label] for label in a.keys() & b.keys()}
    return dict(sorted((a | b | in_both).items()))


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


def require_finite(diagonal: Tensor) -> None:
    """Any NaN or infinity among the rows shows on FᵀF's diagonal, and so does an overflow."""
    if not np.isfinite(diagonal.cpu().numpy()).all():
        raise FclkitError(
            "The features hold NaN or infinity, or are so large that their squares overflow. "
            "Mend or rescale them, and try again."
        )


def regularised(matrix: Tensor, gamma: float) -> Tensor:
    """matrix + γI, refused if it is singular to float64's precision."""
    matrix = matrix.clone()
    matrix.diagonal().add_(gamma)
    tolerance = len(matrix) * EPSILON
    # Rounding can carry a factorisation through a singular matrix. So where γ is too small to
    # rule one out, look at the eigenvalues, with every feature brought to one scale.
    if gamma <= tolerance * matrix.diagonal().max():
        scale = matrix.diagonal().double().rsqrt()
        if not scale.isfinite().all():
            raise _singular(gamma)
        spectrum = torch.linalg.eigvalsh(scale[:, None] * matrix * scale)
        if spectrum[0] <= tolerance * spectrum[-1]:
            raise _singular(gamma)
    return matrix


def _singular(gamma: float) -> FclkitError:
    return FclkitError(
        f"The system is singular at gamma={gamma:g}: some features are combinations of others, "
        "as they must be with fewer rows than features. Raise gamma (γ), the ridge penalty."
    )

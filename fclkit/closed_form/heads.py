"""Classifiers that are solved from summed statistics alone."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fclkit.closed_form.statistics import Statistics
from fclkit.errors import FclkitError

EPSILON = torch.finfo(torch.float64).eps


class Head(Protocol):
    def scores(self, x: Tensor) -> Tensor:
        """(rows, classes), in the order of the statistics' labels."""


class Linear(NamedTuple):
    weights: Tensor  # (classes, width)
    biases: Tensor | None = None

    def scores(self, x: Tensor) -> Tensor:
        scores = x @ self.weights.T
        return scores if self.biases is None else scores + self.biases


def ridge(statistics: Statistics, gamma: float) -> Linear:
    """Eq. 15, transposed: the weights are ((FᵀF + γI)⁻¹ FᵀY)ᵀ."""
    return Linear(solve(statistics.gram, gamma, statistics.sums.T).T)


def lda(statistics: Statistics, gamma: float) -> Linear:
    """Gaussian classes with one covariance; γ is added to their scatter."""
    counts = statistics.counts.double()
    means = statistics.sums / counts[:, None]
    scatter = statistics.gram - means.T @ statistics.sums
    weights = counts.sum() * solve(scatter, gamma, means.T).T
    return Linear(weights, log_priors(statistics) - (weights * means).sum(dim=1) / 2)


def nearest_mean(statistics: Statistics) -> Linear:
    means = statistics.sums / statistics.counts[:, None]
    return Linear(means, -means.square().sum(dim=1) / 2)


def log_priors(statistics: Statistics) -> Tensor:
    return (statistics.counts.double() / statistics.counts.sum().clamp(min=1)).log()


def solve(gram: Tensor, gamma: float, right: Tensor) -> Tensor:
    """(gram + γI)⁻¹ right, by Cholesky."""
    factor, failed = torch.linalg.cholesky_ex(regularised(gram, gamma))
    if failed:
        raise singular(gamma)
    return torch.cholesky_solve(right, factor)


def regularised(gram: Tensor, gamma: float) -> Tensor:
    """gram + γI, refused if it is singular to float64's precision."""
    matrix = gram.clone()
    matrix.diagonal().add_(gamma)
    tolerance = len(matrix) * EPSILON
    # Rounding can carry a factorisation through a singular matrix. So where γ is too small to
    # rule one out, look at the eigenvalues, with every feature brought to one scale.
    if gamma <= tolerance * matrix.diagonal().max():
        scale = matrix.diagonal().double().rsqrt()
        if not scale.isfinite().all():
            raise singular(gamma)
        spectrum = torch.linalg.eigvalsh(scale[:, None] * matrix * scale)
        if spectrum[0] <= tolerance * spectrum[-1]:
            raise singular(gamma)
    return matrix


def singular(gamma: float) -> FclkitError:
    return FclkitError(
        f"The system is singular at gamma={gamma:g}: some features are combinations of others, "
        "as they must be with fewer rows than features. Raise gamma (γ), the ridge penalty."
    )

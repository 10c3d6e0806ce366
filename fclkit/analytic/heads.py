"""Classifiers that are solved from summed statistics alone."""

import math
from dataclasses import replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fclkit.analytic.statistics import Statistics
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


def ridge(statistics: Statistics, gamma: float | str) -> Tensor:
    """Eq. 15, transposed: the (classes, width) weights."""
    return solve(statistics.gram, penalty(statistics, gamma), statistics.sums.T).T


def penalty(statistics: Statistics, gamma: float | str) -> float:
    """γ as a number. For "auto", the best by generalised cross-validation."""
    if not isinstance(gamma, str):
        return gamma
    squares = statistics.gram.diagonal()
    sizes = squares[squares > 1e-280].log10()
    if not len(sizes):
        return 1.0  # there is nothing to penalise
    top = min(math.ceil(sizes.max()) + 1, 308)
    best, gamma = _search(statistics, top, decades=11)
    # In a table, one column's units can put all of those far above what the others need.
    while top - 11 > sizes.min() - 5:
        top -= 5
        score, lower = _search(statistics, top, decades=5)
        if score > best + 1e-3:  # more than rounding can gain
            try:
                solve(statistics.gram, lower, statistics.sums.T)
            except FclkitError:
                break
            best, gamma = score, lower
    return gamma


def _search(statistics: Statistics, top: int, decades: int) -> tuple[float, float]:
    """The best score and its γ, in the lowest `decades` of the eleven below 10 ** top."""
    # The candidates are round numbers, so that rounding in the sums does not move them.
    gammas = [float(f"{10 ** (top - at / 10):.2g}") for at in range(110 - 10 * decades, 111)]
    # Eigenvalues resolve no more than eleven decades. So larger features are scaled down to the
    # top, where these γ still leave them as good as unpenalised.
    scale = (statistics.gram.diagonal() / 10.0**top).clamp(min=1).rsqrt()
    gram, sums = (statistics.gram * scale).mul_(scale[:, None]), statistics.sums * scale
    scores = cross_validation(replace(statistics, gram=gram, sums=sums), gram.new_tensor(gammas))
    return scores.max().item(), gammas[int(scores.argmax())]


def cross_validation(statistics: Statistics, gammas: Tensor) -> Tensor:
    """For each γ, the cosine between the labels Y and the scores P that left-out rows would get.

    As in GCV, every row is taken to have the mean leverage, so P = Y − (Y − FW) / (1 − tr H / n).
    GCV itself is ‖Y − P‖², which also judges the scale of P, to which a prediction is blind.
    """
    rows = statistics.counts.sum().double()  # also ‖Y‖², since Y is one-hot
    spectrum, directions = torch.linalg.eigh(statistics.gram)
    spectrum, gammas = spectrum.clamp(min=0), gammas[:, None]
    leverages = spectrum / (spectrum + gammas)
    fitted = (statistics.sums @ directions).square().sum(dim=0) / (spectrum + gammas)
    freedom = 1 - leverages.sum(dim=1) / rows
    # With fewer rows than features, the residual goes to 0 with γ. Its rounding must not win.
    residual = (rows - (fitted * (2 - leverages)).sum(dim=1)).maximum(1e-6 * rows)
    along = rows - (rows - fitted.sum(dim=1)) / freedom  # ⟨Y, P⟩
    length = residual / freedom.square() + 2 * along - rows  # ‖P‖²
    return (along / (rows * length.maximum(1e-9 * rows)).sqrt()).nan_to_num(-1)


def lda(statistics: Statistics, gamma: float | str) -> Linear:
    """Weights and biases of Gaussian classes with one covariance; γ is added to their scatter."""
    counts, gamma = statistics.counts.double(), penalty(statistics, gamma)
    means = statistics.sums / counts[:, None]
    scatter = statistics.gram - means.T @ statistics.sums
    weights = counts.sum() * solve(scatter, gamma, means.T).T
    return Linear(weights, (counts / counts.sum()).log() - (weights * means).sum(dim=1) / 2)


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

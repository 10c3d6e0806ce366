"""`gamma="auto"`: the ridge penalty, chosen from the sums by generalised cross-validation."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fclkit.afcl.sums import Statistics, solve
from fclkit.errors import FclkitError


def best_gamma(statistics: Statistics) -> float:
    squares = statistics.gram.diagonal()
    sizes = squares[squares > 1e-280].log10()
    if not len(sizes):
        return 1.0  # there is nothing to penalise
    top = min(math.ceil(sizes.max()) + 1, 308)
    best, gamma = _search(statistics, top, decades=11)
    # Unless they are standardised, one column's units can put all of those above the others' needs.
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
    spectrum, directions = _eigh(statistics.gram)
    spectrum, gammas = spectrum.clamp(min=0), gammas[:, None]
    leverages = spectrum / (spectrum + gammas)
    fitted = (statistics.sums @ directions).square().sum(dim=0) / (spectrum + gammas)
    freedom = 1 - leverages.sum(dim=1) / rows
    # With fewer rows than features, the residual goes to 0 with γ. Its rounding must not win.
    residual = (rows - (fitted * (2 - leverages)).sum(dim=1)).maximum(1e-6 * rows)
    along = rows - (rows - fitted.sum(dim=1)) / freedom  # ⟨Y, P⟩
    length = residual / freedom.square() + 2 * along - rows  # ‖P‖²
    return (along / (rows * length.maximum(1e-9 * rows)).sqrt()).nan_to_num(-1)


def _eigh(matrix: Tensor) -> tuple[Tensor, ...]:
    """Eigenvalues and eigenvectors. On an AMD processor, NumPy finds them faster than torch."""
    if matrix.is_cpu:
        return tuple(map(torch.from_numpy, np.linalg.eigh(matrix.numpy())))
    return torch.linalg.eigh(matrix)

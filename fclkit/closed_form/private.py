"""The parts of `afcl-private`: bounded rows, Gaussian noise on their sums, and a head for both.

A row has length at most 1, so adding or removing it moves FᵀF by at most 1 in Frobenius norm,
and the class sums by at most 1. Experiments and sites differ only in who draws the noise.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import normalize

from fclkit.afcl.sums import Linear, Statistics
from fclkit.closed_form.triangles import pack, unpack
from fclkit.errors import FclkitError

STEP = 2**-13  # rows are multiples of it, so float64 holds the sums of 2²⁶ rows exactly
MAX_ROWS = 2**26
# Of the privacy budget; the class sums get the rest. docs/beyond.md says how it was chosen.
GRAM_SHARE = 0.1

# Takes int64 values and a standard deviation, and gives the values plus noise of that size.
Draw = Callable[[np.ndarray, float], np.ndarray]


def features(x: Tensor) -> Tensor:
    """Each row less its own mean, at length 1. A row without negative values is rooted first."""
    x = x.double()
    x = x.where((x < 0).any(dim=1, keepdim=True), x.abs().sqrt())
    return normalize(x - x.mean(dim=1, keepdim=True))


def bounded(x: Tensor) -> Tensor:
    """The features as multiples of `STEP`. Rounding towards zero cannot lengthen a row."""
    return (features(x) / STEP).trunc_().mul_(STEP)


def sigma(epsilon: float, delta: float) -> float:
    """The deviation of Gaussian noise, also discrete, that gives (ε, δ) at a sensitivity of 1.

    Such noise has zero-concentrated privacy ρ = 1 / 2σ². Each Rényi order α turns that into a
    valid (ε, δ), as in Canonne, Kamath and Steinke (2020), and we take the best, as OpenDP does.
    """

    def rho(log_excess: float) -> float:
        excess = math.exp(log_excess)  # α − 1
        slack = math.log1p(1 / excess) + (math.log(delta) + math.log1p(excess)) / excess
        return (epsilon + slack) / (1 + excess)

    best = minimize_scalar(lambda at: -rho(at), bounds=(-10, 25), method="bounded")
    return (2 * rho(best.x)) ** -0.5


def noised(
    total: Statistics, epsilon: float, delta: float, draw: Draw, shares: int = 1
) -> Statistics:
    """What may be sent of the sums of `bounded` rows, which must be over a public list of labels.

    With `shares`, the guarantee holds only for the total of so many messages.
    """
    if total.rows > MAX_ROWS:
        raise FclkitError(f"A private message holds at most {MAX_ROWS:,} rows. Send several.")
    scale = sigma(epsilon, delta) / math.sqrt(shares)

    def part(values: Tensor, step: float, deviation: float) -> Tensor:
        integers = (values / step).long().cpu().numpy().ravel()
        drawn = torch.from_numpy(np.asarray(draw(integers, deviation / step)))
        return drawn.to(values).view(values.shape) * step

    triangle, deviation = pack(total.gram), scale / math.sqrt(GRAM_SHARE)
    on_diagonal = pack(torch.eye(total.width, dtype=torch.bool, device=triangle.device))
    triangle[on_diagonal] = part(triangle[on_diagonal], STEP**2, deviation)
    # An entry off the diagonal counts twice in the Frobenius norm, so it needs half the variance.
    triangle[~on_diagonal] = part(triangle[~on_diagonal], STEP**2, deviation / math.sqrt(2))
    sums = part(total.sums, STEP, scale / math.sqrt(1 - GRAM_SHARE))
    counts = torch.zeros_like(total.counts)
    return replace(total, gram=unpack(triangle), sums=sums, counts=counts, noise=scale**2)


def head(total: Statistics) -> Linear:
    """The cosine between a row and each class's sum, after both are whitened by FᵀF + γI.

    These are AFCL's weights with a scale for each class, which makes counts needless. γ is the
    spectral norm of the noise on FᵀF, below which an eigenvalue says little.
    """
    gamma = math.sqrt(2 * total.width * (total.noise or 0) / GRAM_SHARE) + STEP**2
    spectrum, directions = torch.linalg.eigh(total.gram)
    whitening = directions * (spectrum.clamp(min=0) + gamma).rsqrt()
    return Linear(normalize(total.sums @ whitening) @ whitening.T)

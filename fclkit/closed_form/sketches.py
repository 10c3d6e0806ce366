"""The head of `afcl-compact`: each class's own covariance, estimated from a thin sketch of it.

A class's strongest directions would be the best thin summary, but those of several sites do not
add up. A sketch ΩᵀFᵀF does, if every site has the same Ω.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fclkit.afcl.sums import Linear, Statistics
from fclkit.closed_form import gaussians

# Chosen on held-out training rows of CIFAR-100: see docs/beyond.md.
OWN = 0.2  # the weight of a class's own covariance, beside the shared one
TRUSTED = 400  # a class with fewer rows gets that much less weight
NUGGET = 0.1  # of the shared covariance, so that the sketch of a small class can be inverted


def probe(width: int, probed: slice, rank: int, device: torch.device) -> Tensor:
    """Ω, (width, rank). It deals the probed columns out in turn, with a new sign in each round.

    A network's channels are in no order, so this does as well as a random Ω, and needs no seed.
    """
    omega = torch.zeros(width, min(rank, probed.stop - probed.start), dtype=torch.float64)
    at = torch.arange(probed.stop - probed.start)
    omega[probed.start + at, at % rank] = 1.0 - 2 * (at // rank % 2).double()
    return omega.to(device)


@dataclass(frozen=True)
class Sketched:
    """Gaussian classes whose covariance is the shared one, plus a few directions of their own."""

    shared: Linear
    directions: Tensor  # (classes, rank, width)
    centres: Tensor  # (classes, rank): each class's mean along its directions

    @classmethod
    def solve(cls, statistics: Statistics, omega: Tensor) -> "Sketched":
        means, covariance = gaussians.moments(statistics)
        factor, counts = torch.linalg.cholesky(covariance), statistics.counts.clamp(min=1)
        sketches = torch.stack(list(statistics.squares.values())).view(len(means), -1, len(omega))
        # Ωᵀ Σ for each class's covariance Σ, whose Nyström estimate is (ΣΩ) (ΩᵀΣΩ)⁻¹ (ΩᵀΣ).
        thin = sketches / counts[:, None, None] - (means @ omega)[:, :, None] * means[:, None]
        weights = OWN * (counts / TRUSTED).clamp(max=1).to(thin)[:, None, None]
        core = (thin @ omega + NUGGET * omega.T @ covariance @ omega) / weights
        # By Woodbury's identity and the determinant lemma, all else is of the size of the rank.
        solved = torch.cholesky_solve(thin.flatten(0, 1).T, factor).T.reshape(thin.shape)
        small, outer = (torch.linalg.cholesky(part) for part in (core, core + solved @ thin.mT))
        directions = torch.linalg.solve_triangular(outer, solved, upper=False)
        widening = (outer.diagonal(0, 1, 2) / small.diagonal(0, 1, 2)).log().sum(dim=1)
        shared = gaussians.discriminant(statistics, means, factor)
        centres = (directions @ means[:, :, None])[..., 0]
        return cls(shared._replace(biases=shared.biases - widening), directions, centres)

    def scores(self, x: Tensor) -> Tensor:
        along = (x @ self.directions.flatten(0, 1).T).view(len(x), *self.centres.shape)
        return self.shared.scores(x) + along.sub_(self.centres).square_().sum(dim=2) / 2

"""The heads of `afcl-plus`: Gaussian classes, solved from sums."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from fclkit.afcl.sums import EPSILON, Linear, Statistics
from fclkit.closed_form import heads
from fclkit.closed_form.triangles import pack, unpack

# Chosen on held-out training rows of CIFAR-100: see docs/beyond.md.
SHRINKAGE = 0.5  # the diagonal rises by this times features over rows
OWN = 0.1  # a class's own share of its covariance
REST = 0.5  # the weight of the columns that have no matrix for each class
SHORTLIST = 10  # classes that the shared covariance puts forward for each row


def raised_by(statistics: Statistics) -> Tensor:
    """What is added to the diagonal of the scatter: more with more features and fewer rows."""
    squares, counts = statistics.gram.diagonal(), statistics.counts.clamp(min=1)
    spread = squares - (statistics.sums.square() / counts[:, None]).sum(dim=0)
    spread = spread.maximum(1e-6 * squares)  # rounding must not pass for a spread
    if not spread.any():
        return torch.ones_like(spread)
    typical, rows = spread[spread > 0].median(), round(counts.sum().item())
    # Rounding grows with the rows, and would leave a constant column with a negative variance.
    rounding = len(spread) * rows * EPSILON * squares
    return (SHRINKAGE * len(spread) / rows * spread.maximum(typical)).maximum(rounding)


def shared(statistics: Statistics) -> Linear:
    """Log-likelihoods, up to a row's constant, when all classes have one covariance."""
    means, covariance = moments(statistics)
    return discriminant(statistics, means, torch.linalg.cholesky(covariance))


def discriminant(statistics: Statistics, means: Tensor, factor: Tensor) -> Linear:
    """Log-likelihoods from the classes' means and the Cholesky factor of their one covariance."""
    return heads.discriminant(statistics, torch.cholesky_solve(means.T, factor).T)


@dataclass(frozen=True)
class Gaussians:
    """A covariance for each class decides among the few that `first` finds likeliest."""

    first: Linear
    rest: Linear  # the priors, and what the other columns add to the first ones
    means: Tensor  # (classes, the first columns)
    factors: list[Tensor]  # of each covariance, upper and packed

    @classmethod
    def solve(cls, statistics: Statistics) -> "Gaussians":
        means, covariance = moments(statistics)
        first = discriminant(statistics, means, torch.linalg.cholesky(covariance))

        squares = list(statistics.squares.values())
        width = len(unpack(squares[0])) if squares else 0
        means, covariance = means[:, :width], covariance[:width, :width]
        narrow = discriminant(statistics, means, torch.linalg.cholesky(covariance))
        weights = REST * (first.weights - pad(narrow.weights, (0, statistics.width - width)))
        assert first.biases is not None and narrow.biases is not None  # a discriminant has them
        biases = REST * (first.biases - narrow.biases).nan_to_num(0) + heads.log_priors(statistics)

        factors, common = [], (1 - OWN) * covariance
        for at, count in enumerate(statistics.counts.clamp(min=1).tolist()):
            own = unpack(squares[at]).addr_(means[at], means[at], beta=OWN / count, alpha=-OWN)
            factor = torch.linalg.cholesky(own.add_(common))
            biases[at] -= factor.diagonal().log().sum()
            factors.append(pack(factor.T))
        return cls(first, Linear(weights, biases), means, factors)

    def scores(self, x: Tensor) -> Tensor:
        rough = self.first.scores(x)
        listed = rough >= rough.topk(min(SHORTLIST, len(self.means))).values[:, -1:]
        fine = self.rest.scores(x)
        for at, rows in enumerate(listed.T):
            if rows.any():
                centred = x[rows, : self.means.shape[1]] - self.means[at]
                factor = unpack(self.factors[at])  # only its upper half is read
                white = torch.linalg.solve_triangular(factor, centred, upper=True, left=False)
                fine[rows, at] -= white.square().sum(dim=1) / 2
        # The others follow in their first order, so that any subset of classes has a best.
        last = fine.where(listed & fine.isfinite(), torch.inf).amin(dim=1, keepdim=True)
        return fine.where(listed, last + rough - rough.amax(dim=1, keepdim=True))


def moments(statistics: Statistics) -> tuple[Tensor, Tensor]:
    """The classes' means, and their shared covariance with its diagonal raised."""
    means = heads.class_means(statistics)
    scatter = statistics.gram.addmm(means.T, statistics.sums, alpha=-1)
    scatter.diagonal().add_(raised_by(statistics))
    return means, scatter.div_(statistics.counts.sum().clamp(min=1))

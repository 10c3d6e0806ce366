"""The heads of `afcl-plus`: Gaussian classes, solved from sums."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fclkit.analytic.classwise import ClassStatistics, pack, unpack
from fclkit.analytic.heads import Linear
from fclkit.analytic.statistics import Statistics

SHRINKAGE = 1.0
OWN = 0.1  # a class's own share of its covariance
SHORTLIST = 10  # classes that the shared covariance puts forward for each row


def raised_by(statistics: Statistics) -> Tensor:
    """What is added to the diagonal of the scatter: more with more features and fewer rows."""
    squares, counts = statistics.gram.diagonal(), statistics.counts.clamp(min=1)
    spread = squares - (statistics.sums.square() / counts[:, None]).sum(dim=0)
    spread = spread.maximum(1e-6 * squares)  # rounding must not pass for a spread
    if not spread.any():
        return torch.ones_like(spread)
    typical = spread[spread > 0].median()
    return SHRINKAGE * len(spread) / counts.sum() * spread.maximum(typical)


def shared(statistics: Statistics) -> Linear:
    """Log-likelihoods, up to a row's constant, when all classes have one covariance."""
    return _shared(statistics, *_moments(statistics))


@dataclass(frozen=True)
class Gaussians:
    """A covariance for each class decides among the few that `first` finds likeliest."""

    first: Linear
    means: Tensor  # (classes, the first columns)
    factors: list[Tensor]  # of each covariance, upper and packed
    offsets: Tensor  # (classes,)

    @classmethod
    def solve(cls, statistics: ClassStatistics) -> "Gaussians":
        means, covariance = _moments(statistics)
        first = _shared(statistics, means, covariance)
        width = len(unpack(statistics.squares[0])) if statistics.squares else 0
        means, common = means[:, :width], (1 - OWN) * covariance[:width, :width]
        factors, offsets = [], _log_priors(statistics)
        for at, count in enumerate(statistics.counts.clamp(min=1).tolist()):
            own = unpack(statistics.squares[at]).addr_(
                means[at], means[at], beta=OWN / count, alpha=-OWN
            )
            factor = torch.linalg.cholesky(own.add_(common))
            offsets[at] -= factor.diagonal().log().sum()
            factors.append(pack(factor.T))
        return cls(first, means, factors, offsets)

    def scores(self, x: Tensor) -> Tensor:
        rough = self.first.scores(x)
        listed = rough >= rough.topk(min(SHORTLIST, len(self.means))).values[:, -1:]
        fine = torch.full_like(rough, torch.inf)
        for at, rows in enumerate(listed.T):
            if rows.any():
                centred = x[rows, : self.means.shape[1]] - self.means[at]
                factor = unpack(self.factors[at])  # only its upper half is read
                white = torch.linalg.solve_triangular(factor, centred, upper=True, left=False)
                fine[rows, at] = self.offsets[at] - white.square().sum(dim=1) / 2
        # The others follow in their first order, so that any subset of classes has a best.
        last = fine.masked_fill(fine.isneginf(), torch.inf).amin(dim=1, keepdim=True)
        return fine.where(listed, last + rough - rough.amax(dim=1, keepdim=True))


def _moments(statistics: Statistics) -> tuple[Tensor, Tensor]:
    """The classes' means, and their shared covariance with its diagonal raised."""
    means = statistics.sums / statistics.counts.clamp(min=1)[:, None]
    scatter = statistics.gram.addmm(means.T, statistics.sums, alpha=-1)
    scatter.diagonal().add_(raised_by(statistics))
    return means, scatter.div_(statistics.counts.sum().clamp(min=1))


def _shared(statistics: Statistics, means: Tensor, covariance: Tensor) -> Linear:
    weights = torch.cholesky_solve(means.T, torch.linalg.cholesky(covariance)).T
    return Linear(weights, _log_priors(statistics) - (weights * means).sum(dim=1) / 2)


def _log_priors(statistics: Statistics) -> Tensor:
    return (statistics.counts.double() / statistics.counts.sum().clamp(min=1)).log()

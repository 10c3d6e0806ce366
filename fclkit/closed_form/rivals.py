"""Two textbook controls, and other authors' closed-form methods (see docs/published.md)."""

import functools
import operator
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from fclkit._utils.checks import Count, Gamma, NonNegative, Positive, Share
from fclkit._utils.limits import MAX_WIDTH
from fclkit.afcl.sums import Linear, Statistics, ridge, solve, sum_by_class
from fclkit.closed_form import heads
from fclkit.closed_form.federated import ClosedForm
from fclkit.closed_form.penalty import best_gamma
from fclkit.closed_form.recipe import Recipe
from fclkit.closed_form.triangles import pack, unpack
from fclkit.closed_form.units import require_spread
from fclkit.method import Setup, setting


def _decades(low: int, high: int) -> tuple[float, ...]:
    return tuple(float(f"1e{power}") for power in range(low, high + 1))


@dataclass(eq=False, kw_only=True)
class LDA(ClosedForm):
    """Linear discriminant analysis, from AFCL's own uploads."""

    name, label = "lda", "LDA"
    gamma: Gamma = setting(1.0)

    def head(self, total: Statistics) -> heads.Head:
        if isinstance(gamma := self.gamma, str):
            gamma = best_gamma(total if self.columns is None else heads.with_ones(total))
        return heads.lda(total, gamma)


class NearestMean(ClosedForm):
    """The class whose mean is nearest. Of FᵀF it sends nothing, or for a table the diagonal."""

    name, label = "ncm", "Nearest class mean"
    keeps = sends = "class sums"

    def summarise(self, x: Tensor, y: np.ndarray) -> Any:
        require_spread(x, self.columns)
        labels, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        sums = sum_by_class(x, codes, len(labels))
        diagonal = x.new_zeros(0) if self.columns is None else x.square().sum(dim=0)
        return Statistics(diagonal, sums, torch.from_numpy(counts).to(x.device), labels)

    def head(self, total: Statistics) -> heads.Head:
        return heads.nearest_mean(total)


class FedNCM(NearestMean):
    """The class whose mean has the largest cosine with the row."""

    name, label = "fedncm", "FedNCM"

    def head(self, total: Statistics) -> Linear:
        return Linear(normalize(total.sums))


@dataclass(eq=False, kw_only=True)
class Fed3R(ClosedForm):
    """Ridge regression, after which each class's weights are brought to length 1."""

    name, label = "fed3r", "Fed3R"
    version = 2
    penalty: NonNegative = setting(0.01, "paper", _decades(-3, 4))
    bias: bool = setting(True, "paper")

    def head(self, total: Statistics) -> Linear:
        solved = ridge(heads.with_ones(total) if self.bias else total, self.penalty).weights
        solved /= solved[:, : total.width].norm(dim=1, keepdim=True).clamp(min=1e-300)
        return Linear(solved[:, : total.width], solved[:, -1] if self.bias else None)


class Means(NamedTuple):
    """Clients' class sums, kept apart."""

    parts: tuple[Statistics, ...]

    def __add__(self, other: Any) -> "Means":
        return Means(self.parts + other.parts)

    @property
    def labels(self) -> np.ndarray:
        return np.unique(np.concatenate([part.labels for part in self.parts]))


@dataclass(eq=False, kw_only=True)
class FedCOF(NearestMean):
    """Fed3R without FᵀF: a class's covariance is estimated from how its clients' means scatter.

    So its model depends on the split, and it weakens with few clients.
    """

    name, label = "fedcof", "FedCOF"
    version = 2
    keeps = "each client's class sums"
    takes = "standardised"
    shrinkage: Positive = setting(1.0, "paper", _decades(-4, 2))

    def summarise(self, x: Tensor, y: np.ndarray) -> Any:
        return Means((replace(super().summarise(x, y), gram=x.new_zeros(0)),))

    def solve(self, total: Any) -> Linear:
        parts, total = total.parts, functools.reduce(operator.add, total.parts)
        labels = np.concatenate([part.labels for part in parts])
        codes = torch.from_numpy(np.searchsorted(total.labels, labels)).to(total.sums.device)
        sums, counts = (torch.cat([getattr(p, name) for p in parts]) for name in ("sums", "counts"))
        apart = sums / counts[:, None] - heads.class_means(total)[codes]
        weights = (total.counts - 1).double() / (codes.bincount() - 1).clamp(min=1)
        overall = total.sums.sum(dim=0)
        gram = (apart.T * (counts * weights[codes])) @ apart + overall.outer(overall) / total.rows
        penalty = self.shrinkage * max(total.rows - len(total.labels), 1)
        return Linear(normalize(ridge(replace(total, gram=gram), penalty).weights))


@dataclass(frozen=True, kw_only=True)
class Projected(Recipe):
    projection: Tensor  # (the rows' width, projections)

    def features(self, x: Tensor) -> Tensor:
        return (x.to(self.projection) @ self.projection).relu_()


@dataclass(eq=False, kw_only=True)
class RanPAC(ClosedForm):
    """Ridge regression on many random rectified features: RanPAC without its adapters.

    Its authors take 10,000 features, which makes each message 400 MB. They choose the penalty on
    a fifth of each task's rows, and here it comes from the sums.
    """

    name, label = "ranpac", "RanPAC"
    takes = "standardised"
    projections: Annotated[Count, Field(le=MAX_WIDTH)] = setting(2000)
    penalty: Gamma = setting("auto")

    def make_recipe(self, setup: Setup) -> Recipe:
        drawn = torch.randn(setup.width, self.projections, generator=setup.generator)
        return Projected(projection=drawn.to(setup.device, self.dtype))

    def head(self, total: Statistics) -> Linear:
        return ridge(total, best_gamma(total) if isinstance(self.penalty, str) else self.penalty)


@dataclass(eq=False, kw_only=True)
class STSA(RanPAC):
    """RanPAC on fewer features, scored by cosine. Its authors first train on the first task."""

    name, label = "stsa", "STSA"
    projections: Annotated[Count, Field(le=MAX_WIDTH)] = setting(1250, "paper")
    penalty: Gamma = setting(1e6, "paper", _decades(0, 10))

    def head(self, total: Statistics) -> Linear:
        return Linear(normalize(super().head(total).weights))


class UnitRows(Recipe):
    """Rows at length 1, with an FᵀF for each class."""

    def features(self, x: Tensor) -> Tensor:
        return normalize(x.double())

    def class_width(self, width: int) -> int:
        return width


class Mahalanobis(NamedTuple):
    means: Tensor
    factors: list[Tensor]  # of each class's matrix, upper and packed

    def scores(self, x: Tensor) -> Tensor:
        whites = (
            torch.linalg.solve_triangular(unpack(factor), x - mean, upper=True, left=False)
            for mean, factor in zip(self.means, self.factors, strict=True)
        )
        return -torch.stack([white.square().sum(dim=1) for white in whites], dim=1)


@dataclass(eq=False, kw_only=True)
class FeCAM(ClosedForm):
    """The nearest class mean, by a distance that each class's own correlations shape."""

    name, label = "fecam", "FeCAM"
    takes = "standardised"
    keeps = sends = "FᵀF by class, class sums"
    shrinkage: Positive = setting(1.0, "paper", (1e-3, 0.01, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1e3))

    def make_recipe(self, setup: Setup) -> Recipe:
        return UnitRows()

    def summarise(self, x: Tensor, y: np.ndarray) -> Statistics:
        return replace(super().summarise(x, y), gram=x.new_zeros(0))

    def head(self, total: Statistics) -> Mahalanobis:
        means, factors = heads.class_means(total), []
        for mean, sums, square in zip(means, total.sums, total.squares.values(), strict=True):
            scatter = unpack(square).addr_(mean, sums, alpha=-1)
            # The floor gives a class of one row, or of equal rows, the plain distance.
            scatter.diagonal().add_((self.shrinkage * scatter.diagonal().mean()).clamp(min=1e-8))
            scale = scatter.diagonal().rsqrt()
            factors.append(pack(torch.linalg.cholesky(scatter * scale * scale[:, None]).T))
        return Mahalanobis(means, factors)


@dataclass(eq=False, kw_only=True)
class GaussianHead(ClosedForm):
    """GH-OFL's LDA, whose covariance is shrunk towards its mean variance."""

    name, label = "gh-lda", "GH-LDA"
    version = 2
    shrinkage: Annotated[Share, Field(lt=1)] = setting(
        0.05, "paper", (1e-3, 0.01, 0.05, 0.2, 0.5, 0.8)
    )

    def head(self, total: Statistics) -> Linear:
        means = heads.class_means(total)
        covariance = (total.gram - means.T @ total.sums) / total.rows
        added = self.shrinkage * covariance.diagonal().mean().item()
        weights = solve((1 - self.shrinkage) * covariance, added, means.T).T
        return heads.discriminant(total, weights)


class FedCGS(ClosedForm):
    """LDA with the covariance of all rows in place of that within classes."""

    name, label = "fedcgs", "FedCGS"

    def head(self, total: Statistics) -> Linear:
        overall, means = total.sums.sum(dim=0), heads.class_means(total)
        scatter = total.gram - overall.outer(overall) / total.rows
        # The authors invert it, and so stop at a constant feature.
        weights = (total.rows - 1) * means @ torch.linalg.pinv(scatter, hermitian=True)
        return heads.discriminant(total, weights)


METHODS: dict[str, Any] = {
    one.name: one
    for one in (LDA, NearestMean, FedNCM, Fed3R, FedCOF, RanPAC, STSA, FeCAM, GaussianHead, FedCGS)
}

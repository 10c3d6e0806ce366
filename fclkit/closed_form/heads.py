"""Other classifiers that AFCL's sums give, and two changes that the server can make to the sums."""

from dataclasses import replace
from typing import Protocol

import torch
from torch import Tensor

from fclkit.afcl.sums import Linear, Statistics, solve


class Head(Protocol):
    def scores(self, x: Tensor) -> Tensor:
        """(rows, classes), in the order of the statistics' labels."""


def lda(total: Statistics, gamma: float) -> Linear:
    """Gaussian classes with one covariance; γ is added to their scatter."""
    means = class_means(total)
    scatter = total.gram - means.T @ total.sums
    return discriminant(total, total.rows * solve(scatter, gamma, means.T).T)


def discriminant(total: Statistics, weights: Tensor) -> Linear:
    """Gaussian log-likelihoods, from `weights`: the class means times the inverse covariance."""
    means = class_means(total)[:, : weights.shape[1]]
    return Linear(weights, log_priors(total) - (weights * means).sum(dim=1) / 2)


def nearest_mean(total: Statistics) -> Linear:
    means = class_means(total)
    return Linear(means, -means.square().sum(dim=1) / 2)


def class_means(total: Statistics) -> Tensor:
    return total.sums / total.counts.clamp(min=1)[:, None]


def log_priors(total: Statistics) -> Tensor:
    return (total.counts.double() / max(total.rows, 1)).log()


def with_ones(total: Statistics) -> Statistics:
    """The sums of the same rows with a last column of ones, whose weight is an intercept."""
    sums = torch.column_stack([total.sums, total.counts])
    gram = torch.block_diag(total.gram, total.gram.new_zeros(()))
    gram[-1] = gram[:, -1] = sums.sum(dim=0)
    return replace(total, gram=gram, sums=sums)


def balance(total: Statistics) -> Statistics:
    """The sums that these rows would have if every class were of the same size.

    Each class keeps its mean. FᵀF does not tell the classes' scatters apart, so their sum stays
    as it is. That is weighted least squares if all classes have the same covariance.
    """
    held = total.counts > 0
    counts = held.double() * total.rows / held.sum().clamp(min=1)
    weights = counts / total.counts.clamp(min=1)
    sums = total.sums * weights[:, None]
    gram = total.gram.addmm(class_means(total).T, sums - total.sums)
    classes = zip(total.squares.items(), weights, strict=False)
    squares = {label: own * weight for (label, own), weight in classes}
    return Statistics(gram, sums, counts, total.labels, squares)

"""One class's variational autoencoder and its loss, written plainly."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

PRIOR_WEIGHT = 0.5  # of the KL term, in the authors' code


class Gaussian(NamedTuple):
    """Independent normal latents, one set a row."""

    mean: Tensor
    log_variance: Tensor

    def sample(self, noise: Tensor) -> Tensor:
        return self.mean + (self.log_variance / 2).exp() * noise

    def kl(self, other: "Gaussian") -> Tensor:
        """KL(self || other) of each row."""
        log_ratio = self.log_variance - other.log_variance
        distance = (self.mean - other.mean).square() * (-other.log_variance).exp()
        return (log_ratio.exp() + distance - log_ratio - 1).sum(-1) / 2


@dataclass(frozen=True)
class Shape:
    width: int
    hidden: int = 256
    latent: int = 128

    @property
    def layers(self) -> list[tuple[int, int]]:
        """(outputs, inputs) of the encoder's two layers, then of the decoder's two."""
        return [
            (self.hidden, self.width),
            (2 * self.latent, self.hidden),  # the means above the log-variances
            (self.hidden, self.latent),
            (self.width, self.hidden),
        ]

    @property
    def size(self) -> int:
        return sum(outputs * (inputs + 1) for outputs, inputs in self.layers)


class VAE:
    """A view of one vector of weights. Given a matrix, it is a stack of VAEs, one a row.

    Training returns a new VAE and never changes the old one, so holders can share it.
    """

    def __init__(self, shape: Shape, weights: Tensor) -> None:
        self.shape, self.weights = shape, weights

    @classmethod
    def new(cls, shape: Shape, generator: torch.Generator, device: torch.device) -> "VAE":
        """Weights from the distribution that `torch.nn.Linear` starts with."""
        parts = [
            (2 * torch.rand(outputs * (inputs + 1), generator=generator) - 1) / math.sqrt(inputs)
            for outputs, inputs in shape.layers
        ]
        return cls(shape, torch.cat(parts).to(device))

    @classmethod
    def stack(cls, vaes: Sequence["VAE"]) -> "VAE":
        return cls(vaes[0].shape, torch.stack([vae.weights for vae in vaes]))

    def parameters(self) -> list[Tensor]:
        """Each layer's matrix (outputs, inputs) and then its bias (outputs, 1), as views."""
        sizes = [(rows, n) for rows, inputs in self.shape.layers for n in (inputs, 1)]
        parts = self.weights.split([math.prod(size) for size in sizes], dim=-1)
        return [part.unflatten(-1, size) for part, size in zip(parts, sizes, strict=True)]

    def encode(self, x: Tensor) -> Gaussian:
        w1, b1, w2, b2 = self.parameters()[:4]
        hidden = torch.tanh(x @ w1.mT + b1.mT)
        return Gaussian(*(hidden @ w2.mT + b2.mT).chunk(2, dim=-1))

    def decode(self, z: Tensor) -> Tensor:
        w3, b3, w4, b4 = self.parameters()[4:]
        hidden = torch.tanh(z @ w3.mT + b3.mT)
        return torch.sigmoid(hidden @ w4.mT + b4.mT)

    def loss(
        self,
        x: Tensor,
        noise: Tensor | None = None,
        teacher: Gaussian | None = None,
        distillation: float = 0.0,
    ) -> Tensor:
        """Each row's loss. Without `noise` the latent is its mean: this is the anomaly score."""
        posterior = self.encode(x)
        z = posterior.mean if noise is None else posterior.sample(noise)
        prior = Gaussian(x.new_zeros(()), x.new_zeros(()))
        loss = (self.decode(z) - x).square().sum(-1) + PRIOR_WEIGHT * posterior.kl(prior)
        return loss if teacher is None else loss + distillation * posterior.kl(teacher)


def consensus(teachers: Sequence[VAE], x: Tensor) -> Gaussian:
    """The mean of the teachers' means, and of their log-variances.

    The authors average sampled latents in place of means. The loss's gradient is linear in that
    average, so theirs is ours plus noise of mean zero, and ours is computed once a round.
    """
    # Many clients send back one and the same adopted VAE, which needs to encode only once.
    copies = Counter(teacher.weights for teacher in teachers)
    total = x.new_zeros(2, len(x), teachers[0].shape.latent)
    for weights, count in copies.items():
        total.add_(torch.stack(VAE(teachers[0].shape, weights).encode(x)), alpha=count)
    return Gaussian(*(total / len(teachers)))

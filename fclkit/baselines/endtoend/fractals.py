"""Synthetic classes to pre-train on: each is the attractor of a few random affine maps."""

import math

import torch
from torch import Tensor

from fclkit._utils import devices
from fclkit.baselines.endtoend.network import ImageClassifier
from fclkit.baselines.network import Layers, cross_entropy_errors
from fclkit.baselines.trainer import Trainer

MAPS = 3
ITERATIONS = 12  # of the chaos game; each shrinks the start's trace by a fifth or more
JITTER = 0.02  # of a class's maps, from image to image


class Fractals:
    """Images are drawn afresh when they are asked for, so none is stored."""

    def __init__(self, classes: int, size: int, generator: torch.Generator) -> None:
        self.classes, self.size, self.generator = classes, size, generator
        draws = torch.rand(6, classes, MAPS, generator=generator)
        # Built from singular values below 1, so that every map contracts.
        long = 0.5 + 0.3 * draws[0]
        stretch = torch.stack([long, long * (0.3 + 0.7 * draws[1])], -1).diag_embed()
        linear = _rotation(draws[2]) @ stretch @ _rotation(draws[3])
        self.maps = torch.cat([linear, 2 * draws[4:].permute(1, 2, 0)[..., None] - 1], -1)

    def draw(self, labels: Tensor) -> Tensor:
        """(labels, 3, size, size) in [0, 1], on the CPU: a light fractal on a dark ground."""
        count, size, generator = len(labels), self.size, self.generator
        maps = self.maps[labels] + JITTER * torch.randn(count, MAPS, 2, 3, generator=generator)
        points, owner = torch.zeros(count, size**2, 2), torch.arange(count)[:, None]
        for _ in range(ITERATIONS):
            chosen = maps[owner, torch.randint(MAPS, (count, size**2), generator=generator)]
            points = chosen[..., 0] * points[..., :1] + chosen[..., 1] * points[..., 1:]
            points += chosen[..., 2]
        points -= points.amin(1, keepdim=True)
        cells = (points / points.amax(1, keepdim=True).clamp_min(1e-6) * (size - 1)).round().long()
        hit = torch.zeros(count, size**2).scatter_(1, cells[..., 0] * size + cells[..., 1], 1.0)
        ground, ink = torch.rand(2, count, 3, 1, 1, generator=generator) / 2
        return ground.lerp(0.5 + ink, hit.view(count, 1, size, size))


def _rotation(turn: Tensor) -> Tensor:
    cos, sin = (2 * math.pi * turn).cos(), (2 * math.pi * turn).sin()
    return torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2))


def learn(fractals: Fractals, images: int, trainer: Trainer, start: Tensor) -> Tensor:
    """The weights after training on `images` of each class. The head is the fractals' own."""
    network = trainer.network
    assert isinstance(network, ImageClassifier)

    def gradient(layers: Layers, rows: Tensor, shares: Tensor) -> list[Tensor]:
        labels = rows % fractals.classes
        x = network.augmented(devices.send(fractals.draw(labels[0]), start.device))[None]
        labels = devices.send(labels, start.device)
        features = network.features(layers, x)
        errors = cross_entropy_errors(network.head(layers, features), labels, shares)
        return network.gradients(layers, x, features, errors)

    return trainer.fit(start, [fractals.classes * images], gradient)[0]

"""The network that the baselines train on frozen features.

A model at rest is one flat vector. In use it is a list of layers, whose first axis runs over a
stack of models, so that one pass serves several clients.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding

from fclkit._utils import moments

Layers = Sequence[Tensor]


class Classifier:
    """One hidden layer of tanh units, then a linear head.

    Rectified units are all positive. A client then learns to lower the classes that it lacks on
    every input alike, and the mean of such clients can end up predicting a single class.
    """

    stack = 8  # clients that train side by side
    small = True  # whether a step is too small to share between threads
    trained = 4  # how many of the layers, from the first, are parameters
    turns = 1  # outputs for each class

    def __init__(self, width: int, hidden: int, classes: int) -> None:
        self.hidden = hidden  # the width of what the head reads
        self.shapes: list[tuple[int, ...]] = [
            (width, hidden),
            (1, hidden),
            (hidden, classes),
            (1, classes),
        ]
        self.sizes = [math.prod(shape) for shape in self.shapes]

    def initial(self, generator: torch.Generator) -> Tensor:
        """Drawn as `torch.nn.Linear` draws its own."""
        weights = torch.empty(sum(self.sizes), dtype=torch.float32)
        parts = weights.uniform_(-1, 1, generator=generator).split(self.sizes)
        for at, part in enumerate(parts):  # a bias follows its weights, and shares their inputs
            part /= math.sqrt(self.shapes[at - at % 2][0])
        return weights

    def layers(self, weights: Tensor) -> Layers:
        """A copy of one model, or of (models, weights), cut into layers."""
        parts = weights.split(self.sizes, dim=-1)
        return [
            part.clone(memory_format=torch.contiguous_format).view(-1, *shape)
            for part, shape in zip(parts, self.shapes, strict=True)
        ]

    def subset(self, x: Any, rows: Tensor | slice) -> Any:
        """Some of a client's rows, to keep."""
        return x[rows]

    def batch(self, x: Any, rows: Tensor) -> Tensor:
        """The input of a training step, from (models, rows) row numbers."""
        return embedding(rows, x)

    def features(self, layers: Layers, x: Tensor) -> Tensor:
        """(models, rows, width) to (models, rows, hidden)."""
        return torch.baddbmm(layers[1], x, layers[0]).tanh_()

    def head(self, layers: Layers, features: Tensor) -> Tensor:
        """(models, rows, hidden) to (models, rows, classes)."""
        return torch.baddbmm(layers[3], features, layers[2])

    def outputs(self, weights: Tensor, x: Any) -> tuple[Tensor, Tensor]:
        """One model's features and logits."""
        layers = self.layers(weights)
        features = self.features(layers, x[None])
        return features[0], self.head(layers, features)[0]

    def fisher(self, weights: Tensor, x: Any, seen: Tensor) -> Tensor:
        """The exact diagonal Fisher information, averaged over rows and laid out like `weights`.

        A weight's gradient is its input times the error at its output. So its information is the
        squared input times that error's variance, under labels drawn from the model itself.
        """
        features, logits = self.outputs(weights, x)
        p = logits.masked_fill(~seen, -torch.inf).softmax(1)
        head = self.layers(weights)[2][0].T
        slope = 1 - features.square()
        at_hidden = (p @ head.square() - (p @ head).square()).clamp_min(0) * slope.square()
        at_logits = p * (1 - p)
        parts = [
            x.square().T @ at_hidden,
            at_hidden.sum(0),
            features.square().T @ at_logits,
            at_logits.sum(0),
        ]
        return torch.cat([part.flatten() for part in parts]) / len(x)


class LinearClassifier(Classifier):
    """The head alone."""

    trained = 2

    def __init__(self, width: int, classes: int) -> None:
        self.hidden, self.shapes = width, [(width, classes), (1, classes)]
        self.sizes = [math.prod(shape) for shape in self.shapes]

    def features(self, layers: Layers, x: Tensor) -> Tensor:
        return x

    def head(self, layers: Layers, features: Tensor) -> Tensor:
        return torch.baddbmm(layers[1], features, layers[0])

    def fisher(self, weights: Tensor, x: Any, seen: Tensor) -> Tensor:
        p = self.outputs(weights, x)[1].masked_fill(~seen, -torch.inf).softmax(1)
        at_logits = p * (1 - p)
        return torch.cat([(x.square().T @ at_logits).flatten(), at_logits.sum(0)]) / len(x)


def column_scale(totals: Sequence[moments.Totals]) -> tuple[Tensor, Tensor]:
    """Each column's centre and spread. A constant column borrows the spread of the others."""
    centre, spread = (part.float() for part in moments.pooled(totals))
    varies = spread > 0
    borrowed = spread[varies].mean() if varies.any() else centre.abs().max()
    return centre, spread.where(varies, float(borrowed) or 1.0)


def standardise(x: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
    """Free of units. The logarithm tames a column that was quiet when its spread was measured."""
    z = (x - centre).div_(spread)
    return z.abs().log1p_().copysign_(z)

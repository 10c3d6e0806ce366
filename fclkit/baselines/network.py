"""The networks that the baselines train on frozen features, with their gradients written out.

A model at rest is one flat vector. In use it is a list of layers, whose first axis runs over a
stack of models, so that one pass serves several clients. The first two layers are the head's
weights and bias, with one row for each class. Autograd would cost more than a step's arithmetic.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fclkit._utils import devices, moments

Layers = Sequence[Tensor]
Shape = tuple[int, ...]


class Classifier:
    """A linear head. Its subclasses put a body before it."""

    stack = 8  # clients that train side by side
    small = True  # whether a step is too small to share between threads
    turns = 1  # outputs for each class

    def __init__(self, hidden: int, classes: int, body: Sequence[Shape] = ()) -> None:
        self.hidden = hidden  # the width of what the head reads
        self.shapes = [(classes, hidden), (classes, 1), *body]
        self.sizes = [math.prod(shape) for shape in self.shapes]
        self.head_size = sum(self.sizes[:2])
        self.trained = len(self.shapes)  # how many of the layers, from the first, are parameters

    def initial(self, generator: torch.Generator) -> Tensor:
        """Uniform within the bounds that `torch.nn.Linear` uses, from the input to the head."""
        draws = torch.empty(sum(self.sizes), dtype=torch.float32)
        draws.uniform_(-1, 1, generator=generator)
        parts: list[Tensor] = []
        for outputs, inputs in reversed(self.shapes[::2]):
            matrix, bias, draws = draws.tensor_split([inputs * outputs, (inputs + 1) * outputs])
            layer = torch.cat([matrix.view(inputs, outputs).T.flatten(), bias])
            parts.insert(0, layer / math.sqrt(inputs))
        return torch.cat(parts)

    def layers(self, weights: Tensor) -> list[Tensor]:
        """Views of one model, or of (models, weights), cut into layers."""
        parts = weights.split(self.sizes, dim=-1)
        return [part.view(-1, *shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def subset(self, x: Any, rows: Tensor | slice) -> Any:
        """Some of a client's rows, to keep."""
        return x[rows]

    def batch(self, x: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The input of a training step, and its (models, rows) row numbers, both on the device."""
        rows = devices.send(rows, x.device)
        return torch.embedding(x, rows), rows

    def features(self, layers: Layers, x: Tensor) -> Tensor:
        """(models, rows, width) to (models, rows, hidden)."""
        return x

    def head(self, layers: Layers, features: Tensor) -> Tensor:
        """(models, rows, hidden) to (models, classes, rows), which is fastest for few classes."""
        return torch.baddbmm(layers[1], layers[0], features.mT)

    def gradients(
        self, layers: Layers, x: Tensor, features: Tensor, errors: Tensor
    ) -> list[Tensor]:
        """Those of the trained layers, from `errors`, the loss's gradient at the logits."""
        gradients = self.head_gradients(features, errors)
        if self.trained > 2:
            gradients += self.body_gradients(layers, x, features, torch.bmm(errors.mT, layers[0]))
        return gradients

    def head_gradients(self, features: Tensor, errors: Tensor) -> list[Tensor]:
        return [torch.bmm(errors, features), errors.sum(2, keepdim=True)]

    def body_gradients(
        self, layers: Layers, x: Tensor, features: Tensor, errors: Tensor
    ) -> list[Tensor]:
        """Here `errors` is the loss's gradient at the features."""
        raise NotImplementedError

    def outputs(self, weights: Tensor, x: Any) -> tuple[Tensor, Tensor]:
        """One model's features, and its logits as (rows, classes)."""
        layers = self.layers(weights)
        features = self.features(layers, x[None])
        return features[0], self.head(layers, features)[0].T

    def fisher(self, weights: Tensor, x: Any, seen: Tensor) -> Tensor:
        """The exact diagonal Fisher information, averaged over rows and laid out like `weights`.

        A weight's gradient is its input times the error at its output. So its information is the
        squared input times that error's variance, under labels drawn from the model itself.
        """
        features, logits = self.outputs(weights, x)
        p = logits.masked_fill(~seen, -torch.inf).softmax(1)
        variances = [(p * (1 - p), features)]
        if self.trained > 2:
            head, slope = self.layers(weights)[0][0], 1 - features.square()
            variance = (p @ head.square() - (p @ head).square()).clamp_min(0)
            variances.append((variance * slope.square(), x))
        parts = [part for at, inputs in variances for part in (at.T @ inputs.square(), at.sum(0))]
        return torch.cat([part.flatten() for part in parts]) / len(x)


class HiddenClassifier(Classifier):
    """One hidden layer of tanh units, then a linear head.

    Rectified units are all positive. A client then learns to lower the classes that it lacks on
    every input alike, and the mean of such clients can end up predicting a single class.
    """

    def __init__(self, width: int, hidden: int, classes: int) -> None:
        super().__init__(hidden, classes, [(hidden, width), (1, hidden)])

    def features(self, layers: Layers, x: Tensor) -> Tensor:
        # tanh(z) = 2 sigmoid(2z) - 1, and on a CPU torch's sigmoid is many times faster.
        return torch.baddbmm(layers[3], x, layers[2].mT, beta=2, alpha=2).sigmoid_().mul_(2).sub_(1)

    def body_gradients(
        self, layers: Layers, x: Tensor, features: Tensor, errors: Tensor
    ) -> list[Tensor]:
        errors = errors.addcmul(errors, features * features, value=-1)
        return [torch.bmm(errors.mT, x), errors.sum(1, keepdim=True)]


def cross_entropy_errors(
    logits: Tensor, labels: Tensor, shares: Tensor, zero: bool = False
) -> Tensor:
    """The gradient at the logits of the sum of each row's cross-entropy times its share.

    With `zero`, one more class competes in the softmax, and its logit is fixed at 0.
    """
    if zero:
        chances = torch.constant_pad_nd(logits, (0, 0, 0, 1)).softmax(1)[:, :-1]
    else:
        chances = logits.softmax(1)
    shares = shares.unsqueeze(1)
    return (chances * shares).scatter_add_(1, labels.unsqueeze(1), -shares)


def class_moments(features: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The classes that occur, and each one's count, mean and variances (over n, not n - 1)."""
    labels, places, counts = y.unique(return_inverse=True, return_counts=True)
    shares = (y == labels[:, None]).float() / counts[:, None]
    means = shares @ features
    return labels, counts, means, shares @ (features - means[places]).square_()


def column_scale(totals: Sequence[moments.Totals]) -> tuple[Tensor, Tensor]:
    """Each column's centre and spread. A constant column borrows the spread of the others."""
    centre, spread = (part.float() for part in moments.pooled(totals))
    varies = spread > 0
    borrowed = spread[varies].mean() if varies.any() else centre.abs().max()
    return centre, spread.where(varies, float(borrowed) or 1.0)


def standardise(x: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
    """Free of units. The logarithm tames a column that was quiet when its spread was measured."""
    z = (x - centre).div_(spread)
    return z.abs().add_(1).log_().copysign_(z)  # log1p is ten times slower on some processors

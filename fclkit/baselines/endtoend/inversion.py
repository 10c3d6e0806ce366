"""GLFC's channel for prototypes: a client sends a gradient, and the proxy server inverts it."""

from collections import deque

import torch
from torch import Tensor
from torch.nn.functional import conv2d, cross_entropy, interpolate, linear

SIDE = 32  # of the images that the encoder takes
ITERATES = 20  # the last of the search, which all count as samples


class Encoder:
    """A LeNet with fixed, random weights, which every party knows."""

    def __init__(self, classes: int, generator: torch.Generator, device: torch.device) -> None:
        shapes = [(12, 3, 5, 5), (12, 12, 5, 5), (12, 12, 5, 5), (classes, 12 * (SIDE // 4) ** 2)]
        self.layers = [
            (torch.rand(size, generator=generator) - 0.5).to(device).requires_grad_()
            for shape in shapes
            for size in (shape, shape[:1])
        ]

    @torch.enable_grad()
    def gradient(self, image: Tensor, label: int) -> list[Tensor]:
        """Of the cross-entropy of one image, by layer."""
        x = resized(image[None], SIDE)
        for at, stride in ((0, 2), (2, 2), (4, 1)):
            x = conv2d(x, self.layers[at], self.layers[at + 1], stride, padding=2).sigmoid()
        logits = linear(x.flatten(1), *self.layers[6:])
        loss = cross_entropy(logits, torch.tensor([label], device=x.device))
        return list(torch.autograd.grad(loss, self.layers, create_graph=image.requires_grad))

    def invert(
        self, gradient: list[Tensor], steps: int, generator: torch.Generator
    ) -> tuple[Tensor, int]:
        """Images whose gradients come ever nearer to this one, and their label."""
        # The head's inputs are positive, so only the true class's row can be negative.
        label = int(gradient[6].sum(1).argmin())
        target = torch.cat([part.flatten() for part in gradient])
        # L-BFGS's tolerances are absolute, and a label that the encoder favours has a tiny target.
        scale = target.norm().clamp_min(1e-12)
        image = torch.randn(3, SIDE, SIDE, generator=generator).to(target.device).requires_grad_()
        search = torch.optim.LBFGS([image], line_search_fn="strong_wolfe")

        def mismatch() -> Tensor:
            own = torch.cat([part.flatten() for part in self.gradient(image, label)])
            distance = ((own - target) / scale).square().sum()
            (image.grad,) = torch.autograd.grad(distance, image)
            return distance.detach()

        found: deque[Tensor] = deque(maxlen=ITERATES)
        for _ in range(steps):
            search.step(mismatch)
            found.append(image.detach().clone())
        return torch.stack(list(found)), label


def resized(images: Tensor, side: int) -> Tensor:
    if images.shape[-1] == side:
        return images
    return interpolate(images, side, mode="bilinear", antialias=True)

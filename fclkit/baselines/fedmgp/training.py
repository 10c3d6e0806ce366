"""The optimiser and the augmentation that all of FedMGP's phases share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torch.nn.utils import clip_grad_norm_

from fclkit.errors import FclkitError

AREA, ASPECT = (0.05, 1.0), (3 / 4, 4 / 3)  # of a random crop


@dataclass(frozen=True)
class Optimiser:
    batch_size: int
    learning_rate: float
    weight_decay: float
    generator: torch.Generator

    def fit(
        self, start: Sequence[Tensor], loss: Callable[..., Tensor], rows: int, epochs: int
    ) -> list[Tensor]:
        """Train copies of `start` with a fresh Adam, on `loss(a batch's rows, *the copies)`.

        The row numbers are on the CPU, where images are decoded, so that no step waits for a card.
        """
        tensors = [tensor.clone().requires_grad_() for tensor in start]
        optimiser = torch.optim.Adam(tensors, self.learning_rate)
        for _ in range(epochs):
            total = tensors[0].new_zeros(())
            for batch in torch.randperm(rows, generator=self.generator).split(self.batch_size):
                optimiser.zero_grad()
                with torch.enable_grad():
                    value = loss(batch, *tensors)
                    value.backward()
                total += value.detach() + clip_grad_norm_(tensors, 1.0)
                # Adam takes full steps on decay alone, which would erase what a batch did not use.
                for tensor in tensors:
                    if tensor.grad is not None:
                        tensor.grad += self.weight_decay * tensor.detach() * (tensor.grad != 0)
                optimiser.step()
            if not total.isfinite():
                raise FclkitError(
                    "Training diverged: a loss or a gradient is not finite. Lower "
                    "fedmgp.learning_rate, and check the ViT's weights."
                )
        return [tensor.detach() for tensor in tensors]


def augmented(x: Tensor, generator: torch.Generator) -> Tensor:
    """A random resized crop of each image, mirrored half of the time.

    Torchvision's would draw from the global generator, which a checkpoint does not hold.
    """
    side, crops = x.shape[-1], []
    draws = torch.rand(len(x), 5, generator=generator).tolist()
    for image, (area, aspect, down, across, flip) in zip(x, draws, strict=True):
        area = AREA[0] + area * (AREA[1] - AREA[0])
        aspect = ASPECT[0] * (ASPECT[1] / ASPECT[0]) ** aspect
        height, width = (
            min(math.ceil(side * math.sqrt(area * stretch)), side)
            for stretch in (1 / aspect, aspect)
        )
        top, left = int(down * (side - height + 1)), int(across * (side - width + 1))
        crop = image[None, :, top : top + height, left : left + width]
        crops.append(interpolate(crop.flip(-1) if flip < 0.5 else crop, side, mode="bilinear"))
    return torch.cat(crops)

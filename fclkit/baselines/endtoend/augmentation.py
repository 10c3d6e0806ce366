"""Random changes to a batch of images in [0, 1], drawn for each image from our own generator.

Torchvision's draw once for a whole batch, and from the global generator, which no checkpoint holds.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from fclkit._utils import devices


@dataclass(frozen=True)
class Augmentation:
    """A shift by up to an eighth of the side and a flip; then what a method's authors add."""

    brightness: float = 0.0  # the largest relative change
    cutout: bool = False  # a grey square of half the side

    def __call__(self, x: Tensor, generator: torch.Generator) -> Tensor:
        size, margin = x.shape[-1], x.shape[-1] // 8
        shifts = torch.randint(2 * margin + 1, (len(x), 2), generator=generator).tolist()
        draws = torch.rand(4, len(x), 1, 1, 1, generator=generator)
        flips, light, *centre = devices.send(draws, x.device)
        padded = zip(pad(x, [margin] * 4), shifts, strict=True)
        x = torch.stack([one[:, i : i + size, j : j + size] for one, (i, j) in padded])
        x = x.flip(3).where(flips < 0.5, x)
        if self.brightness:
            x = (x * (1 + self.brightness * (2 * light - 1))).clamp_(0, 1)
        if self.cutout:
            places = torch.arange(size, device=x.device) / size
            down, across = ((places - at).abs() < 0.25 for at in centre)
            x = x.masked_fill(down.mT & across, 0.5)
        return x

"""Features of any scale and sign, brought into the range of a sigmoid decoder."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fclkit._utils import moments

# Chosen on held-out training rows. A gentle slope leaves too little variance for the latents to
# be worth their KL cost, and a steep one makes every feature binary.
SLOPE = 2.0


class Scale(NamedTuple):
    """x -> sigmoid(2 (x - mean) / deviation), feature by feature."""

    mean: Tensor
    deviation: Tensor

    @classmethod
    def pooled(cls, parts: Sequence[Tensor]) -> "Scale":
        """From the totals of each client's rows."""
        mean, deviation = moments.pooled([moments.totals(x) for x in parts])
        deviation = deviation.to(parts[0].dtype)
        # A feature that is constant now, like a border pixel, may vary in a later task.
        varies = deviation > 0
        deviation[~varies] = deviation[varies].median() if varies.any() else 1.0
        return cls(mean.to(parts[0]), deviation.to(parts[0]))

    def apply(self, x: Tensor) -> Tensor:
        return torch.sigmoid((x - self.mean) / self.deviation * SLOPE)

    def invert(self, scaled: Tensor) -> Tensor:
        """Back to the features' own units, to look at a pseudo-sample."""
        return self.mean + self.deviation * torch.logit(scaled, eps=1e-6) / SLOPE

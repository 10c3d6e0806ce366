"""A 3 × 3 convolution with 36 products for each 4 × 4 tile of output, in place of 144.

This is F(4 × 4, 3 × 3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
"""

from collections.abc import Callable
from functools import lru_cache, partial

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from fclkit.data.backbones.onednn import Convolution

Transform = Callable[..., Tensor]  # from rows of channels, given as `weight`, to other such rows


class Winograd(nn.Module):
    @staticmethod
    def suits(conv: nn.Conv2d) -> bool:
        # With fewer channels, the transforms cost more than they save.
        return (
            min(conv.in_channels, conv.out_channels) >= 128
            and conv.kernel_size == (3, 3)
            and conv.stride == conv.padding == conv.dilation == (1, 1)
            and conv.groups == 1
        )

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        taps = conv.weight.detach().permute(2, 3, 0, 1).reshape(9, -1)
        weight = (_both_ways(_evaluation(3)) @ taps).view(-1, conv.in_channels, 1, 1)
        bias = conv.bias
        if bias is not None:  # as the 36 products that the outward transform turns into ones
            bias = torch.kron(_both_ways(_evaluation(4).T.pinverse()).sum(1), bias.detach())
        # A grouped 1 × 1 convolution does the 36 matrix products in one call.
        self.products = Convolution(weight, bias, groups=36)

    def forward(self, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        inward, outward = _transforms(count, height, width)
        values = inward(weight=x.permute(0, 2, 3, 1).reshape(-1, channels).float())
        products = self.products(values.view(1, -1, 1, 36 * channels).permute(0, 3, 1, 2))
        out = outward(weight=products.permute(0, 2, 3, 1).reshape(len(values), -1))
        return out.view(count, height, width, -1).permute(0, 3, 1, 2)


@lru_cache(maxsize=8)  # a ResNet's four stages, for a whole batch and for the last one
def _transforms(count: int, height: int, width: int) -> tuple[Transform, Transform]:
    """From the pixels to each tile's 36 values, and from its 36 products back to the pixels."""
    pixels = torch.arange(count * height * width, dtype=torch.int32).view(count, height, width)
    padded = pad(pixels, (1, 1 + -width % 4, 1, 1 + -height % 4), value=-1)
    tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).flatten(3)  # (count, down, across, 36)
    products = torch.arange(tiles.numel(), dtype=torch.int32).view(tiles.shape)
    y, x = torch.arange(height)[:, None], torch.arange(width)
    return (
        _sums(tiles[..., None, :], _both_ways(_evaluation(6).inverse().T)),
        _sums(products[:, y // 4, x // 4], _both_ways(_evaluation(4).T)[4 * (y % 4) + x % 4]),
    )


def _sums(rows: Tensor, factors: Tensor) -> Transform:
    """Weighted sums, over the last axis, of the rows with these numbers. Row -1 is the padding.

    `embedding_bag` gathers and adds in one pass, and most factors are zero, so it is several
    times as fast as copying the tiles out for a matrix product.
    """
    kept = (rows >= 0) & (factors.abs() > 1e-9)
    lengths = kept.sum(-1, dtype=torch.int32).flatten()
    return partial(
        embedding_bag,
        rows.masked_select(kept),
        offsets=lengths.cumsum(0, dtype=torch.int32) - lengths,
        per_sample_weights=factors.masked_select(kept),
        mode="sum",
    )


def _evaluation(terms: int) -> Tensor:
    """(6, terms): a polynomial's values at five points that keep rounding low, and at infinity."""
    points = torch.tensor([0, 0.625, -0.625, 1.5, -1.5], dtype=torch.float64)
    return torch.cat([torch.vander(points, terms, increasing=True), torch.eye(terms)[-1:]])


def _both_ways(side: Tensor) -> Tensor:
    """A transform of one side of a tile, applied down and across."""
    return torch.kron(side.contiguous(), side.contiguous()).float()

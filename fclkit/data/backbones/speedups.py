"""Rewrites that make a frozen network faster, and change its output by rounding alone."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad
from torch.nn.utils.fusion import fuse_conv_bn_eval


def fold_batch_norms(resnet: nn.Module) -> None:
    """Merge each BatchNorm into the convolution that feeds it."""
    for parent in list(resnet.modules()):
        # A timm ResNet registers the two one after the other.
        for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, nn.Identity())


def use_winograd(resnet: nn.Module) -> None:
    """Replace the convolutions that `Winograd` does faster on a CPU."""
    for parent in list(resnet.modules()):
        for name, conv in list(parent.named_children()):
            if type(conv) is nn.Conv2d and Winograd.suits(conv):
                setattr(parent, name, Winograd(conv))


def use_onednn(model: nn.Module) -> None:
    """Run the dense layers in oneDNN, which is nearly twice as fast as MKL on AMD's processors."""
    if torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():
        for parent in list(model.modules()):
            for name, dense in list(parent.named_children()):
                if type(dense) is nn.Linear:
                    setattr(parent, name, OneDnnLinear(dense))


class OneDnnLinear(nn.Module):
    def __init__(self, dense: nn.Linear) -> None:
        super().__init__()
        self.weight = dense.weight.detach().to_mkldnn()
        self.bias = None if dense.bias is None else dense.bias.detach().to_mkldnn()

    def forward(self, x: Tensor) -> Tensor:
        return linear(x.to_mkldnn(), self.weight, self.bias).to_dense()


def _evaluation(terms: int) -> Tensor:
    """(6, terms): a polynomial's values at five points that keep rounding low, and at infinity."""
    points = torch.tensor([0, 0.625, -0.625, 1.5, -1.5], dtype=torch.float64)
    return torch.cat([torch.vander(points, terms, increasing=True), torch.eye(terms)[-1:]])


class Winograd(nn.Module):
    """A 3 × 3 convolution with 36 products for each 4 × 4 tile of output, in place of 144.

    This is F(4 × 4, 3 × 3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
    """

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
        inward, outward, kernel = _evaluation(6).inverse().T, _evaluation(4).T, _evaluation(3)
        self.inward, self.outward, kernel = (
            torch.kron(side.contiguous(), side.contiguous()).float()
            for side in (inward, outward, kernel)
        )
        taps = conv.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
        self.weight = (kernel @ taps).view(36, conv.in_channels, conv.out_channels)
        self.bias = 0.0 if conv.bias is None else conv.bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        padded = pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4)  # (count, down, across, channels, 6, 6)
        down, across = tiles.shape[1:3]
        values = self.inward @ tiles.permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
        products = values.view(36, -1, channels) @ self.weight
        out = (self.outward @ products.view(36, -1)).view(4, 4, count, down, across, -1)
        out = out.permute(2, 3, 0, 4, 1, 5).reshape(count, 4 * down, 4 * across, -1)
        return (out[:, :height, :width] + self.bias).permute(0, 3, 1, 2)

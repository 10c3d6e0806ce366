"""Frozen layers that run in oneDNN, on weights that are laid out for it once.

torch's own layers lay them out at every call, and leave float32 products to MKL, which runs at
half of oneDNN's speed on AMD's processors with AVX-512.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

KERNELS = torch.ops.mkldnn  # those that torch.compile calls on a CPU
USUAL_ROWS = 1024  # guides the layout of a dense layer, which still takes any number


def supports(precision: str) -> bool:
    """Whether torch has oneDNN for this precision. Only x86 counts, which is where MKL is."""
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        return False
    return precision == "float32" or KERNELS._is_mkldnn_bf16_supported()


def has_amx() -> bool:
    """Whether the processor has Intel's units for matrices in bfloat16."""
    return getattr(torch.cpu, "_is_amx_tile_supported", bool)()


class Dense(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = KERNELS._reorder_linear_weight(weight, USUAL_ROWS), bias
        self.activation = "none"

    def forward(self, x: Tensor) -> Tensor:
        x, gelu_approximation = x.to(self.weight.dtype), "none"
        return KERNELS._linear_pointwise(
            x, self.weight, self.bias, self.activation, [], gelu_approximation
        )


class Convolution(nn.Module):
    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        padding: Sequence[int] = (0, 0),
        stride: Sequence[int] = (1, 1),
        dilation: Sequence[int] = (1, 1),
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.weight, self.bias, self.geometry = weight, bias, (padding, stride, dilation, groups)
        self.activation = "none"

    def forward(self, x: Tensor, onto: Tensor | None = None) -> Tensor:
        """With `onto`, the output is added to that tensor in place, before the activation."""
        x = x.to(self.weight.dtype, memory_format=torch.channels_last)
        if not self.weight.is_mkldnn:  # the best layout depends on the size of the input
            self.weight = KERNELS._reorder_convolution_weight(self.weight, *self.geometry, x.shape)
        layer = (self.weight, self.bias, *self.geometry)
        then: tuple[str, list[float], str] = (self.activation, [], "")
        if onto is None:
            return KERNELS._convolution_pointwise(x, *layer, *then)
        return KERNELS._convolution_pointwise_.binary(onto, x, *layer, "add", 1.0, *then)

"""Features from a ResNet's inner blocks. A row's depend on it alone, so no split changes them."""

from collections.abc import Mapping
from itertools import accumulate

import torch
from torch import Tensor

from fclkit.errors import FclkitError

CLASSWISE = ("3a", "3b", "4a")  # these get a matrix for each class, and stand first
READ = (*CLASSWISE, "3b-2x2")


def features(x: Tensor, blocks: Mapping[str, int]) -> Tensor:
    """The unit roots of the blocks that are read, or the roots of rows that have no blocks."""
    return torch.cat([*map(unit_roots, _read(x, blocks))], dim=1) if blocks else roots(x)


def fewer_features(x: Tensor, blocks: Mapping[str, int]) -> Tensor:
    """Like `features`, but the 2 × 2 block gives only its upper half less its lower half.

    A mirror image has the same class, so left and right tell nothing.
    """
    *whole, quarters = _read(x, blocks)
    if quarters.shape[1] % 4:
        raise FclkitError(f"The block {READ[-1]} must have four columns for each channel.")
    halves = unit_roots(quarters[:, ::2].double() + quarters[:, 1::2])
    return torch.cat([*map(unit_roots, whole), halves[:, ::2] - halves[:, 1::2]], dim=1)


def _read(x: Tensor, blocks: Mapping[str, int]) -> list[Tensor]:
    if x.shape[1] != sum(blocks.values()):
        raise FclkitError(
            f"The rows have {x.shape[1]:,} features, but the blocks {sum(blocks.values()):,}. "
            "Give train_blocks or test_blocks of fclkit.load(..., blocks=True)."
        )
    return [x[:, part] for part in columns(blocks)]


def columns(blocks: Mapping[str, int]) -> list[slice]:
    """Where the blocks that are read lie, among blocks of these widths side by side."""
    if missing := [name for name in READ if name not in blocks]:
        raise FclkitError(
            f"blocks lacks {', '.join(missing)}. Give it the block_widths of "
            "fclkit.load(..., blocks=True), or leave it out for plain features."
        )
    ends = dict(zip(blocks, accumulate(blocks.values()), strict=True))
    return [slice(ends[name] - blocks[name], ends[name]) for name in READ]


def roots(x: Tensor) -> Tensor:
    """Square roots that keep their sign. They make a ReLU's long tail more like a Gaussian's."""
    return x.double().abs().sqrt_().copysign_(x)


def unit_roots(x: Tensor) -> Tensor:
    """The roots, with each row at length 1."""
    sizes = x.double().abs()
    # Unlike `sum`, `cumsum` on a CPU adds in one order whatever the number of rows and threads.
    totals = sizes.cumsum(dim=1)[:, -1:].clamp(min=torch.finfo(torch.float64).tiny)
    return sizes.div_(totals).sqrt_().copysign_(x)

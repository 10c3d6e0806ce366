"""Features from a network's inner blocks. A row's depend on it alone, so no split changes them."""

from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from fclkit.errors import FclkitError


class Layout(NamedTuple):
    """The blocks that are read. All but the last get a matrix for each class."""

    read: tuple[str, ...]
    rank: int  # of a sketch: the most that keeps a usual upload of 100 classes within 20 MB


RESNET = Layout(("3a", "3b", "4a", "3b-2x2"), rank=31)
VIT = Layout(("class", "patches"), rank=23)


def layout(blocks: Mapping[str, int]) -> Layout:
    return VIT if VIT.read[0] in blocks else RESNET


def classwise(blocks: Mapping[str, int]) -> list[int]:
    """The widths of the blocks that get a matrix for each class. They stand first."""
    return [blocks[name] for name in layout(blocks).read[:-1]]


def features(x: Tensor, blocks: Mapping[str, int]) -> Tensor:
    """The blocks that are read, each at length 1, or the roots of rows that have no blocks."""
    if not blocks:
        return roots(x)
    scaled = unit_rows if layout(blocks) is VIT else unit_roots  # a ViT's have no long tail
    return torch.cat([*map(scaled, _read(x, blocks))], dim=1)


def fewer_features(x: Tensor, blocks: Mapping[str, int]) -> Tensor:
    """Like `features`, but a ResNet's 2 × 2 block gives only its upper half less its lower half.

    A mirror image has the same class, so left and right tell nothing.
    """
    if not blocks or layout(blocks) is VIT:
        return features(x, blocks)
    *whole, quarters = _read(x, blocks)
    if quarters.shape[1] % 4:
        raise FclkitError(f"The block {RESNET.read[-1]} must have four columns for each channel.")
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
    read = layout(blocks).read
    if missing := [name for name in read if name not in blocks]:
        raise FclkitError(
            f"blocks lacks {', '.join(missing)}. Give it the block_widths of "
            "fclkit.load(..., blocks=True), or leave it out for plain features."
        )
    ends = dict(zip(blocks, accumulate(blocks.values()), strict=True))
    return [slice(ends[name] - blocks[name], ends[name]) for name in read]


def roots(x: Tensor) -> Tensor:
    """Square roots that keep their sign. They make a ReLU's long tail more like a Gaussian's."""
    return x.double().abs().sqrt_().copysign_(x)


def unit_roots(x: Tensor) -> Tensor:
    """The roots, with each row at length 1."""
    return _shares(x.double().abs()).sqrt_().copysign_(x)


def unit_rows(x: Tensor) -> Tensor:
    return _shares(x.double().square()).sqrt_().copysign_(x)


def _shares(sizes: Tensor) -> Tensor:
    # Unlike `sum`, `cumsum` on a CPU adds in one order whatever the number of rows and threads.
    totals = sizes.cumsum(dim=1)[:, -1:].clamp(min=torch.finfo(torch.float64).tiny)
    return sizes.div_(totals)

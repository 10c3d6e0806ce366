"""A symmetric matrix, kept as its upper triangle by rows."""

import math
from functools import lru_cache

import torch
from torch import Tensor


def packed_size(width: int) -> int:
    return width * (width + 1) // 2


def pack(matrix: Tensor) -> Tensor:
    return matrix.flatten().index_select(0, _places(len(matrix), matrix.device)[0])


def unpack(triangle: Tensor) -> Tensor:
    """The symmetric matrix."""
    width = math.isqrt(2 * len(triangle))
    return triangle.index_select(0, _places(width, triangle.device)[1]).view(width, width)


@lru_cache(maxsize=2)
def _places(width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Where the triangle's entries are in the matrix, and the matrix's in the triangle."""
    rows, columns = torch.triu_indices(width, width, device=device)
    back = rows.new_empty(width, width)
    back[rows, columns] = back[columns, rows] = torch.arange(len(rows), device=device)
    return rows * width + columns, back.flatten()

"""Sums of rounded features as the integers that they are, in a fraction of the bytes."""

from dataclasses import replace

import torch

from fclkit.afcl.sums import Statistics
from fclkit.closed_form.triangles import pack, unpack


def packed(total: Statistics, step: float) -> Statistics:
    """In steps, with FᵀF as a triangle. They take 32 bits each, unless one of them needs 64."""
    parts = [pack(total.gram) / step**2, total.sums / step]
    parts += [own / step**2 for own in total.squares.values()]
    fits = all((part.abs() < 2**31).all() for part in parts)
    gram, sums, *squares = (part.to(torch.int32 if fits else torch.int64) for part in parts)
    return replace(
        total, gram=gram, sums=sums, squares=dict(zip(total.squares, squares, strict=True))
    )


def unpacked(sent: Statistics, step: float) -> Statistics:
    gram, sums = unpack(sent.gram.double() * step**2), sent.sums.double() * step
    squares = {label: own.double() * step**2 for label, own in sent.squares.items()}
    return replace(sent, gram=gram, sums=sums, squares=squares)

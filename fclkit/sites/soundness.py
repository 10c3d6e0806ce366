"""Whether any rows at all could have given a set of statistics."""

from functools import reduce

import numpy as np
import torch
from scipy.linalg.lapack import dpstrf
from torch import Tensor

from fclkit.afcl.sums import EPSILON, Statistics
from fclkit.closed_form.grid import Grid
from fclkit.closed_form.recipe import Recipe
from fclkit.closed_form.triangles import unpack

MAX_ROWS = 2**53  # above it, float64 no longer tells one count from the next
UNDERFLOW = 1e-280  # a sum of squares below this may have lost terms, and proves nothing


def flaw(statistics: Statistics, recipe: Recipe, has_lost_precision: bool = False) -> str | None:
    """Why no data has these statistics, or None if some has.

    Rows exist if the scatter within classes, FᵀF − Σ sum sumᵀ / count, is symmetric, positive
    semi-definite, and of rank at most rows − classes. Sums that have lost precision in a
    removal carry the rounding of larger ones, so their scatter proves nothing.
    """
    gram, sums, counts = statistics.gram, statistics.sums, statistics.counts
    rows, held = sum(counts.tolist()), counts > 0
    if not (_is_finite(gram) and _is_finite(sums)):
        return "they include NaN or infinity"
    if statistics.noise:  # with it, any numbers can occur
        return None
    if (counts < 0).any() or rows > MAX_ROWS:
        return "a count is negative or impossibly large"
    if sums[~held].any() or (not rows and gram.any()):
        return "there are sums without any rows"
    if (gram.diagonal() < 0).any():
        return "a sum of squares is negative"
    if recipe.grid and not _on_grid(statistics, Grid(recipe.grid)):
        return "they are not exact sums on their grid"
    if has_lost_precision:
        return None

    # With every feature brought to length 1, rounding has one bound whatever the units are.
    scale = (gram.diagonal() + UNDERFLOW).rsqrt()
    tolerance = min(max(8 * EPSILON * len(gram) * (rows + len(gram)), 1e-9), 1e-4)
    scatter = (gram * scale).mul_(scale[:, None])
    if not torch.dist(scatter, scatter.T, torch.inf) <= tolerance:
        return "FᵀF is not symmetric"
    means = sums[held] * scale / counts[held, None].double().sqrt()
    scatter.addmm_(means.T, means, alpha=-1)
    freedom = rows - len(means)
    if not _semidefinite(scatter, tolerance):
        return "the scatter within classes is not positive semi-definite"
    if freedom < len(gram) and _rank(scatter, tolerance) > freedom:
        return f"FᵀF has more directions than {rows:,} rows can span"
    if not statistics.squares:
        return None
    omega = recipe.probe(len(gram), gram.device)
    if omega is None:
        return _class_flaw(statistics, scale, tolerance)
    return _sketch_flaw(statistics, omega, tolerance)


def _sketch_flaw(statistics: Statistics, omega: Tensor, tolerance: float) -> str | None:
    sketches = torch.stack(list(statistics.squares.values())).unflatten(1, (-1, len(omega)))
    lengths = statistics.diagonal.sqrt()
    sizes = omega.abs().T @ lengths  # which bound the lengths of the columns of FΩ
    missed = (sketches.sum(dim=0) - omega.T @ statistics.gram).abs()
    if not (missed <= tolerance * sizes.outer(lengths)).all():
        return "the classes' sketches do not add up to that of FᵀF"
    scale = 1 / sizes.where(sizes > 0, 1)
    sums, counts = statistics.sums @ omega * scale, statistics.counts.clamp(min=1)
    for square, own, count in zip(sketches @ omega, sums, counts, strict=True):
        if not _semidefinite(square * scale.outer(scale) - own.outer(own) / count, tolerance):
            return "the scatter of a class is not positive semi-definite"
    return None


def _class_flaw(statistics: Statistics, scale: Tensor, tolerance: float) -> str | None:
    whole = unpack(reduce(torch.add, statistics.squares.values()))
    first = slice(len(whole))
    scales = scale[first] * scale[first, None]
    if not ((whole - statistics.gram[first, first]) * scales).abs().max() <= tolerance:
        return "the classes' matrices do not add up to FᵀF"
    means = statistics.sums * scale / statistics.counts.clamp(min=1)[:, None].double().sqrt()
    for own, mean in zip(statistics.squares.values(), means[:, first], strict=True):
        if not _semidefinite(unpack(own).mul_(scales).addr_(mean, mean, alpha=-1), tolerance):
            return "the scatter of a class is not positive semi-definite"
    return None


def _on_grid(statistics: Statistics, grid: Grid) -> bool:
    products = (statistics.gram, *statistics.squares.values())
    return (
        not grid.overflows(statistics.gram.diagonal())
        and grid.holds(statistics.sums, 1)
        and all(grid.holds(part, 2) for part in products)
    )


def _is_finite(tensor: Tensor) -> bool:
    return bool(np.isfinite(tensor.numpy()).all())  # several times as fast as torch's


def _semidefinite(matrix: Tensor, tolerance: float) -> bool:
    raised = matrix.clone()
    raised.diagonal().add_(tolerance)
    return _is_finite(raised) and not torch.linalg.cholesky_ex(raised).info


def _rank(matrix: Tensor, tolerance: float) -> int:
    """By Cholesky with pivoting, which costs a small part of what eigenvalues do."""
    if matrix.diagonal().max() <= tolerance:  # LAPACK takes its first pivot at any size
        return 0
    return dpstrf(matrix.numpy(), tol=tolerance)[2]

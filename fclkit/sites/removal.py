"""Taking an upload's sums out of a model again."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fclkit.analytic import gaussians
from fclkit.analytic.arrangement import with_classes
from fclkit.analytic.classwise import ClassStatistics, pack, unpack
from fclkit.analytic.soundness import flaw
from fclkit.analytic.statistics import Statistics
from fclkit.analytic.stored import Model, Upload
from fclkit.errors import FclkitError
from fclkit.sites import matching

LOST_BITS = 26  # of float64's 53, at most: what is left keeps about eight digits
NARROW_BITS = 44  # the same for any combination of features, which keeps about three
SHRUNK_BITS = 8  # a feature that lost fewer has little more rounding than any sum has
NOISE_BITS = 48  # a sum of squares this far below its peak is rounding
NO_PEAK = -1100  # below every float64


def subtracted(model: Model, upload: Upload) -> Model:
    """Less the upload's sums, and less any class that only it held."""
    own = matching.reordered(upload.statistics, upload.columns, model.columns)
    left = matching.added(model.statistics, _negated(own))
    its_own = np.isin(matching.label_texts(left.labels), matching.label_texts(own.labels))
    kept = np.flatnonzero((left.counts.numpy() != 0) | ~its_own)
    peaks = None if model.recipe.grid else _peaks(model)
    left = with_classes(left, kept.tolist(), left.labels[kept])
    nameless = model.nameless
    if model.columns and not upload.columns:
        nameless -= int(own.counts.sum())
    # A copy with or without column names has the same id, but may be matched in another order.
    if not 0 <= nameless <= left.counts.sum():
        raise FclkitError(
            "An upload has the sums of one in the model, but only one of the two has column "
            "names. Give the very file that was added."
        )
    return replace(model, statistics=left, peaks=peaks, nameless=nameless)


def settled(model: Model) -> Model:
    """After the last subtraction: without leftovers of rounding, or refused if they swamp it."""
    left, peaks = model.statistics, model.peaks
    if not left.counts.any():
        left, peaks = _zeroed(left, torch.ones(len(left.gram), dtype=torch.bool)), None
    elif peaks is not None:
        largest = left.gram.new_tensor(peaks).exp2()
        left = _zeroed(left, left.gram.diagonal() <= largest * 2**-NOISE_BITS)
        if _swamped(model, left, largest):
            raise _ruined("so much larger than the rest that rounding would swamp it")
    if problem := flaw(left, model.recipe.grid, peaks):
        raise _ruined(f"such that no data could give the rest, since {problem}")
    if sum(entry.rows for entry in model.ledger) == left.counts.sum():  # none came from Python
        left = matching.with_plain_labels(left)
    if model.nameless == left.counts.sum():  # the names came with the leavers
        model = replace(model, columns=None, nameless=0)
    return replace(model, statistics=left, peaks=peaks)


def _swamped(model: Model, left: Statistics, largest: Tensor) -> bool:
    """Against the matrix as it is solved. So a feature that only the leaver had is no obstacle."""
    squares, gamma = left.gram.diagonal(), model.recipe.penalty(left, model.gamma)
    added = gaussians.raised_by(left) if gamma is None else squares.new_tensor(gamma)
    if (largest * 2**-LOST_BITS > squares + added.minimum(squares.max())).any():
        return True
    shrunk = largest * 2**-SHRUNK_BITS > squares
    if not shrunk.any():
        return False
    # A column far from zero, such as a latitude, holds all that it tells in its last digits.
    matrix = left.gram.clone()
    if gamma is None:
        matrix.addmm_((left.sums / left.counts.clamp(min=1)[:, None]).T, left.sums, alpha=-1)
    matrix.diagonal().add_(added - largest * shrunk * 2**-NARROW_BITS)
    matrix.diagonal().masked_fill_(squares == 0, 1)  # no rounding is left in those
    return bool(torch.linalg.cholesky_ex(matrix).info)


def _ruined(why: str) -> FclkitError:
    return FclkitError(
        f"The sums to be removed are {why}. Make a new model from the other uploads. "
        "With `fclkit client --grid`, every removal is exact."
    )


def _peaks(model: Model) -> list[int]:
    """Sums of squares only grow between removals, so each removal sees the latest peak."""
    squares = model.statistics.gram.diagonal().numpy()
    now = np.where(squares > 0, np.frexp(squares)[1], NO_PEAK)
    return np.maximum(now, model.peaks or NO_PEAK).tolist()


def _negated(whole: Statistics) -> Statistics:
    if isinstance(whole, ClassStatistics):
        whole = replace(whole, squares=tuple(-own for own in whole.squares))
    return replace(whole, gram=-whole.gram, sums=-whole.sums, counts=-whole.counts)


def _zeroed(whole: Statistics, features: Tensor) -> Statistics:
    both = features | features[:, None]
    if isinstance(whole, ClassStatistics) and whole.squares:
        width = len(unpack(whole.squares[0]))
        mask = pack(both[:width, :width])
        whole = replace(whole, squares=tuple(own.masked_fill(mask, 0) for own in whole.squares))
    gram, sums = whole.gram.masked_fill(both, 0), whole.sums.masked_fill(features, 0)
    return replace(whole, gram=gram, sums=sums)

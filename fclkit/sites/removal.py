"""Taking an upload's sums out of a model again, so that the file keeps nothing of it."""

from dataclasses import replace

import torch
from torch import Tensor

from fclkit.afcl.sums import Statistics
from fclkit.closed_form import gaussians
from fclkit.closed_form.arrangement import label_texts, relabelled
from fclkit.closed_form.triangles import pack, unpack
from fclkit.errors import FclkitError
from fclkit.sites import matching
from fclkit.sites.model import Model, Upload
from fclkit.sites.soundness import flaw

# Sums with their remainder have 106 bits. The rest is a margin for earlier removals, of which
# the file keeps no record.
BITS = 80
LEFT_BITS = 27  # at least: about eight digits
NARROW_BITS = 9  # the same for any combination of features: about three
NOISE_BITS = 5  # a sum of squares that is left with fewer is rounding


def subtracted(model: Model, upload: Upload) -> Model:
    """Less the upload's sums, and less any class that only it held."""
    is_unnamed = bool(model.columns and not upload.columns)
    unnamed = model.unnamed_rows - (upload.statistics.rows if is_unnamed else 0)
    model, own = matching.aligned(model, upload)
    model = model.plus(-own)
    # A copy with or without column names has the same id, but may be matched in another order.
    if not 0 <= unnamed <= model.statistics.rows:
        raise FclkitError(
            "An upload has the sums of one in the model, but only one of the two has column "
            "names. Give the very file that was added."
        )
    labels, its_own = model.statistics.labels.tolist(), set(label_texts(own.labels))
    held = model.statistics.sums.any(dim=1) if model.privacy else model.statistics.counts
    classes = zip(label_texts(model.statistics.labels), held, strict=True)
    kept = [at for at, (text, count) in enumerate(classes) if count or text not in its_own]
    model = matching.changed(model, lambda part: relabelled(part, labels, kept))
    return model.but(unnamed_rows=unnamed)


def settled(model: Model, before: Model) -> Model:
    """After the last subtraction: without leftovers of rounding, or refused if they swamp it."""
    squares = model.statistics.diagonal
    if model.is_empty:
        model = matching.changed(model, matching.emptied).but(accurate_bits=None)
    elif not model.recipe.is_exact:
        rounding = before.statistics.diagonal * 2.0 ** -(model.accurate_bits or BITS)
        model = _zeroed(model, squares <= rounding * 2**NOISE_BITS)
        if _is_swamped(model, rounding):
            raise _ruined("so much larger than the rest that rounding would swamp it")
        if model.accurate_bits:
            shrunk = before.statistics.diagonal / (squares.clamp(min=0) + _floor(model))
            lost = max(shrunk.nan_to_num(1).log2().max().item(), 0.01)
            model = model.but(accurate_bits=model.accurate_bits - lost)
    if problem := flaw(model.statistics, model.recipe, model.has_lost_precision):
        raise _ruined(f"such that no data could give the rest, since {problem}")
    if sum(entry.rows for entry in model.ledger) == model.statistics.rows:  # none came from Python
        model = matching.plain(model)
    if model.unnamed_rows == model.statistics.rows:  # the names came with the leavers
        standardise = None if model.columns and model.standardise else model.standardise
        return model.but(columns=None, categories=[], unnamed_rows=0, standardise=standardise)
    return matching.without_unused_columns(model)


def _floor(model: Model) -> Tensor:
    """What the solver adds to each sum of squares, below which rounding does no harm."""
    squares = model.statistics.diagonal
    if model.standardise:  # only a column that is now all zeros has no scale of its own
        return (squares == 0).double()
    if not model.recipe.has_gamma:
        return gaussians.raised_by(model.statistics)
    gamma = 1.0 if isinstance(model.gamma, str) else model.gamma
    return squares.max().clamp(max=gamma).expand_as(squares)


def _is_swamped(model: Model, rounding: Tensor) -> bool:
    left, floor = model.statistics, _floor(model)
    if (rounding * 2**LEFT_BITS > left.diagonal + floor).any():
        return True
    # A column far from zero, such as a latitude, holds all that it tells in its last digits.
    shrunk = rounding * 2**45 > left.diagonal
    scatter = left.gram.addmm(
        (left.sums / left.counts.clamp(min=1)[:, None]).T, left.sums, alpha=-1
    )
    scatter.diagonal().add_(floor - rounding * 2**NARROW_BITS)
    judged = shrunk & (left.diagonal > 0)
    return bool(torch.linalg.cholesky_ex(scatter[judged][:, judged]).info)


def _ruined(why: str) -> FclkitError:
    return FclkitError(
        f"The sums to be removed are {why}. Make a new model from the other uploads. "
        "With `fclkit client --grid`, every removal is exact."
    )


def _zeroed(model: Model, features: Tensor) -> Model:
    both = features | features[:, None]

    def square(own: Tensor) -> Tensor:
        matrix = unpack(own)
        return pack(matrix.masked_fill_(both[: len(matrix), : len(matrix)], 0))

    def zeroed(part: Statistics) -> Statistics:
        gram, sums = part.gram.masked_fill(both, 0), part.sums.masked_fill(features, 0)
        squares = {label: square(own) for label, own in part.squares.items()}
        return replace(part, gram=gram, sums=sums, squares=squares)

    return matching.changed(model, zeroed) if features.any() else model

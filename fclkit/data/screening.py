"""The checks that every `Dataset` meets, whether it was loaded or built from arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fclkit._utils.limits import check_size
from fclkit.data.dataset import ROWWISE, Dataset
from fclkit.data.names import require_distinct, tidy
from fclkit.data.numbering import numbers_patients, numbers_rows
from fclkit.errors import FclkitError

NARROW = 32  # no backbone gives fewer features
CLEAN = 0.1  # labels change this seldom, against chance, along numbers that give them away
TRIAL_ROWS = 1000  # on which arrays are tried both as they are and as a table
CLEAR_GAIN = 0.05  # in accuracy, for which the paper's model is given up


def for_experiment(data: Dataset) -> Dataset:
    """The data as methods are trained and scored on it, or an error that says why they cannot."""
    require_sound(data)
    if len(classes := np.unique(data.train_y)) < 2:
        found = f"only the class {classes.item()!r}" if len(classes) else "no rows"
        raise FclkitError(
            f"The training part of {data.title} has {found}, so a score would say nothing. An "
            "experiment needs two classes or more. Check that label= names the right column or "
            "level of folders."
        )
    return with_columns(data)


def require_sound(data: Dataset) -> None:
    """Refuse arrays that do not fit together, or that hold what no method can learn from."""
    if not isinstance(data, Dataset):
        raise FclkitError(
            f"A scenario takes a Dataset, not a {type(data).__name__}. Get one from "
            "fclkit.load(name or path), or from fclkit.Dataset(train_x, train_y, test_x, test_y)."
        )
    for part in ("train", "test"):
        x, y = getattr(data, f"{part}_x"), getattr(data, f"{part}_y")
        is_matrix = isinstance(x, np.ndarray) and x.ndim == 2 and x.shape[1] > 0
        if not (is_matrix and x.dtype.kind in "biuf"):
            raise FclkitError(
                f"{part}_x must be a NumPy matrix of numbers, a sample to a row. "
                "Use np.asarray(x, float).reshape(len(x), -1)."
            )
        if not (isinstance(y, np.ndarray) and y.dtype.kind in "biufU" and y.ndim == 1):
            raise FclkitError(
                f"{part}_y must be a NumPy vector of integers or strings. Use np.array(y.tolist())."
            )
        width = len(data.columns) if data.columns else data.train_x.shape[1]
        if x.shape != (len(y), width):
            raise FclkitError(
                f"{part}_x has shape {x.shape}. It needs a row for each of the {len(y)} labels in "
                f"{part}_y, and the {width} features of {'columns' if data.columns else 'train_x'}."
            )
        for name in (f"{part}_{kind}" for kind in ROWWISE):
            if (values := getattr(data, name, None)) is not None and len(values) != len(y):
                raise FclkitError(
                    f"{name} has {len(values):,} entries, but {part}_y has {len(y):,}. If you "
                    "change the rows, change both alike."
                )
        require_finite(x, f"{part}_x")
        require_whole(y, f"{part}_y")
    if len(data.test_y) and (data.train_y.dtype.kind == "U") != (data.test_y.dtype.kind == "U"):
        raise FclkitError(
            "One of train_y and test_y holds text, and the other numbers. Give both one type."
        )
    vars(data).pop("classes", None)  # the labels may have been edited in place
    check_size(width, len(data.classes))
    require_distinct(map(str, data.classes.tolist()), data.name)


def require_finite(x: np.ndarray, name: str, start: int = 0) -> None:
    """`start` is the number of the first row."""
    if not np.isfinite(x).all():
        row, column = np.argwhere(~np.isfinite(x))[0]
        raise FclkitError(
            f"{name}[{start + row}, {column}] is {x[row, column]}. Fill in row {start + row}, or "
            "remove it."
        )


def require_whole(y: np.ndarray, name: str) -> None:
    if y.dtype.kind == "f" and len(wrong := np.flatnonzero(~np.isfinite(y) | (y != y.round()))):
        raise FclkitError(
            f"{name}[{wrong[0]}] is {y[wrong[0]]}. Labels must be whole numbers or text."
        )


def with_columns(data: Dataset) -> Dataset:
    """Arrays as a table, whose columns the methods standardise, unless they are like features."""
    if data.columns is not None or data.is_standardised:
        return data
    for at, values, changes in _telling_columns(data):
        # A measurement may be as distinct as row numbers, but does not part the classes as cleanly.
        is_numbered = numbers_rows(np.sort(values)) or numbers_patients(values)
        if numbers_rows(values) or (is_numbered and changes < CLEAN):
            raise FclkitError(
                f"In {data.name}, train_x[:, {at}] looks like the numbers of rows or patients, and "
                f"gives the labels away. Remove it from both parts, as with numpy.delete(x, {at}, "
                "axis=1). If it really is a feature, name the columns, as in fclkit.Dataset(..., "
                "columns=names), or save them as a CSV file and use keep=."
            )
    is_ours = data.backbone != "none" or data.train_blocks is not None
    if is_ours or not (reason := _reason_for_table(data.train_x, data.train_y)):
        return data
    note = f"The columns of {data.name} {reason}, so they are standardised, as a table's are."
    names = tuple(str(at + 1) for at in range(data.train_x.shape[1]))
    return replace(data, columns=names, notes=(*data.notes, note))


def unlike_features(ranges: np.ndarray, means: np.ndarray, variances: np.ndarray) -> str:
    """Why a model without an intercept, or with one penalty, would do badly on these columns."""
    is_narrow, offset = len(ranges) < NARROW, np.square(means).sum()
    if not len(ranges := ranges[ranges > 0]):
        return ""
    usual = np.median(ranges)
    if ranges.max() > (10 if is_narrow else 100) * usual or (is_narrow and _has_small(ranges)):
        return "differ widely in size"
    if not is_narrow and abs(offset + variances.sum() - 1) < 0.05:  # rows of length 1
        return ""
    if not 1 / np.sqrt(len(ranges)) < usual < 100:
        return f"vary by about {usual:.2g}, which is far from 1"
    return "lie far from 0" if offset > (2 if is_narrow else 100) * variances.sum() else ""


def _has_small(ranges: np.ndarray) -> bool:
    varying = ranges[ranges > 0]
    return len(varying) > 0 and bool(varying.min() < np.median(varying) / 10)


def _reason_for_table(x: np.ndarray, y: np.ndarray) -> str:
    rows = np.random.default_rng(0).permutation(len(x))[:TRIAL_ROWS]
    some, ranges = x[rows].astype(float), x.max(axis=0).astype(float) - x.min(axis=0)
    means, variances = some.mean(axis=0), some.var(axis=0)
    if reason := unlike_features(ranges, means, variances):
        return reason
    # A backbone's features too may have small columns, or no offset to serve as an intercept.
    is_doubtful = _has_small(ranges) or np.square(means).sum() < 10 * variances.mean()
    if is_doubtful and _gains_as_table(some, y[rows], len(x)):
        return "would hide the classes in their own units"
    return ""


def _gains_as_table(x: np.ndarray, y: np.ndarray, total: int) -> bool:
    """Whether ridge regression does clearly better on standardised columns and an intercept.

    `x` is a sample of `total` rows. Each row is predicted from the others, in closed form.
    """
    targets = y[:, None] == np.unique(y)

    def hits(features: np.ndarray) -> np.ndarray:
        u, singular, _ = np.linalg.svd(features, full_matrices=False)
        found = []
        for gamma in np.logspace(0, 4, 5) * len(x) / total:
            shrunk = u * (singular**2 / (singular**2 + gamma))
            scores = shrunk @ (u.T @ targets) - (shrunk * u).sum(axis=1, keepdims=True) * targets
            found.append(targets[np.arange(len(x)), scores.argmax(axis=1)])
        return max(found, key=np.sum).astype(int)

    varying = x[:, np.ptp(x, axis=0) > 0]
    standard = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    intercept = np.full(len(x), 1e5)  # so large that no penalty shrinks it
    as_table = hits(np.c_[standard, intercept])
    gains, guessed = as_table - hits(x), len(x) / targets.shape[1]
    is_clear = gains.sum() > max(CLEAR_GAIN * len(x), 3 * np.linalg.norm(gains))  # McNemar's test
    # On noise, leaving a row out does worse than guessing, which is no gain for the other side.
    return bool(is_clear and as_table.sum() > guessed + 3 * np.sqrt(guessed))


def require_no_patient_numbers(data: Dataset, kept: Sequence[str]) -> None:
    """A table's reader passes over row numbers, but cannot tell those that repeat from features."""
    for at, values, changes in _telling_columns(data) if data.columns else ():
        name = (data.columns or ())[at]
        is_kept = name.casefold() in (tidy(other).casefold() for other in kept)
        if changes < CLEAN and numbers_patients(values) and not is_kept:
            raise FclkitError(
                f"In {data.name}, the column {name!r} looks like the numbers of patients, and "
                f"gives the labels away. Add group={name!r}, which keeps each one's rows on one "
                f"side of the split, or keep={name!r} if it really is a feature."
            )


def _telling_columns(data: Dataset) -> Iterator[tuple[int, np.ndarray, float]]:
    """Columns of whole numbers in whose order the labels change less than half as often as chance.

    Each comes with its place, its values, and that ratio.
    """
    some = data.train_x[:: max(len(data.train_x) // 100, 1)].astype(float)
    is_whole = (some == some.round()).all(axis=0) & (np.ptp(some, axis=0) > 1)
    codes = np.unique(np.concatenate([data.train_y, data.test_y]), return_inverse=True)[1]
    chance = 1 - np.square(np.bincount(codes) / len(codes)).sum()
    for at in np.flatnonzero(is_whole & (some.shape[1] > 1)).tolist():
        values = np.concatenate([data.train_x[:, at], data.test_x[:, at]]).astype(float)
        if np.ptp(values) >= len(codes) / 50 and (values == values.round()).all():
            changes = np.mean(np.diff(codes[np.argsort(values, kind="stable")]) != 0)
            if changes < chance / 2:
                yield at, values, changes / chance

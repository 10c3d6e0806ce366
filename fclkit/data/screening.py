"""The checks that every `Dataset` meets, whether it was loaded or built from arrays."""

from dataclasses import replace

import numpy as np

from fclkit._utils.limits import check_size
from fclkit.data.dataset import Dataset
from fclkit.data.names import require_distinct
from fclkit.data.numbering import numbers_rows
from fclkit.errors import FclkitError

ROWWISE = ("client", "task", "group", "domain", "blocks")  # besides x and y
NARROW = 32  # no backbone gives fewer features
STRAYS = 0.02  # the share of a backbone's features that may be all but constant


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
        if not (isinstance(x, np.ndarray) and x.dtype.kind in "biuf" and x.ndim == 2):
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
    if data.columns is not None:
        return data
    _require_no_row_numbers(data)
    is_ours = data.backbone != "none" or data.train_blocks is not None
    if is_ours or not (reason := _unlike_features(data.train_x)):
        return data
    note = f"The columns of {data.name} {reason}, so they are standardised, as a table's are."
    names = tuple(str(at + 1) for at in range(data.train_x.shape[1]))
    return replace(data, columns=names, notes=(*data.notes, note))


def _unlike_features(x: np.ndarray) -> str:
    """Why a model without an intercept, or one penalty for all columns, would do badly on `x`."""
    ranges = x.max(axis=0).astype(float) - x.min(axis=0)
    if not len(ranges := ranges[ranges > 0]):
        return ""
    usual, is_narrow = np.median(ranges), x.shape[1] < NARROW
    factor = 10 if is_narrow else 100
    if ranges.max() > factor * usual or np.mean(ranges < usual / factor) > STRAYS:
        return "differ widely in size"
    # Rows of length 1, as many encoders give, stay well above the lower bound.
    if not 1 / np.sqrt(len(ranges)) < usual < 100:
        return f"vary by about {usual:.2g}, which is far from 1"
    if is_narrow and np.square(x.mean(axis=0, dtype=float)).sum() > 2 * x.var(0, float).sum():
        return "are few, and lie far from 0"
    return ""


def _require_no_row_numbers(data: Dataset) -> None:
    """Columns have no names here, so one is refused only if it does give the labels away."""
    top, y = data.train_x[:100].astype(float), np.concatenate([data.train_y, data.test_y])
    whole = np.flatnonzero((top == top.round()).all(axis=0) & (top.shape[1] > 1))
    codes = np.unique(y, return_inverse=True)[1]
    chance = np.square(np.bincount(codes) / len(y)).sum()  # that two rows have one label
    for at in whole:
        values = np.concatenate([data.train_x[:, at], data.test_x[:, at]]).astype(float)
        if np.ptp(values) < len(y) / 50 or (values != values.round()).any():
            continue
        order = np.argsort(values, kind="stable")
        changes = np.mean(np.diff(codes[order]) != 0)
        # A measurement may be as distinct as row numbers, but does not part the classes as cleanly.
        most = 0.5 if numbers_rows(values) else 0.1 if numbers_rows(values[order]) else 0
        if changes < most * (1 - chance):
            raise FclkitError(
                f"In {data.name}, train_x[:, {at}] looks like the numbers of rows or patients, and "
                f"gives the labels away. Remove it from both parts, as with numpy.delete(x, {at}, "
                "axis=1). If it really is a feature, name the columns, as in fclkit.Dataset(..., "
                "columns=names), or save them as a CSV file and use keep=."
            )

"""What the constructors of a scenario have in common."""

from typing import Any

import numpy as np

from fclkit._utils.checks import Tasks, check
from fclkit.data.dataset import Dataset
from fclkit.errors import FclkitError


def check_data(data: Dataset) -> None:
    """`load` gives sound data, but a `Dataset` may also be built by hand."""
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
        if x.shape != (len(y), data.train_x.shape[1]):
            raise FclkitError(
                f"{part}_x has shape {x.shape}. It needs a row for each of the {len(y)} labels "
                f"in {part}_y, and the {data.train_x.shape[1]} features of train_x."
            )


def count_tasks(tasks: int | None, data: Dataset) -> int:
    default = min(5, len(np.unique(data.train_y)))
    return check("tasks", default if tasks is None else tasks, Tasks)


def rows_of_classes(data: Dataset, classes: np.ndarray) -> np.ndarray:
    """The test rows that have one of these labels."""
    return np.flatnonzero(np.isin(data.test_y, classes))


def domains_of(data: Dataset, part: str) -> np.ndarray:
    """The domain of each row of the "train" or "test" part."""
    if (domains := getattr(data, f"{part}_domain")) is None:
        raise FclkitError(
            f"{data.name} has no domains for its {part} rows. Name a table's column with domain=, "
            "or load folders laid out as DOMAIN/CLASS/IMAGE with label=inner."
        )
    return domains


def plain(**keywords: Any) -> dict[str, Any]:
    """A constructor's keywords as JSON can hold them, for `Scenario.parameters`."""
    return {name: np.asarray(value).tolist() for name, value in keywords.items()}

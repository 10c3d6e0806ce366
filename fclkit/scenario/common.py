"""What the constructors of a scenario have in common."""

from typing import Any

import numpy as np

from fclkit._utils.checks import Tasks, check
from fclkit.data.dataset import Dataset
from fclkit.errors import FclkitError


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

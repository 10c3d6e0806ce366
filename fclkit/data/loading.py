"""From a name or a path to a `Dataset`."""

from pathlib import Path

import numpy as np

from fclkit.data.dataset import Dataset, held_out
from fclkit.data.names import check_dataset
from fclkit.files import StrPath


def load(
    dataset: StrPath,
    backbone: str = "auto",
    *,
    label: str | None = None,
    device: str = "auto",
    seed: int = 0,
) -> Dataset:
    dataset = check_dataset(dataset)
    if dataset == "digits":
        from sklearn.datasets import load_digits

        x, y = load_digits(return_X_y=True)
        x, test = (x / 16).astype(np.float32), held_out(y, 0.2, 0)
        return Dataset(
            x[~test], y[~test], x[test], y[test], name="digits", backbone="pixels",
            class_names=tuple("0123456789"), image_shape=(8, 8),
        )  # fmt: skip
    with np.load(dataset) as file:
        return Dataset(
            file["train_x"].astype(np.float32), file["train_y"].astype(np.int64),
            file["test_x"].astype(np.float32), file["test_y"].astype(np.int64),
            name=Path(dataset).name, class_names=tuple(file["classes"].tolist()),
        )  # fmt: skip

"""NumPy's special arrays as plain ones."""

from typing import Any

import numpy as np

from fclkit.errors import FclkitError


def plain_array(values: Any, name: str) -> np.ndarray:
    """An `ndarray` that torch can take, without a copy if it is one. A masked cell is refused."""
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        place = np.argwhere(values.mask)[0].tolist()
        raise FclkitError(f"{name}{place} is masked. Fill in row {place[0]}, or remove it.")
    array = np.asarray(values)
    if array.dtype.type is np.longdouble:
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

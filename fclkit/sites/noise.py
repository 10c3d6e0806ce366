"""The noise that a real site adds. It comes from OpenDP, whose sampler is exact and has no seed."""

from collections.abc import Callable

import numpy as np

from fclkit.errors import FclkitError

Draw = Callable[[np.ndarray, float], np.ndarray]


def discrete_gaussian() -> Draw:
    """A function that adds noise of a given deviation to a vector of integers."""
    try:
        import opendp.prelude as dp
    except ImportError:
        raise FclkitError(
            "afcl-private takes its noise from OpenDP, which is not installed. "
            "Run: pip install 'fclkit[private]'"
        ) from None
    dp.enable_features("contrib")
    integers = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T="f64")

    def draw(values: np.ndarray, scale: float) -> np.ndarray:
        return np.array(dp.m.make_gaussian(*integers, scale=scale)(values), np.int64)

    return draw

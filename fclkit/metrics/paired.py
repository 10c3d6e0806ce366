"""The interval of a difference between two methods, paired by seed and by test row."""

import math

import numpy as np
from scipy import special

LEVEL = 0.95
FEWEST_SEEDS = 3


def interval(differences: np.ndarray, row_error: float = 0) -> tuple[float, float]:
    """For the mean of the seeds' `differences`, or NaN if there are too few to trust one.

    It is Student's interval, widened by `row_error`, the standard error from the test rows.
    """
    if (seeds := len(differences)) < FEWEST_SEEDS:
        return math.nan, math.nan
    seed_error, upper = differences.std(ddof=1) / math.sqrt(seeds), (1 + LEVEL) / 2
    t, z = special.stdtrit(seeds - 1, upper), special.ndtri(upper)
    half = math.hypot(t * seed_error, z * row_error)
    return differences.mean() - half, differences.mean() + half


def row_error(wins: np.ndarray, weights: np.ndarray) -> float:
    """The standard error, in points, that the draw of the test rows gives a difference.

    `wins` is 1 for each row that only the first method gets right, −1 where only the second does,
    and 0 elsewhere, or a mean of those over seeds. The `weights` of the rows add up to 1.

    As in Bonett and Price's interval for paired proportions, each method is granted one more win.
    Otherwise a handful of rows would settle the matter, where McNemar's exact test needs six.
    """
    spread = np.square(weights * (wins - weights @ wins)).sum()
    return 100 * math.sqrt(spread + 2 * weights.max() ** 2)

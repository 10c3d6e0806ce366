"""Telling a column of row numbers from a feature. In sorted data it gives the labels away."""

from collections.abc import Sequence

import numpy as np
from scipy.special import pdtr

DISTINCT = 0.9  # the share of distinct values, which leaves room for a few repeated rows
FEWEST_RUNS = 20  # of one length, as in 1, 1, 2, 2, …; fewer may be the levels of an experiment
FEWEST_ROWS = 8  # by which a column's values are judged
CHANCE = 0.003  # just above that of 8 draws from 8 values being distinct


def numbers_rows(values: Sequence[float] | np.ndarray) -> bool:
    """Whether whole numbers are in order, or lie too close together to be distinct by chance."""
    counts = np.unique(values, return_counts=True)[1]
    if len(counts) < FEWEST_ROWS:
        return False
    if is_sorted(values):
        is_even = len(counts) >= FEWEST_RUNS and np.ptp(counts[1:-1]) == 0
        return bool(is_even or len(counts) >= DISTINCT * len(values))
    # How likely so few repeats are among draws from this range.
    span = np.ptp(values) + 1
    expected = len(values) + span * np.expm1(len(values) * np.log1p(-1 / span))
    if len(counts) < len(values):
        return bool(pdtr(len(values) - len(counts), expected) < CHANCE**3)
    return bool(np.prod(1 - np.arange(len(values)) / span) < CHANCE)


def numbers_patients(values: np.ndarray) -> bool:
    """Whether whole numbers leave hardly a gap, and each has but a few rows, as a patient does."""
    count = len(np.unique(values))
    return bool(count >= max(FEWEST_RUNS, DISTINCT * np.ptp(values), len(values) / 20))


def is_sorted(values: Sequence[float] | np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

import fclkit
from fclkit import FclkitError


def frame(**by_method):
    """From each method's accuracies by α and seed."""
    return pd.DataFrame(
        {"run": f"{alpha}-{seed}", "method": name, "label": name.upper(), "alpha": alpha}
        | {"seed": seed, "accuracy": value}
        for name, by_alpha in by_method.items()
        for alpha, values in by_alpha.items()
        for seed, value in enumerate(values)
    )


@given(st.integers(0, 2**16), st.integers(3, 9))
def test_the_interval_is_scipys_whatever_the_rows_order(seed, seeds):
    a, b = np.random.default_rng(seed).normal(50, 2, (2, seeds))
    results = frame(a={1: a}, b={1: b}).sample(frac=1, random_state=seed)
    (row,) = fclkit.compare(results, "a", "B").itertuples()
    assert (row.low, row.high) == pytest.approx(tuple(ttest_rel(a, b).confidence_interval()))


def test_each_condition_has_its_own_verdict():
    a = {0.1: [10, 50, 90], 0.2: [10, 50, 90], 0.5: [10, 50, 90], 1: [10, 50, 90]}
    b = {0.1: [9, 49.1, 89], 0.2: [12, 52, 92], 0.5: [5, 55, 90], 1: [0, 0]}
    found = fclkit.compare(frame(a=a, b=b), "a", "b")
    assert found.verdict.to_dict() == {
        0.1: "A is higher",
        0.2: "B is higher",
        0.5: "cannot be told apart",
        1: "too few seeds: run at least 3",
    }
    assert found.seeds.tolist() == [3, 3, 3, 2]
    assert found.loc[1, ["low", "high"]].isna().all()


def test_what_cannot_be_paired_is_refused():
    results = frame(a={1: [1, 2, 3]}, b={1: [1, 2, 4]}, c={2: [1, 2, 3]})
    with pytest.raises(FclkitError, match="two results for one seed"):
        fclkit.compare(pd.concat([results, results[:1].assign(accuracy=9)]), "a", "b")
    with pytest.raises(FclkitError, match="no common seed"):
        fclkit.compare(results, "a", "c")
    with pytest.raises(FclkitError, match="'d'"):
        fclkit.compare(results, "a", "d")
    with pytest.raises(FclkitError, match="DataFrame"):
        fclkit.compare({}, "a", "b")


def test_a_mere_repeat_counts_once():
    results = frame(a={1: [1, 2, 3]}, b={1: [1, 2, 4]})
    assert fclkit.compare(pd.concat([results] * 2), "a", "b").seeds.tolist() == [3]

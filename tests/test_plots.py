from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from fclkit import FclkitError, catalog, plots


def test_each_built_in_method_has_its_own_colour_which_its_two_forms_share():
    names = [name for name in catalog.METHODS if not name.endswith("-paper")]
    assert len({plots.colour(name) for name in names}) == len(names)
    assert plots.colour("glfc-paper") == plots.colour("glfc")
    assert plots.look("glfc-paper") != plots.look("glfc")


def test_against_draws_means_and_deviations_and_pools_no_other_parameter():
    rows = [
        {"method": "m", "label": "M", "alpha": alpha, "tasks": tasks, "seed": seed}
        | {"accuracy": 100 * alpha + tasks + 2 * seed}
        for alpha, tasks, seed in product((0.5, 0.05), (5, 10), range(3))
    ]
    ax = plots.against(pd.DataFrame(rows), "alpha", "accuracy", Figure().subplots())
    five, ten = ax.containers
    assert (five.get_label(), ten.get_label()) == ("M, tasks=5", "M, tasks=10")
    assert five.lines[0].get_xydata().tolist() == [[0.05, 12], [0.5, 57]]
    assert ten.lines[2][0].get_segments()[0][:, 1].tolist() == [15, 19]
    with pytest.raises(FclkitError, match="'alpha'"):
        plots.against(pd.DataFrame(rows), "alpah", ax=ax)


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=1, unique=True))
def test_the_frontier_is_what_nothing_dominates(points):
    results = {point: {"bytes_sent": point[0], "accuracy": point[1]} for point in points}
    free = [p for p in points if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)]
    assert plots.on_frontier(results) == sorted(free)


def test_a_users_name_reaches_the_legend_as_text_and_undefined_values_are_gaps():
    figure = Figure(layout="constrained")
    results = {"mine": {"label": r"_a $\oops$", "retention": [None, 50]}}
    ax = plots.legend(plots.curves(results, "retention", figure.subplots()))
    figure.draw_without_rendering()
    assert len(figure.legends[0].texts) == 1
    np.testing.assert_equal(ax.lines[0].get_xydata(), [[1, np.nan], [2, 50]])


def test_holdings_shows_shares_of_each_class():
    parts = [np.array([0, 2]), np.array([1])]
    ax = plots.holdings(["a", "a", "b"], parts, ["b", "a"], Figure().subplots())
    assert ax.images[0].get_array().tolist() == [[100, 50], [0, 50]]


def test_a_class_without_training_rows_gets_an_empty_column():
    ax = plots.holdings(["a", "c"], [np.array([0, 1])], list("abcd"), Figure().subplots())
    assert ax.images[0].get_array().tolist() == [[100, 0, 100, 0]]


def test_a_parameter_may_mix_numbers_and_words():
    runs = {"method": "afcl", "label": "AFCL", "seed": 0, "gamma": [1, "auto"], "accuracy": [7, 9]}
    ax = plots.against(pd.DataFrame(runs), "gamma", ax=Figure().subplots())
    assert ax.lines[0].get_ydata().tolist() == [7, 9]

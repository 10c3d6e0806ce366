import numpy as np
from matplotlib.figure import Figure

from fclkit import catalog, plots


def test_each_built_in_method_has_its_own_colour_and_marker():
    for key in ("color", "marker"):
        assert len({plots.look(name)[key] for name in catalog.METHODS}) == len(catalog.METHODS)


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

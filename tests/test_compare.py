import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, ttest_rel

import fclkit
from fclkit import FclkitError
from fclkit.experiment.identity import rows_right
from fclkit.reporting import figures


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
    with pytest.raises(FclkitError, match="no results"):
        fclkit.compare(results[:0], "a", "b")
    with pytest.raises(FclkitError, match="DataFrame"):
        fclkit.compare({}, "a", "b")


def test_a_mere_repeat_counts_once():
    results = frame(a={1: [1, 2, 3]}, b={1: [1, 2, 4]})
    assert fclkit.compare(pd.concat([results] * 2), "a", "b").seeds.tolist() == [3]


def with_rows(labels, **wrong):
    """Three seeds of methods that get these rows wrong, whatever the seed."""
    rows = []
    for name, missed in wrong.items():
        right = ~np.isin(range(len(labels)), missed)
        balanced = np.mean([right[labels == each].mean() for each in set(labels)])
        row = {"accuracy": 100 * right.mean(), "balanced_accuracy": 100 * balanced, "test_set": ""}
        row |= rows_right(labels, np.where(right, labels, -1), labels.max() + 1)
        rows += [{"method": name, "label": name, "seed": seed} | row for seed in range(3)]
    return pd.DataFrame(rows)


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (1, 0), (5, 0), (6, 0), (9, 3), (30, 12)])
def test_equal_seeds_leave_mcnemars_exact_verdict(wins, losses):
    results = with_rows(np.arange(359) % 10, a=range(100, 100 + losses), b=range(wins))
    (row,) = fclkit.compare(results, "a", "b").itertuples()
    differs = wins > 0 and binomtest(wins, wins + losses).pvalue < 0.05
    assert row.verdict == ("a is higher" if differs else "cannot be told apart")
    assert row.low < row.difference < row.high


def test_the_interval_covers_the_truth_over_draws_of_the_test_set():
    rng, labels, covered = np.random.default_rng(0), np.arange(200) % 2, []
    for _ in range(40):
        a, b = (np.flatnonzero(rng.random(200) < error) for error in (0.1, 0.15))
        (row,) = fclkit.compare(with_rows(labels, a=a, b=b), "a", "b").itertuples()
        covered.append(row.low < 5 < row.high)
        assert row.high - row.low < 17
    assert sum(covered) >= 36


def test_a_rare_class_weighs_on_the_interval_of_balanced_accuracy():
    results = with_rows((np.arange(1000) < 10).astype(int), a=[], b=[0, 1])
    (row,) = fclkit.compare(results, "a", "b", "balanced_accuracy").itertuples()
    assert (row.difference, row.verdict) == (pytest.approx(10), "cannot be told apart")


def test_afcl_and_lda_on_the_digits_cannot_be_told_apart(digits, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "charts", lambda *_: ({}, False))
    scenarios = [fclkit.Scenario.class_incremental(digits, seed=seed) for seed in range(3)]
    runs = [fclkit.run(scenario, ["afcl", "lda"]) for scenario in scenarios]
    (row,) = fclkit.compare(runs, "afcl", "lda").itertuples()
    assert (row.verdict, row.covers) == ("cannot be told apart", "seeds and test rows")
    fclkit.tables(runs, tmp_path)
    lines = (tmp_path / "tables/bench_digits_scores.tex").read_text("utf-8").splitlines()
    marks = [line.split(" & ")[1][:7] for line in lines if line.startswith(("AFCL &", "LDA &"))]
    assert sorted(marks) == [r"\textbf", r"\underl"]

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fclkit
from fclkit import AFCL, FclkitError, Scenario
from fclkit.closed_form import penalty
from fclkit.closed_form.recipe import Recipe
from fclkit.estimator import RecursiveAFCL


def problem(rows, width, seed=0):
    generator = np.random.default_rng(seed)
    y = np.arange(rows) % 4
    return generator.normal(size=(4, width))[y] / 2 + generator.normal(size=(rows, width)), y


@pytest.mark.parametrize("shape", [(80, 6), (20, 50)], ids=["tall", "wide"])
def test_cross_validation_from_sums_is_that_from_the_hat_matrix(shape):
    X, y = problem(*shape)
    Y, gammas, expected = np.eye(4)[y], [1.0, 10.0, 1000.0], []
    for gamma in gammas:
        H = X @ np.linalg.solve(X.T @ X + gamma * np.eye(shape[1]), X.T)
        P = Y - (Y - H @ Y) / (1 - np.trace(H) / len(y))
        expected.append((Y * P).sum() / np.linalg.norm(Y) / np.linalg.norm(P))
    found = penalty.cross_validation(
        Recipe().summarise(torch.tensor(X), y), torch.tensor(gammas).double()
    )
    np.testing.assert_allclose(found, expected, atol=1e-8)


@given(st.integers(0, 1000), st.integers(2, 60), st.lists(st.integers(0, 30), max_size=6))
def test_any_split_and_order_chooses_one_gamma(seed, width, cuts):
    X, y = problem(30, width, seed)
    model = AFCL("auto")
    for rows in np.split(np.random.default_rng(seed).permutation(30), sorted(cuts)):
        model.partial_fit(X[rows], y[rows])
    assert model.gamma_ == AFCL("auto").fit(X, y).gamma_
    np.testing.assert_allclose(model.coef_, AFCL(model.gamma_).fit(X, y).coef_, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_auto_follows_the_units(unit):
    X, y = problem(40, 30)
    plain, scaled = (AFCL("auto").fit(X * by, y).gamma_ for by in (1, unit))
    assert scaled == pytest.approx(plain * unit**2)


@pytest.mark.parametrize("unit", [1e6, 1e9, 1e30])
def test_one_column_in_large_units_does_not_drown_the_others(unit):
    X, y = problem(40, 20)
    mixed = X * np.r_[np.ones(19), unit]
    gammas = 10 ** np.arange(-2, 4, 0.05)
    milder = Recipe().summarise(
        torch.tensor(X * np.r_[np.ones(19), 1e3]), y
    )  # as good as unpenalised
    expected = gammas[penalty.cross_validation(milder, torch.tensor(gammas)).argmax()]
    assert AFCL("auto").fit(mixed, y).gamma_ == pytest.approx(expected, rel=0.25)


def test_auto_stops_short_of_a_singular_system():
    X, y = problem(40, 5)
    twice = np.c_[X, 1e12 * X[:, :1], 1e12 * X[:, :1]]
    assert np.isfinite(AFCL("auto").fit(twice, y).coef_).all()


@pytest.mark.parametrize("X", [[[0.0, 0]], [[1.0, 2]], [[9e153]], np.eye(2), np.ones((2, 2))])
def test_auto_copes_with_next_to_no_data(X):
    assert np.isfinite(AFCL("auto").fit(X, range(len(X))).coef_).all()


def test_auto_reaches_the_experiment_but_not_the_printed_protocol(digits):
    scenario = Scenario.si_blurry(digits)
    run = fclkit.run(scenario, ["afcl", "joint", "lda"], gamma="auto")
    expected = AFCL("auto").fit(digits.train_x, digits.train_y)
    assert expected.gamma_ != 1
    for name in ("afcl", "joint"):
        np.testing.assert_allclose(run.weights[name], expected.coef_, atol=1e-10)
    with pytest.raises(FclkitError, match="cannot be auto"):
        fclkit.run(scenario, "afcl-recursive", gamma="auto")
    with pytest.raises(FclkitError, match="gamma must be"):
        RecursiveAFCL("auto").fit([[1]], [0])


def test_auto_is_near_the_best_gamma_with_ten_rows_a_class_of_cifar100(real_data):
    data = fclkit.load(real_data("cifar100-resnet18.npz"))
    X, y = data.train_x[::50], data.train_y[::50]
    auto, *fixed = (
        100 * AFCL(gamma).fit(X, y).score(data.test_x, data.test_y)
        for gamma in ("auto", 1, 10, 30, 100)
    )
    assert auto > max(fixed) - 1 > fixed[0]

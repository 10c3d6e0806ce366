import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fclkit
from fclkit import AFCL, FclkitError
from fclkit.afcl import sums
from fclkit.estimator import RecursiveAFCL

both = pytest.mark.parametrize("solver", [AFCL, RecursiveAFCL])


def problem(rows, width, seed=0):
    generator = np.random.default_rng(seed)
    return generator.normal(size=(rows, width)), generator.integers(0, 4, rows)


def ridge(X, y, gamma=1.0):
    Y = (y[:, None] == np.unique(y)).astype(float)
    weights = Ridge(alpha=gamma, fit_intercept=False).fit(X.astype(float), Y).coef_
    return weights.reshape(-1, X.shape[1])


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def federate(model, X, y, parts):
    for rows in parts:
        model.partial_fit(X[rows], y[rows])
    return model


@both
def test_a_case_by_hand(solver):
    model = solver(gamma=2).partial_fit([[1, 0]], ["b"]).partial_fit([[0, 2]], ["a"])
    assert model.classes_.tolist() == ["a", "b"]
    np.testing.assert_allclose(model.coef_, [[0, 2 / 6], [1 / 3, 0]], atol=1e-14)


@both
@pytest.mark.parametrize("shape", [(5000, 7), (20, 300)], ids=["tall", "wide"])
def test_weights_are_scikit_learns(solver, shape):
    X, y = problem(*shape)
    assert distance(solver(gamma=0.5).fit(X, y).coef_, ridge(X, y, 0.5)) < 1e-10


@both
@given(st.integers(0, 1000), st.lists(st.integers(0, 40), max_size=12), st.floats(0.01, 100))
def test_any_split_and_order_gives_one_model(solver, seed, cuts, gamma):
    X, y = problem(40, 6, seed)
    parts = np.split(np.random.default_rng(seed).permutation(40), sorted(cuts))
    assert distance(federate(solver(gamma), X, y, parts).coef_, ridge(X, y, gamma)) < 1e-8


@pytest.mark.parametrize(("solver", "bound"), [(AFCL, 1e-9), (RecursiveAFCL, 1e-7)])
def test_fifty_clients_on_cifar100(solver, bound, real_data):
    data = fclkit.load(real_data("cifar100-resnet18.npz"))
    parts = [rows for task in fclkit.Scenario.si_blurry(data, tasks=10).train for rows in task]
    model = federate(solver(), data.train_x, data.train_y, parts)
    assert distance(model.coef_, ridge(data.train_x, data.train_y)) < bound
    assert 100 * model.score(data.test_x, data.test_y) == pytest.approx(58.85, abs=0.02)


@pytest.mark.filterwarnings("ignore")
def test_it_is_a_scikit_learn_classifier():
    outcomes = check_estimator(AFCL(), on_fail=None)
    assert [o["check_name"] for o in outcomes if o["status"] == "failed"] == []
    assert sum(o["status"] == "passed" for o in outcomes) > 40


def test_it_works_in_a_searched_pipeline(digits):
    search = GridSearchCV(make_pipeline(StandardScaler(), AFCL()), {"afcl__gamma": [1, 1e7]}, cv=2)
    assert search.fit(digits.train_x, digits.train_y).best_params_ == {"afcl__gamma": 1}


@both
def test_labels_met_in_the_order_30_10_20_keep_their_values(solver):
    model = federate(solver(), np.eye(3), np.array([30, 10, 20]), [[0], [1], [2]])
    assert model.classes_.tolist() == [10, 20, 30]
    assert model.predict(np.eye(3)).tolist() == [30, 10, 20]


def test_torch_pandas_and_read_only_input_agree_with_numpy():
    X, y = problem(30, 4)
    frozen = X[::-1]
    frozen.flags.writeable = False
    for features, labels in [
        (torch.tensor(X, requires_grad=True), torch.tensor(y)),
        (pd.DataFrame(X, columns=list("abcd")), pd.Series(y.astype(str))),
        (frozen, pd.Categorical(y[::-1])),
        (X.tolist(), y.astype(np.uint64)),
    ]:
        assert distance(AFCL(standardise=False).fit(features, labels).coef_, ridge(X, y)) < 1e-12


@both
@pytest.mark.parametrize("step", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[np.nan, 1]], [7], "NaN"),
        ([[np.inf, 1]], [7], "infinity"),
        ([[1e200, 1]], [7], "overflow"),
        ([[1, 2, 3]], [7, 8], "features|one label a row"),
        ([[1, 2]], [7, 8], "1 rows and y has 2"),
        ([[1, 2]], [np.nan], "NaN"),
        ([[1, 2]], [None], "None"),
        ([[1, 2]], [0.5], "continuous"),
    ],
)
def test_bad_input_leaves_the_model_as_it_was(solver, step, X, y, message):
    model, untouched = (solver().fit(np.eye(2), [0, 1]) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        getattr(model, step)(X, y)
    for each in (model, untouched):
        each.partial_fit([[1, 1]], [0])
    assert model.classes_.tolist() == [0, 1]
    assert (model.coef_ == untouched.coef_).all()


def test_numbers_and_text_do_not_mix():
    with pytest.raises(FclkitError, match="mix numbers and text"):
        AFCL().partial_fit([[1]], [7]).partial_fit([[1]], ["7"])


@both
def test_empty_clients_change_nothing(solver):
    model = solver().partial_fit(np.empty((0, 2)), [])
    with pytest.raises(FclkitError, match="empty"):
        model.predict(np.eye(2))
    model.partial_fit(np.eye(2), ["a", "b"]).partial_fit(np.empty((0, 2)), []).partial_fit([], [])
    np.testing.assert_allclose(model.coef_, np.eye(2) / 2, atol=1e-14)
    with pytest.raises(FclkitError, match="at least one row"):
        model.fit(np.empty((0, 2)), [])


@both
def test_a_singular_system_names_gamma(solver):
    with pytest.raises(FclkitError, match="gamma"):
        solver(gamma=0).fit([[1, 2], [2, 4]], [0, 1])


@given(st.integers(0, 10_000), st.integers(2, 12))
def test_rounding_never_passes_a_singular_system(seed, width):
    with pytest.raises(FclkitError, match="gamma"):
        AFCL(gamma=0).fit(*problem(width - 1, width, seed))


def test_gamma_zero_is_least_squares_whatever_the_units():
    X, y = problem(50, 3)
    units = np.array([1e-9, 1, 1e9])
    assert distance(AFCL(gamma=0).fit(X * units, y).coef_ * units, ridge(X, y, 0)) < 1e-10


def test_partial_fit_solves_once_and_only_when_asked(monkeypatch):
    solves, solve = [], sums.ridge
    monkeypatch.setattr(sums, "ridge", lambda *args: solves.append(1) or solve(*args))
    X, y = problem(30, 4)
    model = federate(AFCL(), X, y, np.arange(30).reshape(10, 3))
    assert not solves
    model.predict(X), model.predict(X)
    assert len(solves) == 1
    assert distance(model.set_params(gamma=9).coef_, ridge(X, y, 9)) < 1e-12


def test_announced_classes_get_a_row_of_zeros():
    model = AFCL().partial_fit([[1.0]], [5], classes=[3, 5])
    assert model.classes_.tolist() == [3, 5]
    np.testing.assert_allclose(model.coef_, [[0], [0.5]])


def test_a_width_past_the_limit_is_refused_with_the_memory():
    with pytest.raises(FclkitError, match=r"limit of 16,384.*GiB"):
        AFCL().fit(np.zeros((1, 100_000)), [0])


@pytest.mark.parametrize("device", ["gpu", "cuda:99"])
def test_a_device_that_is_not_there_is_named(device):
    with pytest.raises(FclkitError, match=device):
        AFCL(device=device).fit([[1]], [0])


@pytest.mark.cuda
@both
def test_cuda_gives_the_cpus_model(solver):
    X, y = problem(600, 200)
    cpu, cuda = (
        federate(solver(device=device), X, y, np.arange(600).reshape(4, -1))
        for device in ("cpu", "cuda")
    )
    assert distance(cuda.coef_, cpu.coef_) < 1e-9
    assert (cuda.predict(X) == cpu.predict(X)).all()


@pytest.mark.cuda
def test_a_pickle_needs_no_card():
    X, y = problem(30, 4)
    model = AFCL(device="cuda").fit(X, y)
    stored = pickle.dumps(model)
    assert b"cuda:" not in stored
    assert distance(pickle.loads(stored).set_params(device="cpu").coef_, model.coef_) < 1e-9

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import fclkit
from fclkit import AFCL, FclkitError, Scenario
from fclkit._utils import limits
from fclkit.closed_form import gaussians

BLOCKS = {"2a": 2, "3a": 3, "3b": 2, "4a": 3, "4b": 2, "3b-2x2": 4}
both = pytest.mark.parametrize("method", ["afcl-plus", "afcl-plus-light"])


def problem(rows=120, classes=4, seed=0):
    generator = np.random.default_rng(seed)
    y = generator.integers(classes, size=rows)
    return generator.normal(size=(classes, 16))[y] + generator.normal(size=(rows, 16)), y


def mapped(X):
    parts = [np.sign(b) * np.sqrt(abs(b)) for b in (X[:, 2:5], X[:, 5:7], X[:, 7:10], X[:, 12:])]
    return np.hstack([part / np.linalg.norm(part, axis=1, keepdims=True) for part in parts])


def densities(X, y):
    """By SciPy, from the rows: the scores of afcl-plus-light, and those of afcl-plus."""
    F, light, plus = mapped(X), [], []
    means = np.array([F[y == c].mean(axis=0) for c in np.unique(y)])
    shared = np.cov((F - means[y]).T, bias=True)
    variances = shared.diagonal()
    shared += np.diag(0.5 * 12 / len(y) * np.maximum(variances, np.sort(variances)[5]))
    for c, mean in enumerate(means):
        own = 0.1 * np.cov(F[y == c, :8].T, bias=True) + 0.9 * shared[:8, :8]
        wide = multivariate_normal.logpdf(F, mean, shared)
        narrow, fine = (
            multivariate_normal.logpdf(F[:, :8], mean[:8], one) for one in (shared[:8, :8], own)
        )
        light.append(np.log(np.mean(y == c)) + wide)
        plus.append(np.log(np.mean(y == c)) + fine + (wide - narrow) / 2)
    return {"afcl-plus-light": np.transpose(light), "afcl-plus": np.transpose(plus)}


@both
def test_scores_are_scipys_log_densities_up_to_a_rows_constant(method):
    X, y = problem()
    found = AFCL(method=method, blocks=BLOCKS).fit(X, y).decision_function(X)
    assert np.ptp(found - densities(X, y)[method], axis=1).max() < 1e-9


def test_classes_off_the_shortlist_follow_in_the_shared_order(monkeypatch):
    monkeypatch.setattr(gaussians, "SHORTLIST", 2)
    X, y = problem(classes=6)
    light, plus = densities(X, y).values()
    order = np.argsort(-AFCL(method="afcl-plus", blocks=BLOCKS).fit(X, y).decision_function(X))
    rough = np.argsort(-light)
    assert (order[:, 2:] == rough[:, 2:]).all()
    first, second = np.take_along_axis(plus, order[:, :2], axis=1).T
    assert (first > second).all()
    assert (order[:, 0] != rough[:, 0]).any()


@both
@given(st.integers(0, 1000), st.lists(st.integers(0, 30), max_size=6), st.sampled_from([None, 1]))
def test_any_split_and_order_gives_one_model(method, seed, cuts, grid):
    X, y = problem(30, seed=seed)
    pooled, split = (AFCL(method=method, blocks=BLOCKS, grid=grid) for _ in range(2))
    for rows in np.split(np.random.default_rng(seed).permutation(30), sorted(cuts)):
        split.partial_fit(X[rows], y[rows])
    expected = pooled.fit(X, y).decision_function(X)
    np.testing.assert_allclose(split.decision_function(X), expected, atol=1e-8)
    assert not grid or split.fingerprint_ == pooled.fingerprint_


@both
def test_the_experiment_hands_over_the_blocks(method):
    X, y = problem(200)
    plain = np.zeros((200, 3))
    data = fclkit.Dataset(
        plain, y, plain[:50], y[:50], train_blocks=X, test_blocks=X[:50], block_widths=BLOCKS
    )
    expected = densities(X, y)[method][:50].argmax(axis=1)
    assert (fclkit.run(Scenario.si_blurry(data, 2), method).predictions[method] == expected).all()


@both
def test_a_saved_model_goes_on_learning(method, tmp_path):
    X, y = problem()
    first = AFCL(method=method, blocks=BLOCKS, grid=1).partial_fit(X[y < 2], y[y < 2], [0, 1, 2])
    assert set(first.predict(X)) == {0, 1}  # class 2 is announced, and has no rows
    first.save(tmp_path / "model")
    loaded = AFCL.load(tmp_path / "model").partial_fit(X[y >= 2], y[y >= 2])
    assert loaded.get_params() == first.get_params()
    assert loaded.fingerprint_ == first.fit(X, y).fingerprint_
    assert not hasattr(loaded, "coef_")


@both
@pytest.mark.parametrize(
    "X", [np.eye(3), [[1, 0, 5], [2, 0, 5], [-3, 0, 5]], np.eye(3) * [1e-20, 1, 1e20]]
)
def test_one_row_a_class_is_learned_whatever_the_columns(method, X):
    assert AFCL(method=method).fit(X, list("abc")).predict(X).tolist() == list("abc")


@both
def test_a_constant_column_does_no_harm_in_a_million_rows(method):
    y = np.arange(10**6) % 2
    X = np.c_[(y + np.random.default_rng(0).random(len(y)) / 9) / 1000, np.full(len(y), 2024)]
    assert AFCL(method=method).fit(X, y).score(X[:100], y[:100]) == 1


@both
def test_a_model_without_rows_says_so(method):
    with pytest.raises(FclkitError, match="empty"):
        AFCL(method=method).partial_fit(np.empty((0, 2)), []).predict([[1, 2]])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"method": "afcl-plsu"}, "Did you mean 'afcl-plus'"),
        ({"blocks": BLOCKS}, "reads no blocks"),
        ({"method": "afcl-plus", "blocks": True}, "blocks must be"),
        ({"method": "afcl-plus", "blocks": {"3a": 16}}, "lacks 3b"),
        ({"method": "afcl-plus", "blocks": BLOCKS | {"2b": 1}}, "16 features, but the blocks 17"),
        ({"method": "afcl-plus"}, "each of 4 classes.*afcl-compact"),
    ],
)
def test_wrong_settings_are_named(settings, words, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CLASS_BYTES", 4000)
    with pytest.raises(FclkitError, match=words):
        AFCL(**settings).fit(*problem())

"""Each rival against its formula, written plainly with NumPy or scikit-learn on the pooled rows."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

import fclkit
from fclkit import Scenario


@pytest.fixture(scope="module")
def scenario(digits):
    return Scenario.si_blurry(digits, tasks=2, clients=6, alpha=1)


@pytest.fixture(scope="module")
def rows(digits):
    x, y = digits.train_x.astype(float), digits.train_y
    return x, y, np.array([x[y == label].mean(axis=0) for label in range(10)])


def scores(scenario, name, **settings):
    model = fclkit.run(scenario, name, settings={name: settings}, trials=0, device="cpu").models[
        name
    ]
    return model.scores(torch.tensor(scenario.data.train_x).double()).numpy(), model


def test_fedncm_scores_by_the_cosine_with_each_mean(scenario, rows):
    x, _, means = rows
    np.testing.assert_allclose(scores(scenario, "fedncm")[0], x @ normalize(means).T)


@pytest.mark.parametrize("bias", [True, False])
def test_fed3r_is_ridge_with_unit_weights(scenario, rows, bias):
    x, y, _ = rows
    x = np.c_[x, np.full(len(x), bias)]
    weights = Ridge(0.01, fit_intercept=False).fit(x, np.eye(10)[y]).coef_
    expected = x @ weights.T / np.linalg.norm(weights[:, :-1], axis=1)
    np.testing.assert_allclose(scores(scenario, "fed3r", bias=bias)[0], expected, atol=1e-8)


def test_fedcof_estimates_each_covariance_from_the_clients_means(scenario, rows):
    x, y, means = rows
    gram = len(x) * np.outer(x.mean(axis=0), x.mean(axis=0))
    for label, mean in enumerate(means):
        held = [own[y[own] == label] for task in scenario.train for own in task]
        apart = [np.sqrt(len(own)) * (x[own].mean(axis=0) - mean) for own in held if len(own)]
        covariance = sum(np.outer(one, one) for one in apart) / max(len(apart) - 1, 1)
        gram += ((y == label).sum() - 1) * (covariance + np.eye(64))
    expected = x @ normalize(np.linalg.solve(gram, means.T).T).T
    np.testing.assert_allclose(scores(scenario, "fedcof")[0], expected, atol=1e-9)


def test_ranpac_is_ridge_on_rectified_random_features(scenario, rows):
    x, y, _ = rows
    found, model = scores(scenario, "ranpac", projections=300, penalty=100)
    assert model.recipe.projection.std() == pytest.approx(1, abs=0.05)
    wide = np.maximum(x @ model.recipe.projection.numpy(), 0)
    expected = Ridge(100, fit_intercept=False).fit(wide, np.eye(10)[y]).predict(wide)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_stsa_is_the_same_with_weights_of_unit_length(scenario, rows):
    x, y, _ = rows
    found, model = scores(scenario, "stsa", projections=300, penalty=1e4)
    wide = np.maximum(x @ model.recipe.projection.numpy(), 0)
    weights = Ridge(1e4, fit_intercept=False).fit(wide, np.eye(10)[y]).coef_
    np.testing.assert_allclose(found, wide @ normalize(weights).T, atol=1e-9)


def test_fecam_is_the_mahalanobis_distance_under_each_shrunk_correlation(scenario, rows):
    x, y = normalize(rows[0]), rows[1]
    found, _ = scores(scenario, "fecam", shrinkage=0.5)
    for label in range(10):
        covariance = np.cov(x[y == label].T)
        covariance += 0.5 * covariance.diagonal().mean() * np.eye(64)
        spread = np.sqrt(covariance.diagonal())
        inverse = np.linalg.inv(covariance / np.outer(spread, spread))
        expected = cdist(x[:50], [x[y == label].mean(axis=0)], "mahalanobis", VI=inverse)
        np.testing.assert_allclose(-found[:50, label], expected[:, 0] ** 2)


def test_fecam_takes_a_class_of_one_row(digits):
    rows = np.r_[np.flatnonzero(digits.train_y == 0)[:1], np.flatnonzero(digits.train_y > 0)]
    assert (
        fclkit.run(Scenario.from_indices(digits, [rows]), "fecam", trials=0).results["fecam"][
            "accuracy"
        ]
        > 85
    )


def test_gh_lda_shrinks_the_covariance_towards_its_mean_variance(scenario, rows):
    x, y, _ = rows
    oracle = LinearDiscriminantAnalysis("lsqr", shrinkage=0.05).fit(x, y)
    np.testing.assert_allclose(
        scores(scenario, "gh-lda")[0], oracle.decision_function(x), atol=1e-8
    )


def test_fedcgs_uses_the_covariance_of_all_rows(scenario, rows):
    x, y, means = rows
    weights = means @ np.linalg.pinv(np.cov(x.T), hermitian=True)
    expected = x @ weights.T - (weights * means).sum(axis=1) / 2 + np.log(np.bincount(y) / len(y))
    np.testing.assert_allclose(scores(scenario, "fedcgs")[0], expected, atol=1e-6)


def test_clients_that_send_only_means_have_local_models_too(digits):
    run = fclkit.run(Scenario.private_classes(digits), ["fedncm", "fedcof"], trials=0)
    assert all(min(one["task_aware"]["local_current"]) > 80 for one in run.results.values())


@pytest.mark.parametrize("name", ["fedcof", "fed3r", "gh-lda"])
def test_held_out_rows_mend_a_published_setting_that_does_not_suit_the_data(name):
    # With hardly more rows than features, fed3r and gh-lda need more shrinkage than they were
    # published with. FedCOF needs less, to see past the noise that all features share.
    generator, y = np.random.default_rng(0), np.arange(2200) % 4
    x = generator.normal(size=(4, 150))[y] / 4 + generator.normal(size=(len(y), 150))
    rows = 200
    if name == "fedcof":
        x, rows = (x + 20 * generator.normal(size=(len(y), 1))) / 100, 1200
    data = fclkit.Dataset(x[:rows], y[:rows], x[rows:], y[rows:])
    split = Scenario.class_incremental(data, tasks=1, clients=10, alpha=100)
    published, chosen = (fclkit.run(split, name, trials=n).results[name] for n in (0, None))
    assert chosen["accuracy"] > published["accuracy"] + 5

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score, recall_score
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

import fclkit
from fclkit import AFCL


def patients(seed):
    y = (np.arange(5000) < 106).astype(int)
    x = np.random.default_rng(seed).normal(size=(5000, 6)) + 0.8 * y[:, None]
    return pd.DataFrame(x, columns=list("abcdef")), y


@pytest.mark.parametrize("standardise", [False, True])
def test_it_is_weighted_ridge_when_the_classes_scatter_alike(standardise):
    generator = np.random.default_rng(0)
    cloud, y = generator.normal(size=(10, 4)), np.repeat([0, 1, 2], [10, 30, 120])
    x = np.tile(cloud, (16, 1)) + generator.normal(size=(3, 4))[y]
    found = AFCL(5, balanced=True, standardise=standardise).fit(x, y).decision_function(x)
    weights = compute_sample_weight("balanced", y)
    if standardise:
        x = StandardScaler().fit(x, sample_weight=weights).transform(x)
    oracle = Ridge(5, fit_intercept=standardise).fit(x, np.eye(3)[y], weights)
    np.testing.assert_allclose(found, oracle.predict(x), atol=1e-10)


@pytest.mark.parametrize("method", ["afcl", "afcl-plus", "afcl-compact"])
def test_it_finds_106_sick_rows_in_5000(method):
    (x, y), (new, truth) = patients(0), patients(1)
    model = AFCL(method=method).fit(x, y)
    assert recall_score(truth, model.predict(new)) < 0.3
    found = balanced_accuracy_score(truth, model.set_params(balanced=True).predict(new))
    oracle = RidgeClassifier(class_weight="balanced").fit(x, y).predict(new)
    assert found > balanced_accuracy_score(truth, oracle) - 0.04


def test_even_classes_and_an_announced_one_change_nothing():
    x, y = np.random.default_rng(0).normal(size=(30, 4)), np.arange(30) % 3
    plain, balanced = (AFCL(balanced=b).partial_fit(x, y, [7]).coef_ for b in (False, True))
    np.testing.assert_allclose(balanced, plain, atol=1e-14)


def test_an_experiment_gives_the_estimators_model(digits):
    rows = np.flatnonzero((digits.train_y > 2) | (np.arange(len(digits.train_y)) % 9 == 0))
    scenario = fclkit.Scenario.from_indices(digits, [[rows[::2], rows[1::2]]])
    run = fclkit.run(scenario, "afcl", settings={"afcl": {"balanced": True}})
    expected = AFCL(balanced=True).fit(digits.train_x[rows], digits.train_y[rows])
    np.testing.assert_allclose(run.weights["afcl"], expected.coef_, atol=1e-9)

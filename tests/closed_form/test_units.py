"""On a table, the units of a column do not change the predictions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fclkit
from fclkit import AFCL, Scenario

METHODS = ["afcl", "afcl-compact", "afcl-plus", "afcl-recursive", "joint", "lda", "ncm"]

X, Y = load_wine(return_X_y=True, as_frame=True)
X = X.assign(time=1.7e9 + np.random.default_rng(0).uniform(0, 1e6, len(X)), constant=0.1)


@pytest.fixture
def loaded(tmp_path):
    def load(x):
        x.assign(label=Y).to_parquet(tmp_path / "wine.parquet")
        return fclkit.load(tmp_path / "wine.parquet", missing="indicate")

    return load


@pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")
def test_each_head_is_scikit_learns_on_standardised_columns(loaded):
    data = loaded(X)
    oracles = dict.fromkeys(["afcl", "afcl-recursive", "joint"], RidgeClassifier())
    oracles |= {"lda": LinearDiscriminantAnalysis(), "ncm": NearestCentroid()}
    run = fclkit.run(Scenario.si_blurry(data), list(oracles), settings={"lda": {"gamma": 0}})
    for name, oracle in oracles.items():
        fitted = make_pipeline(StandardScaler(), oracle).fit(data.train_x, data.train_y)
        assert run.predictions[name].tolist() == fitted.predict(data.test_x).tolist(), name


@pytest.mark.parametrize("constructor", [Scenario.si_blurry, Scenario.private_classes])
def test_no_accuracy_of_any_task_moves_with_the_units(loaded, constructor):
    gaps = X.mask(np.random.default_rng(0).random(X.shape) < 0.05).assign(constant=0.1)
    units = 10.0 ** np.random.default_rng(1).integers(-9, 10, X.shape[1])
    runs = [fclkit.run(constructor(loaded(x)), METHODS) for x in (gaps, gaps * units)]
    assert runs[0].table().equals(runs[1].table())
    np.testing.assert_allclose(
        *(runs[1].weights[name] for name in ("afcl", "afcl-recursive")), 1e-2
    )


@given(st.integers(0, 999), st.sampled_from([0.0, 1.0, 50.0, "auto"]))
def test_any_split_of_a_dataframe_gives_ridge_with_an_intercept(seed, gamma):
    generator = np.random.default_rng(seed)
    x = (X + generator.normal(size=X.shape[1]) * 100) * 10.0 ** generator.integers(
        -9, 10, X.shape[1]
    )
    model = AFCL(gamma)
    for rows in np.array_split(generator.permutation(len(x)), 5):
        model.partial_fit(x.iloc[rows], Y.iloc[rows])
    assert model.gamma_ == AFCL(gamma).fit(X, Y).gamma_
    oracle = make_pipeline(StandardScaler(), Ridge(model.gamma_)).fit(X.iloc[:, :-1], np.eye(3)[Y])
    np.testing.assert_allclose(
        model.decision_function(x), oracle.predict(X.iloc[:, :-1]), atol=1e-6
    )


def test_the_papers_model_is_one_setting_away(loaded):
    data = loaded(X.iloc[:, :-2])
    expected = Ridge(fit_intercept=False).fit(data.train_x, np.eye(3)[data.train_y]).coef_
    run = fclkit.run(Scenario.si_blurry(data), settings={"afcl": {"standardise": False}})
    np.testing.assert_allclose(run.weights["afcl"], expected, atol=1e-8)
    np.testing.assert_allclose(AFCL().fit(data.train_x, data.train_y).coef_, expected, atol=1e-8)


@pytest.mark.parametrize("name", METHODS)
def test_a_spread_that_sums_cannot_hold_is_refused(loaded, name):
    data = loaded(X.assign(latitude=52.52 + 1e-6 * X["alcohol"]))
    with pytest.raises(fclkit.FclkitError, match=r"millionth.*'latitude'"):
        fclkit.run(Scenario.si_blurry(data), name)


@pytest.mark.parametrize("labels", [["cat", "Cat"], ["1", "1.0"]])
def test_labels_that_look_alike_are_refused_in_python_too(labels):
    model = AFCL().partial_fit([[1.0]], labels[:1])
    with pytest.raises(fclkit.FclkitError, match="look alike"):
        model.partial_fit([[1.0]], labels[1:])

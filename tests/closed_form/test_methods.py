import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid

import fclkit
from fclkit import Scenario

METHODS = ["afcl", "afcl-compact", "afcl-plus", "afcl-recursive", "joint", "lda", "ncm"]


def ridge_scores(data, rows, test):
    y = data.train_y[rows]
    model = Ridge(fit_intercept=False).fit(data.train_x[rows].astype(float), np.eye(10)[y])
    return np.where(np.isin(np.arange(10), y), model.predict(data.test_x[test]), -np.inf)


@pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")
def test_each_head_predicts_as_scikit_learn_does_on_the_pooled_rows(digits):
    run = fclkit.run(Scenario.si_blurry(digits), METHODS, settings={"lda": {"gamma": 1e-7}})
    X, y = digits.train_x.astype(float), digits.train_y
    ridge = ridge_scores(digits, slice(None), slice(None)).argmax(axis=1)
    expected = dict.fromkeys(["afcl", "afcl-recursive", "joint"], ridge) | {
        "lda": LinearDiscriminantAnalysis().fit(X, y).predict(digits.test_x),
        "ncm": NearestCentroid().fit(X, y).predict(digits.test_x),
    }
    for name, labels in expected.items():
        assert (run.predictions[name] == labels).all(), name
    assert run.results["ncm"]["bytes_sent"] < run.results["afcl"]["bytes_sent"] / 10


def test_a_symmetric_matrix_costs_one_triangle_whichever_method_sends_it():
    x, y = np.random.default_rng(0).random((60, 5)), np.arange(60) % 3
    scenario = Scenario.from_indices(fclkit.Dataset(x, y, x[:9] / 2, y[:9]), [[np.arange(60)]])
    names = ["afcl", "lda", "fed3r", "gh-lda", "afcl-plus-light", "afcl-plus", "afcl-recursive"]
    run = fclkit.run(scenario, names, trials=0)
    triangle, by_class = 15, 3 * (5 + 2)  # a class has its sums, its count and its label
    numbers = dict.fromkeys(names, triangle + by_class)
    numbers["afcl-plus"] += 3 * triangle
    assert {name: run.results[name]["bytes_sent"] / 8 for name in names} == numbers


@pytest.mark.parametrize("name", ["afcl", "afcl-recursive"])
def test_a_local_model_is_ridge_on_the_clients_own_rows_so_far(digits, name):
    scenario = Scenario.private_classes(digits)
    accuracies = []
    for client in range(3):
        own = np.unique(np.concatenate([task[client] for task in scenario.train]))
        first = scenario.test[0][client]
        predicted = ridge_scores(digits, own, first).argmax(axis=1)
        accuracies.append(100 * np.mean(predicted == digits.test_y[first]))
    found = fclkit.run(scenario, name).results[name]["all_seen"]["local_first"][-1]
    assert found == pytest.approx(np.mean(accuracies))


@pytest.mark.cuda
def test_cuda_gives_the_cpus_results(digits):
    scenario = Scenario.private_classes(digits)
    cpu, cuda = (fclkit.run(scenario, METHODS, device=d) for d in ("cpu", "cuda"))
    for name in METHODS:
        assert cuda.results[name]["all_seen"] == cpu.results[name]["all_seen"]
    for name, weights in cpu.weights.items():
        np.testing.assert_allclose(cuda.weights[name], weights, rtol=1e-6, atol=1e-8)

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import balanced_accuracy_score, recall_score

import fclkit
from fclkit.metrics import EVALUATIONS, History, Metric


def measured(name, tasks):
    tasks = [{"pooled": 1, "seen": 1} | task for task in tasks]
    return EVALUATIONS[name].measure(History(tasks, np.zeros(1, int), np.zeros(1, int)))


@pytest.mark.parametrize("name", ["bench", "afcl"])
@pytest.mark.parametrize(
    ("rows", "forgetting", "transfer"),
    [
        ([[90], [50, 80]], 40, -40),
        ([[60], [80, 70], [50, 70, 90]], 15, -5),
        ([[50], [60, 10]], -10, 10),  # the last task's own value is no earlier best
        ([[90]], None, None),
    ],
)
def test_forgetting_and_backward_transfer_by_hand(name, rows, forgetting, transfer):
    found = measured(name, [{"tasks": row} for row in rows])
    assert (found["forgetting"], found["backward_transfer"]) == (forgetting, transfer)


def test_the_benchmarks_accuracies_are_scikit_learns(digits):
    keep = (digits.test_y > 3) | (np.arange(len(digits.test_y)) % 3 == 0)  # unequal tasks
    keep &= digits.test_y != 9
    data = replace(digits, test_x=digits.test_x[keep], test_y=digits.test_y[keep])
    run = fclkit.run(fclkit.Scenario.class_incremental(data, tasks=5, clients=3))
    steps = []
    for seen in (2, 4, 6, 8, 10):
        train, test = data.train_y < seen, data.test_y < seen
        ridge = Ridge(fit_intercept=False).fit(
            data.train_x[train].astype(float), np.eye(seen)[data.train_y[train]]
        )
        predicted = ridge.predict(data.test_x[test]).argmax(axis=1)
        steps.append(100 * np.mean(predicted == data.test_y[test]))
    recalls = 100 * recall_score(data.test_y, predicted, labels=range(9), average=None)
    result = run.results["afcl"]
    assert result["seen_accuracy"] == pytest.approx(steps)
    assert result["incremental_accuracy"] == pytest.approx(np.mean(steps))
    assert result["class_accuracy"] == pytest.approx([*recalls, None])
    assert result["balanced_accuracy"] == pytest.approx(recalls.mean())


def test_three_tasks_by_hand():
    found = measured("afcl", [{"tasks": row} for row in ([80], [40, 50], [20, 75, 10])])
    assert found["average_accuracy"] == [80, 45, 35]
    assert found["retention"] == [None, 50, (25 + 150) / 2]


def test_retention_of_a_task_that_was_never_learned_is_undefined():
    assert measured("afcl", [{"tasks": [0]}, {"tasks": [10, 50]}])["retention"] == [None, None]


def test_krs_and_krt_are_means_of_ratios_and_not_ratios_of_means():
    tasks = [
        {"local_current": [50, 100], "global_current": [100, 50], "local_first": [50, 100]},
        {"local_current": [0, 80], "global_current": [10, 80], "local_first": [50, 20]},
    ]
    found = measured("fedae", [{"task_aware": task, "all_seen": task} for task in tasks])
    assert found["all_seen"]["krs"] == [1.25, None]
    assert found["all_seen"]["krt"] == pytest.approx([1, 0.6])
    assert found["all_seen"]["local_first"] == [75, 35]


@pytest.mark.parametrize("split", [fclkit.Scenario.si_blurry, fclkit.Scenario.private_classes])
def test_a_result_names_its_evaluation(digits, split):
    scenario = split(digits)
    assert EVALUATIONS[fclkit.run(scenario).results["afcl"]["evaluation"]] is scenario.evaluation


def test_a_new_metric_is_reported_also_from_the_cache_and_an_older_result_has_none(digits):
    def balanced(history):
        return 100 * balanced_accuracy_score(history.labels, history.predicted)

    metric = Metric("more.balanced", "Balanced (%)", balanced, "number", column="balanced")
    scenario = fclkit.Scenario.si_blurry(digits)
    older = fclkit.run(scenario, cache=True)
    evaluation = replace(scenario.evaluation, metrics=(*scenario.evaluation.metrics, metric))
    run = fclkit.run(replace(scenario, evaluation=evaluation), cache=True)
    expected = 100 * balanced_accuracy_score(digits.test_y, run.predictions["afcl"])
    assert run.cached == ["afcl"]
    assert metric.read(run.results["afcl"]) == run.results["afcl"]["more"]["balanced"] == expected
    assert run.table().loc["AFCL", "balanced"] == pytest.approx(expected, abs=0.005)
    assert metric.read(older.results["afcl"]) is None

import pytest

from fclkit import metrics


def test_a_fall_from_90_to_45_is_a_retention_of_50():
    assert metrics.retention([[90], [45, 70]]) == [None, 50]


def test_three_tasks_by_hand():
    matrix = [[80], [40, 50], [20, 75, 10]]
    assert metrics.average_accuracy(matrix) == [80, 45, 35]
    assert metrics.retention(matrix) == [None, 50, (25 + 150) / 2]


def test_retention_of_a_task_that_was_never_learned_is_undefined():
    assert metrics.retention([[0], [10, 50]]) == [None, None]


def test_krs_and_krt_are_means_of_ratios_and_not_ratios_of_means():
    tasks = [
        {"local_current": [50, 100], "global_current": [100, 50], "local_first": [50, 100]},
        {"local_current": [0, 80], "global_current": [10, 80], "local_first": [50, 20]},
    ]
    found = metrics.fedae_metrics([{"pooled": 1, "task_aware": t, "all_seen": t} for t in tasks])
    assert found["all_seen"]["krs"] == [1.25, None]
    assert found["all_seen"]["krt"] == pytest.approx([1, 0.6])
    assert found["all_seen"]["local_first"] == [75, 35]

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fclkit import Dataset, FclkitError, Scenario


def dataset(classes, rows=50):
    train, test = np.repeat(np.arange(classes), rows), np.repeat(np.arange(classes), 2)
    return Dataset(np.zeros((len(train), 1)), train, np.zeros((len(test), 1)), test)


def classes_of(scenario, client):
    return [set(scenario.data.train_y[task[client]]) for task in scenario.train]


def test_si_blurry_tests_each_class_once_in_its_home_task():
    data = dataset(10)
    scenario = Scenario.si_blurry(data, tasks=4, clients=3)
    assert sorted(np.concatenate(scenario.test)) == list(range(20))
    for holdings, test in zip(scenario.train, scenario.test, strict=True):
        held = np.bincount(data.train_y[np.concatenate(holdings)], minlength=10)
        assert set(np.flatnonzero(held >= 45)) == set(data.test_y[test])


def test_tasks_default_to_the_class_count_if_that_is_under_five():
    assert [Scenario.si_blurry(dataset(classes)).tasks for classes in (3, 10)] == [3, 5]


@pytest.mark.parametrize("seed", [42, 1999, 2002])
def test_a_hundred_classes_give_25_public_and_25_private_that_never_recur(seed):
    scenario = Scenario.private_classes(dataset(100), seed=seed)
    tasks = [classes_of(scenario, client) for client in range(3)]
    assert {len(task) for own in tasks for task in own} == {10}
    pools = [set().union(*own) for own in tasks]
    assert [len(pool) for pool in pools] == [50, 50, 50]
    assert len(set.intersection(*pools)) == 25
    assert len(set.union(*pools)) == 100
    assert set(scenario.data.test_y[scenario.test[2][1]]) == tasks[1][2]


def test_ten_classes_give_4_public_and_2_private_that_recur():
    scenario = Scenario.private_classes(dataset(10), tasks=40)
    tasks = [classes_of(scenario, client) for client in range(3)]
    assert {len(task) for own in tasks for task in own} == {3}
    pools = [set().union(*own) for own in tasks]
    assert [len(pool) for pool in pools] == [6, 6, 6]
    assert len(set.intersection(*pools)) == 4


@pytest.mark.parametrize("overlap", [True, False])
@pytest.mark.parametrize("alpha", [1e-4, 1, 1e4])
def test_shares_keep_the_floor_and_add_up(overlap, alpha):
    data = dataset(4, rows=101)
    scenario = Scenario.private_classes(
        data, tasks=1, alpha=alpha, overlap=overlap, public=4, per_task=4
    )
    held = np.array([np.bincount(data.train_y[rows]) for rows in scenario.train[0]])
    assert held.min() >= 0.2 * 101
    assert held.sum(axis=0).tolist() == [101] * 4
    assert (len(np.unique(np.concatenate(scenario.train[0]))) < 404) == overlap


def test_a_floor_that_cannot_be_met_is_refused_with_the_mend():
    with pytest.raises(FclkitError, match=r"up to 1/6"):
        Scenario.private_classes(dataset(10), clients=6)


def test_a_task_without_test_rows_is_named():
    with pytest.raises(FclkitError, match="Task 2 of 3 has no test rows"):
        Scenario.from_indices(dataset(3), [[[0]], [[50]], [[100]]], [[0], [], [4]])


def test_a_class_without_test_rows_is_named_when_it_leaves_a_task_bare():
    data = replace(dataset(3), test_y=np.array([0, 0, 0, 2, 2, 2]))
    with pytest.raises(FclkitError, match=r"These have none: '?1'?\."):
        Scenario.si_blurry(data)


def test_columns_take_the_place_of_the_simulation():
    data = replace(
        dataset(2, rows=3),
        train_client=np.array(list("abaabb")),
        train_task=np.array([2020, 2020, 2021, 2021, 2021, 2021]),
    )
    for scenario in (Scenario.si_blurry(data), Scenario.private_classes(data)):
        train = [[rows.tolist() for rows in task] for task in scenario.train]
        assert train == [[[0], [1]], [[2, 3], [4, 5]]]
        assert "column" in scenario.notes[0]


def test_a_real_client_that_sits_a_task_out_is_tested_on_the_whole_task():
    data = replace(
        dataset(2, rows=3),
        train_client=np.array(list("aaabba")),
        train_task=np.array([1, 1, 2, 2, 2, 2]),
        test_task=np.array([1, 2, 2, 2]),
    )
    test = [[rows.tolist() for rows in task] for task in Scenario.private_classes(data).test]
    assert test == [[[0], [0]], [[1, 2, 3], [2, 3]]]


@pytest.mark.parametrize("build", [Scenario.si_blurry, Scenario.private_classes])
def test_indices_survive_a_file(build, tmp_path):
    scenario = build(dataset(10), seed=3)
    scenario.save(tmp_path / "split.json")
    loaded = Scenario.load(tmp_path / "split.json", scenario.data)
    assert (loaded.fingerprint, loaded.evaluation, loaded.seed) == (
        scenario.fingerprint,
        scenario.evaluation,
        3,
    )
    with pytest.raises(FclkitError, match="other labels or another order"):
        Scenario.load(tmp_path / "split.json", dataset(10, rows=60))


@pytest.mark.parametrize(
    ("build", "name"), [(Scenario.si_blurry, "afcl"), (Scenario.private_classes, "fedae")]
)
def test_a_file_names_its_evaluation_and_an_older_one_need_not(build, name, tmp_path):
    data, path = dataset(10), tmp_path / "split.json"
    build(data).save(path)
    record = json.loads(path.read_bytes())
    assert record.pop("evaluation") == name
    path.write_text(json.dumps(record))
    assert Scenario.load(path, data).evaluation.name == name
    for wrong in ({"afcl": "fedae", "fedae": "afcl"}[name], "unheard-of", [name]):
        path.write_text(json.dumps(record | {"evaluation": wrong}))
        with pytest.raises(FclkitError, match="evaluation"):
            Scenario.load(path, data)


def test_another_frameworks_indices_load(tmp_path):
    path = tmp_path / "split.json"
    path.write_text(json.dumps({"train": [[[0, 1], []], [[50], [51]]]}), encoding="utf-16")
    scenario = Scenario.load(path, dataset(2))
    assert [rows.tolist() for rows in scenario.test] == [[0, 1], [2, 3]]
    path.write_text(json.dumps({"format": 3, "train": []}), encoding="utf-8")
    with pytest.raises(FclkitError, match="Upgrade"):
        Scenario.load(path, dataset(2))


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ([[[0, 100]]], r"train\[0\]\[0\] names row 100"),
        ([[[-1]]], "names row -1"),
        ([[[True, False]]], "flatnonzero"),
        ([[[0], [1]], [[2]]], r"train\[1\] needs one list of rows for each of the 2"),
        ([[[0]], [[]]], "Task 2 has no training rows"),
        ([], "number of tasks"),
        (np.arange(100), r"give \[\[rows\]\]"),
        ([{"a": [0], "b": [1]}], "must list row numbers"),
        ([[[[0], [1, 2]]]], "must list row numbers"),
    ],
)
def test_wrong_indices_are_named(train, message):
    with pytest.raises(FclkitError, match=message):
        Scenario.from_indices(dataset(2), train)


@pytest.mark.parametrize("build", [Scenario.si_blurry, Scenario.private_classes])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("digits", "fclkit.load"),
        (replace(dataset(2), train_x=pd.DataFrame(np.zeros((100, 1)))), "train_x must be a NumPy"),
        (replace(dataset(2), train_x=np.zeros((100, 8, 8))), "a sample to a row"),
        (replace(dataset(2), test_y=np.array(list("aabb"), object)), "test_y must be a NumPy"),
        (replace(dataset(2), train_x=np.zeros((101, 1))), "each of the 100 labels"),
        (replace(dataset(2), test_x=np.zeros((4, 2))), "the 1 features of train_x"),
    ],
)
def test_data_that_was_built_wrongly_is_told_the_mend(build, data, message):
    with pytest.raises(FclkitError, match=message):
        build(data)


@pytest.mark.parametrize(
    "text",
    [
        '{"train": [[[0, 1]]], "test": 5}',
        '{"train": [[[0, 1], [2]], 5]}',
        '{"train": [[[0, [1]]]]}',
        '{"train": [[[0, 1]]], "test": [[0, [1]]]}',
    ],
)
def test_a_file_of_the_wrong_shape_is_refused_in_words(digits, tmp_path, text):
    (tmp_path / "split.json").write_text(text)
    with pytest.raises(FclkitError, match="row"):
        Scenario.load(tmp_path / "split.json", digits)


@given(st.integers(1, 10), st.integers(1, 12), st.sampled_from([0.05, 0.5, 50]), st.integers(0, 99))
def test_class_incremental_tasks_are_disjoint_and_hold_each_row_once(
    digits, tasks, clients, alpha, seed
):
    scenario = Scenario.class_incremental(digits, tasks, clients, alpha, 1993, seed)
    by_task = [np.concatenate(task) for task in scenario.train]
    assert sorted(np.concatenate(by_task)) == list(range(len(digits.train_y)))
    orders = np.array_split(np.random.RandomState(1993).permutation(10), tasks)
    for rows, tested, own in zip(by_task, scenario.test, orders, strict=True):
        assert set(digits.train_y[rows]) == set(own)
        assert tested.tolist() == np.flatnonzero(np.isin(digits.test_y, own)).tolist()


def test_class_incremental_orders():
    def first_three(labels, order):
        data = Dataset(np.eye(len(labels)), labels, np.eye(len(labels)), labels)
        scenario = Scenario.class_incremental(data, len(labels), class_order=order)
        return labels[np.concatenate(scenario.test[:3])].tolist()

    assert first_three(np.arange(100), 1993) == [68, 56, 78]
    assert first_three(np.arange(100), 2023) == [56, 12, 68]
    assert first_three(np.array(list("cab")), None) == list("abc")
    assert first_three(np.array(list("cab")), list("bca")) == list("bca")
    for wrong in ("bc", "bcc", "bcad"):
        with pytest.raises(FclkitError, match="each class"):
            first_three(np.array(list("cab")), list(wrong))

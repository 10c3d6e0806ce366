"""Arrays meet the checks that a table does."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.model_selection import train_test_split

import fclkit
from fclkit import Dataset, FclkitError, Scenario
from fclkit.data.screening import for_experiment

GENERATOR = np.random.default_rng(0)
NOISE, SORTED = GENERATOR.normal(size=(120, 40)), np.arange(120) // 40


def wrapped(data):
    return Dataset(data.train_x, data.train_y, data.test_x, data.test_y)


def split(x, y):
    train_x, test_x, train_y, test_y = train_test_split(x, y, random_state=0)
    return Dataset(train_x, train_y, test_x, test_y)


def predicted(data):
    rows = np.arange(len(data.train_y))
    return fclkit.run(Scenario.from_indices(data, [[rows]])).predictions["afcl"].tolist()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("iris", lambda x: x * 0.01),
        ("iris", lambda x: x * 1000),
        ("iris", lambda x: x + 273.15),
        ("wine", lambda x: x),
        ("digits", lambda x: x[:, :40] * 1e-4),
    ],
)
def test_arrays_in_awkward_units_score_as_their_table_does(tmp_path, name, change):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    x, y = change(x[:200]), y[:200]
    pd.DataFrame(x).add_prefix("x").assign(label=y).to_csv(tmp_path / "t.csv", index=False)
    np.savez(tmp_path / "t.npz", X=x, y=y)
    table, arrays = fclkit.load(tmp_path / "t.csv"), fclkit.load(tmp_path / "t.npz")
    assert predicted(arrays) == predicted(wrapped(table)) == predicted(table)
    assert "standardised" in arrays.notes[-1]


def test_features_keep_the_papers_model(digits):
    unit = NOISE / np.linalg.norm(NOISE, axis=1, keepdims=True)
    for x in (NOISE, NOISE[:, :3], NOISE.clip(0), unit):
        assert for_experiment(split(x, SORTED)).columns is None
    assert predicted(wrapped(digits)) == predicted(digits)


@pytest.mark.parametrize("name", ["resnet18", "vit"])
def test_real_features_keep_the_papers_model(real_data, name):
    with np.load(real_data(f"cifar100-{name}.npz")) as file:
        x, y = file["test_x"].astype(np.float32), file["test_y"]
    for rows in (slice(None), slice(None, None, 250), slice(80, 120)):
        assert for_experiment(split(x[rows], y[rows])).columns is None


@pytest.mark.parametrize(
    "numbers",
    [np.arange(120) + 5001, np.arange(120) // 4, GENERATOR.integers(1, 9999, 120).cumsum()],
    ids=["counted", "four rows each", "with leaps"],
)
def test_patient_numbers_that_give_the_labels_away_are_refused(tmp_path, numbers):
    x = np.insert(NOISE, 2, numbers, axis=1)
    np.savez(tmp_path / "t.npz", X=x, y=SORTED)
    for attempt in (lambda: fclkit.load(tmp_path / "t.npz"), lambda: predicted(split(x, SORTED))):
        with pytest.raises(FclkitError, match=r"numpy\.delete\(x, 2, axis=1\)"):
            attempt()
    assert predicted(replace(split(x, SORTED), columns=tuple(map(str, range(41)))))


def test_a_telling_measurement_in_whole_numbers_is_a_feature():
    area = (GENERATOR.normal(SORTED, 0.3) * 10_000).round()
    assert for_experiment(split(np.c_[area, NOISE], SORTED)).train_x.shape[1] == 41


@pytest.mark.parametrize(("name", "value"), [("train_x", np.nan), ("test_x", np.inf)])
def test_a_cell_that_is_not_finite_is_named_also_after_an_edit(name, value):
    scenario = Scenario.si_blurry(split(NOISE, SORTED), 2)
    before = scenario.data.fingerprint
    getattr(scenario.data, name)[7, 3] = value
    assert scenario.data.fingerprint != before
    with pytest.raises(FclkitError, match=rf"{name}\[7, 3\] is {value}"):
        fclkit.run(scenario)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train_y": np.zeros(90, int)}, "only the class 0"),
        ({"train_y": np.r_[0, 1, np.nan, np.ones(87)]}, r"train_y\[2\] is nan"),
        ({"train_y": np.linspace(0, 1, 90)}, "whole numbers or text"),
        ({"test_y": np.full(30, "0")}, "one type"),
        ({"train_y": np.repeat(["cat", "Cat"], 45), "test_y": np.full(30, "cat")}, "look alike"),
        ({"train_domain": np.zeros(120)}, "train_domain has 120 entries"),
        ({"columns": ("a", "b")}, "2 features of columns"),
    ],
)
def test_what_cannot_be_scored_is_refused(change, message):
    with pytest.raises(FclkitError, match=message):
        for_experiment(replace(split(NOISE, SORTED), **change))


def test_one_class_loads_for_a_site_but_is_never_scored(tmp_path):
    np.savez(tmp_path / "t.npz", X=NOISE, y=["sick"] * 120)
    data = fclkit.load(tmp_path / "t.npz")
    with pytest.raises(FclkitError, match="only the class 'sick'"):
        predicted(data)

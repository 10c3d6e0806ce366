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
RARE = np.arange(120) < 12
PATIENTS = np.repeat(np.arange(60), [1, 3, 2, 2] * 15)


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


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.c_[NOISE, (SORTED // 2 + NOISE[::-1, 0] / 10) / 1000], SORTED // 2),
        (NOISE + 3 * np.eye(40)[0] * SORTED[:, None] + 273, SORTED),
        (NOISE[:, :2] + np.where(RARE, 5.4, -0.6)[:, None], RARE),
    ],
    ids=["one tiny column", "many far from 0", "centred, with a rare class"],
)
def test_arrays_that_the_papers_model_would_fail_on_are_a_table(x, y):
    data = split(x, y)
    assert for_experiment(data).columns is not None
    assert for_experiment(for_experiment(data).standardised()).columns is None
    assert predicted(data) == predicted(replace(data, columns=range(x.shape[1])))


def test_a_tiny_column_that_says_nothing_leaves_the_papers_model():
    x = np.c_[NOISE + 3 * np.eye(40)[SORTED], NOISE[::-1, 0] * 1e-9]
    assert for_experiment(split(x, SORTED)).columns is None


def test_a_table_meets_the_check_for_patient_numbers_too(tmp_path):
    frame = pd.DataFrame({"pat": PATIENTS, "x": NOISE[:, 0], "label": SORTED})
    frame.sample(frac=1, random_state=0).to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.raises(FclkitError, match="group='pat'"):
        fclkit.load(path)
    assert fclkit.load(path, group="pat").columns == ("x",)
    assert fclkit.load(path, keep="pat").columns == ("pat", "x")


def test_names_and_domains_may_come_as_pandas_has_them():
    frame = pd.DataFrame(NOISE[:, :2], columns=["a", "b"]).assign(site=["N", "S"] * 60)
    x, sites = NOISE[:, :2], frame["site"].tolist()
    data = Dataset(x, SORTED, x, SORTED, columns=frame.columns[:2], train_domain=sites)
    assert for_experiment(data).columns == ("a", "b")
    assert set(data.validation().test_domain) == {"N", "S"}


def test_features_keep_the_papers_model(digits):
    unit = NOISE / np.linalg.norm(NOISE, axis=1, keepdims=True)
    for x in (NOISE, NOISE[:, :3], NOISE.clip(0), unit):
        assert for_experiment(split(x, SORTED)).columns is None
    assert predicted(wrapped(digits)) == predicted(digits)


@pytest.mark.parametrize("name", ["resnet18", "vit"])
def test_real_features_keep_the_papers_model(real_data, name):
    with np.load(real_data(f"cifar100-{name}.npz")) as file:
        x, y = file["test_x"].astype(np.float32), file["test_y"]
    for rows in (slice(None), slice(None, None, 250), slice(80, 120), np.r_[:1000:50]):
        for features in (x[rows], x[rows] / np.linalg.norm(x[rows], axis=1, keepdims=True)):
            assert for_experiment(split(features, y[rows])).columns is None


@pytest.mark.parametrize(
    "numbers",
    [
        np.arange(120) + 5001,
        np.arange(120) // 4,
        GENERATOR.integers(1, 9999, 120).cumsum(),
        PATIENTS,
    ],
    ids=["counted", "four rows each", "with leaps", "one to three rows each"],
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


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "special",
    [np.ma.masked_invalid, np.asmatrix, lambda x: x.astype(">f8"), lambda x: x.astype("g")],
)
def test_numpys_special_arrays_score_as_plain_ones(digits, special):
    data = Dataset(special(digits.train_x), digits.train_y, special(digits.test_x), digits.test_y)
    found, plain = (fclkit.run(Scenario.si_blurry(each)) for each in (data, digits))
    assert (found.predictions["afcl"] == plain.predictions["afcl"]).all()


def test_what_lies_under_a_mask_is_never_used():
    x, y = np.ma.array(NOISE), np.ma.array(SORTED)
    x[7, 2] = y[7] = np.ma.masked
    for attempt in (
        lambda: Dataset(x, SORTED, NOISE, SORTED),
        lambda: Dataset(NOISE, SORTED, NOISE, y),
        lambda: Dataset(NOISE, SORTED, NOISE, SORTED, train_domain=y),
        lambda: fclkit.AFCL().fit(x, SORTED),
        lambda: fclkit.AFCL().fit(NOISE, y),
        lambda: fclkit.partition.dirichlet(y),
    ):
        with pytest.raises(FclkitError, match=r"is masked\. Fill in row 7"):
            attempt()

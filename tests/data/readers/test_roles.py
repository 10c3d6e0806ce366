import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

import fclkit
from fclkit import FclkitError
from fclkit.data.options import Options
from fclkit.data.source import open_source

GENERATOR = np.random.default_rng(0)
NOISE = pd.DataFrame(GENERATOR.normal(size=(60, 2)), columns=["a", "b"])
NOISE["label"] = np.arange(60) // 20
COUNT = np.arange(10001, 10061)
NUMBERS = {
    "sorted": COUNT,
    "falling": COUNT[::-1],
    "shuffled": GENERATOR.permutation(COUNT),
    "a site's share": GENERATOR.permutation(180)[:60],
    "with leaps": GENERATOR.integers(1, 10**6, 60).cumsum(),
    "floats": COUNT.astype(float),
    "with a gap": np.r_[np.nan, COUNT[1:]],
    "exponents": [f"{number:e}" for number in COUNT],
    "prefixed": [f"P-{number}" for number in GENERATOR.permutation(COUNT)],
}


@pytest.fixture
def saved(tmp_path):
    def save(frame, kind="csv"):
        getattr(frame, f"to_{kind.replace('xlsx', 'excel')}")(tmp_path / f"t.{kind}", index=False)
        return tmp_path / f"t.{kind}"

    return save


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("form", NUMBERS)
def test_row_numbers_are_told_by_their_values(saved, form, kind):
    frame = NOISE.copy()
    frame.insert(len(form) % 4, "who", NUMBERS[form])
    data = fclkit.load(saved(frame, kind))
    assert data.columns == ("a", "b")
    assert "--keep who" in data.notes[0]


def test_row_numbers_are_told_by_their_names(saved):
    numbers = ["id", "Index", "patient_id", "PatientID", "patientid", "Nr.", "Sample No", "ID_site"]
    features = ["acid", "LIPID", "body_mass_index", "NO", "nr_children", "idle", "Humid"]
    frame = NOISE.assign(**dict.fromkeys(numbers + features, 0.5))
    assert fclkit.load(saved(frame)).columns == ("a", "b", *features)


def test_row_numbers_are_features_if_the_user_or_a_model_says_so(saved):
    path = saved(NOISE.assign(id=COUNT, day=COUNT))
    assert fclkit.load(path, keep=["id", "day"]).columns == ("a", "b", "id", "day")
    assert open_source(path, labelled=False, columns=["day", "id"]).columns == ("day", "id")


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_real_features_stay(saved, name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    for rows in (slice(None), slice(8), slice(5, None, 12)):
        assert open_source(saved(x.assign(label=y)[rows])).columns == tuple(x)


def test_whole_numbers_that_do_not_number_the_rows_stay(saved):
    frame = pd.DataFrame({"day": np.arange(300) % 150, "pay": GENERATOR.choice(10**6, 300, False)})
    assert open_source(saved(frame), labelled=False).columns == ("day", "pay")
    assert open_source(saved(frame[:7]), labelled=False).columns == ("day", "pay")


@pytest.mark.parametrize(
    "key", ["label", "client", "task", "group", "ignore", "keep", "categories"]
)
def test_an_unknown_column_is_refused_with_the_nearest(saved, key):
    with pytest.raises(FclkitError, match="Did you mean 'ward'"):
        fclkit.load(saved(NOISE.assign(ward=1)), **{key: "wart"})


def test_a_column_has_one_role(saved):
    path = saved(NOISE.assign(task=COUNT % 2))
    assert open_source(path, Options(keep=("task",))).columns == ("a", "b", "task")
    assert fclkit.load(path, ignore="task").train_task is None
    assert fclkit.load(path, client="task", group="task", seed=1).train_task is None
    for options in ({"ignore": "a", "keep": "a"}, {"label": "a", "categories": "a"}):
        with pytest.raises(FclkitError, match="one role"):
            fclkit.load(path, **options)


@pytest.mark.parametrize("name", ["sex=other", "a=(missing)"])
def test_derived_names_are_reserved(saved, name):
    with pytest.raises(FclkitError, match="Rename"):
        fclkit.load(saved(NOISE.assign(sex="f", **{name: 1})), categories="sex")


@pytest.mark.parametrize(
    ("values", "is_feature"),
    [
        (np.r_[10001, 10001:10090], False),
        (np.random.default_rng(0).permutation(np.r_[10001, 10001:10090]), False),
        (np.arange(90) // 3, False),
        (np.arange(90) // 9, True),
        (np.sort(np.random.default_rng(0).integers(20, 80, 90)), True),
        (np.random.default_rng(0).integers(1000, size=90), True),
    ],
)
def test_row_numbers_may_repeat(tmp_path, values, is_feature):
    table = pd.DataFrame({"pat": values, "x": np.linspace(0, 1, 90), "label": np.arange(90) // 30})
    table.to_csv(tmp_path / "t.csv", index=False)
    assert ("pat" in fclkit.load(tmp_path / "t.csv").columns) == is_feature

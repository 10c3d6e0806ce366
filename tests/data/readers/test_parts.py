"""Tables without a header, with parts or domains, or in several files."""

import numpy as np
import pandas as pd
import pytest

import fclkit
from fclkit import FclkitError
from fclkit.data.options import Options
from fclkit.data.source import open_source

FRAME = pd.DataFrame(np.random.default_rng(0).random((60, 2)).round(4), columns=["a", "b"])
FRAME["label"] = ["low", "mid", "high"] * 20
FOLD = np.where(np.arange(60) % 4 == 1, "test", "train")


def rows(data):
    x, y = np.vstack([data.train_x, data.test_x]), np.r_[data.train_y, data.test_y]
    return sorted(zip(*x.T.tolist(), y.tolist(), strict=True))


@pytest.mark.parametrize("name", ["t.csv", "t.data", "t.xlsx"])
def test_a_first_row_that_is_a_sample_is_never_lost(tmp_path, name):
    write = FRAME.to_excel if name == "t.xlsx" else FRAME.to_csv
    write(tmp_path / name, header=False, index=False)
    for options in ({}, {"label": "low"}, {"label": "high"}):
        with pytest.raises(FclkitError, match="header=False"):
            fclkit.load(tmp_path / name, **options)
    data = fclkit.load(tmp_path / name, header=False)
    assert data.columns == ("1", "2")
    assert rows(data) == sorted(FRAME.itertuples(index=False, name=None))


def test_a_sample_of_categories_is_no_header_either(tmp_path):
    (tmp_path / "t.csv").write_text("good,high,small\n" + "bad,high,big\ngood,low,small\n" * 5)
    with pytest.raises(FclkitError, match="header=False"):
        fclkit.load(tmp_path / "t.csv", label="good", categories="high,small")
    data = fclkit.load(tmp_path / "t.csv", header=False, label=1, categories="2,3")
    assert (len(rows(data)), data.classes.tolist()) == (11, ["bad", "good"])


@pytest.mark.parametrize("names", [["400", "410", "kind"], ["0", "1", "2"], ["a", "b", "low"]])
def test_names_may_be_numbers_or_a_class(tmp_path, names):
    FRAME.to_csv(tmp_path / "t.csv", header=names, index=False)
    assert fclkit.load(tmp_path / "t.csv", label=names[2]).columns == tuple(names[:2])


@pytest.mark.parametrize("header", [True, False])
def test_runs_of_spaces_part_cells_as_commas_do(tmp_path, header):
    (tmp_path / "t.data").write_text(FRAME.to_string(header=header, index=False))
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    spaced = fclkit.load(tmp_path / "t.data", header=header)
    assert spaced.fingerprint == fclkit.load(tmp_path / "t.csv").fingerprint


@pytest.mark.parametrize("separator", ", ")
def test_a_short_row_is_refused_whatever_missing_says(tmp_path, separator):
    text = "label,width,height,weight\n" + "b,0.5,2,800\n" * 3 + "a,0.5,900\nb,1,2,3\n"
    (tmp_path / "t.csv").write_text(text.replace(",", separator))
    with pytest.raises(FclkitError, match="row 5 has 3 cells, but the table has 4 columns"):
        fclkit.load(tmp_path / "t.csv", missing="indicate")


@pytest.mark.parametrize("hospital", ["cleveland", "hungarian", "switzerland", "va"])
def test_the_heart_tables_load_as_published(real_data, hospital):
    path = real_data(f"heart/processed.{hospital}.data")
    with pytest.raises(FclkitError, match="header=False"):
        fclkit.load(path)
    source = open_source(path, Options(header=False, missing="indicate"))
    (batch,), expected = source.batches(), pd.read_csv(path, header=None, na_values="?")
    own = [source.columns.index(str(at + 1)) for at in range(13)]
    assert np.array_equal(batch.x[:, own], expected.iloc[:, :13].fillna(0))
    assert np.array_equal(batch.y.astype(int), expected[13])


@pytest.mark.parametrize("test", ["test", "Val"])
def test_a_column_of_parts_is_the_split_and_never_a_feature(tmp_path, test):
    FRAME.assign(fold=np.where(FOLD == "test", test, FOLD)).to_csv(path := tmp_path / "t.csv")
    with pytest.raises(FclkitError, match="part='fold'") as refusal:
        fclkit.load(path)
    assert "categories" not in str(refusal.value)
    data = fclkit.load(path, part="fold")
    assert np.array_equal(data.train_x, FRAME[FOLD == "train"][["a", "b"]])
    assert np.array_equal(data.test_y, FRAME[FOLD == "test"]["label"])
    assert next(open_source(path, Options(part="fold")).batches()).part == "train"
    (whole,) = open_source(path, labelled=False, columns=["a", "b"]).batches()
    assert np.array_equal(whole.x, FRAME[["a", "b"]])


def test_a_part_of_another_name_is_refused(tmp_path):
    FRAME.assign(fold=[*FOLD[:-1], "spare"]).to_csv(tmp_path / "t.csv")
    with pytest.raises(FclkitError, match="row 61, column 'fold' is 'spare'"):
        fclkit.load(tmp_path / "t.csv", part="fold")


def test_a_folder_has_a_file_for_each_part(tmp_path):
    frame = FRAME.assign(ward=np.where(np.arange(60) == 1, "west", "east"))
    frame[FOLD == "train"].to_csv(tmp_path / "train.csv", index=False)
    frame[FOLD == "test"].iloc[:, ::-1].to_csv(
        tmp_path / "test.csv", sep=";", decimal=",", index=False
    )
    frame.assign(fold=FOLD).to_csv(tmp_path / "whole.csv", index=False)
    data = fclkit.load(tmp_path, categories="ward")
    whole = fclkit.load(tmp_path / "whole.csv", categories="ward", part="fold")
    assert (data.fingerprint, data.columns) == (whole.fingerprint, whole.columns)

    frame.drop(columns="label").to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(FclkitError, match=r"test\.csv differ in these columns: label"):
        fclkit.load(tmp_path, categories="ward")


def test_a_folder_of_other_tables_is_refused(tmp_path):
    for name in ("north.csv", "south.csv"):
        FRAME.to_csv(tmp_path / name)
    with pytest.raises(FclkitError, match=r"several tables: north\.csv, south\.csv"):
        fclkit.load(tmp_path)


def test_domains_follow_their_rows_and_each_is_tested(tmp_path):
    domain = np.arange(60) // 15
    FRAME.assign(a=FRAME["a"] + domain, camera=domain).to_csv(tmp_path / "t.csv")
    whole = fclkit.load(tmp_path / "t.csv", domain="camera")
    assert (whole.columns, np.bincount(whole.test_domain).tolist()) == (("a", "b"), [3] * 4)
    cut = fclkit.load(tmp_path / "t.csv", domain="camera", classes=2, per_class=12)
    for data in (whole, whole.validation(), cut):
        assert np.array_equal(data.train_domain, data.train_x[:, 0] // 1)
        assert np.array_equal(data.test_domain, data.test_x[:, 0] // 1)
        assert set(data.test_domain) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("frame", "message", "label"),
    [
        (FRAME.assign(gap=""), "end in an empty cell.*--label 3", 3),
        (FRAME[["label", "a", "b"]], "like a measurement.*--label 1", 1),
    ],
)
def test_a_last_column_in_doubt_is_not_taken_for_the_labels(tmp_path, frame, message, label):
    frame.to_csv(tmp_path / "t.csv", header=False, index=False)
    with pytest.raises(FclkitError, match=message):
        fclkit.load(tmp_path / "t.csv", header=False)
    data = fclkit.load(tmp_path / "t.csv", header=False, label=label)
    assert rows(data) == sorted(FRAME.itertuples(index=False, name=None))


@pytest.mark.parametrize("third", ["dev", "holdout", ""])
def test_a_split_with_a_third_value_is_not_offered_as_a_feature(tmp_path, third):
    FRAME.assign(fold=["train", "train", third, "test"] * 15).to_csv(path := tmp_path / "t.csv")
    with pytest.raises(FclkitError, match="--part fold"):
        fclkit.load(path)

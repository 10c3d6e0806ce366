import tracemalloc

import numpy as np
import pandas as pd
import pytest

import fclkit
from fclkit import FclkitError
from fclkit.data import batches
from fclkit.data.options import Options
from fclkit.data.source import open_source

GENERATOR = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "name": ["".join(GENERATOR.choice([*"abcdefgh"], 9)) for _ in range(200)],
        "age": GENERATOR.integers(20, 90, 200).astype(float),
        "sex": GENERATOR.choice(["m", "f"], 200),
        "pulse": GENERATOR.normal(70, 9, 200).round(1),
        "ward": GENERATOR.choice(["north", "east, 2"], 200),
        "label": GENERATOR.integers(2, size=200),
    }
)
FRAME.loc[[150, 160], "age"] = FRAME.loc[170, "ward"] = np.nan
FRAME.loc[190, "ward"] = "west"
MODEL = ["sex=m", "age=(missing)", "pulse", "age", "sex=f"]


def read(path, columns=None, **options):
    source = open_source(path, Options.checked(**options), labelled=not columns, columns=columns)
    return source, np.vstack([batch.x for batch in source.batches()])


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "t.csv").write_text(text)
        return tmp_path / "t.csv"

    return write


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet"])
def test_one_refusal_gives_the_words_that_read_the_table(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(batches, "CELLS", 1)
    path = tmp_path / f"t.{kind}"
    getattr(FRAME, f"to_{kind.replace('xlsx', 'excel')}")(path)
    with pytest.raises(FclkitError) as refusal:
        fclkit.load(path)
    assert "--categories sex,ward --missing indicate --ignore name" in str(refusal.value)
    assert "categories=['sex', 'ward'], missing='indicate', ignore=['name']" in str(refusal.value)

    source, x = read(path, categories="sex,ward", missing="indicate", ignore="name")
    filled = FRAME.drop(columns=["name", "label"]).fillna({"age": 0, "ward": "(missing)"})
    expected = pd.get_dummies(filled, prefix_sep="=")
    expected["age=(missing)"] = FRAME["age"].isna()
    assert source.categories == ("sex", "ward")
    assert source.columns[:5] == ("age", "age=(missing)", "sex=f", "sex=m", "pulse")
    assert sorted(source.columns) == sorted(expected)
    assert np.array_equal(x, expected[list(source.columns)].to_numpy(float))


@pytest.mark.parametrize("cell", ["", " ", "NA", "n/a", "NaN", "Infinity", "-inf", "#N/A", "?"])
def test_what_counts_as_missing(written, cell):
    path = written(f"x,label\n1.5,a\n{cell},a\n")
    assert read(path, missing="indicate")[1].tolist() == [[1.5, 0], [0, 1]]
    with pytest.raises(FclkitError, match="--missing indicate"):
        read(path)


def test_categories_are_read_as_labels_are(written):
    source, x = read(written("c,label\n1,a\n1.0,a\nNA,a\n007,a\n"), categories="c")
    assert (source.columns, x.argmax(axis=1).tolist()) == (("c=007", "c=1", "c=NA"), [1, 1, 2, 0])
    for cell, message in (("F", "look alike"), ("", "--missing indicate")):
        with pytest.raises(FclkitError, match=message):
            read(written(f"c,label\nf,a\n{cell},a\n"), categories="c")


def test_a_models_columns_are_made_in_its_order(written):
    path = written("name,age,sex,pulse\nAnn,30,f,60\nBo,,m,\nCy,40,x,70\nDi,50,,80\n")
    source, x = read(path, MODEL, categories="sex", missing="indicate")
    nan = np.nan
    expected = [[0, 0, 60, 30, 1], [1, 1, nan, 0, 0], [0, 0, 70, 40, 0], [nan, 0, 80, 50, nan]]
    assert np.array_equal(x, expected, equal_nan=True)
    assert source.columns == tuple(MODEL)
    assert "sex=x" in source.notes[-1]
    with pytest.raises(FclkitError, match="--missing indicate"):
        read(path, MODEL, categories="sex")
    with pytest.raises(FclkitError, match="look alike"):
        read(written("age,sex,pulse\n30,F,60\n"), MODEL, categories="sex")


def test_a_category_of_too_many_values_is_refused(written):
    with pytest.raises(FclkitError, match="--ignore c"):
        read(written("c,label\n" + "".join(f"v{i},a\n" for i in range(50_000))), categories="c")


def test_wide_categories_stream(written):
    path = written("c,label\n" + "".join(f"v{i % 2000},a\n" for i in range(10_000)))
    source = open_source(path, Options(categories=("c",)))
    tracemalloc.start()
    total = sum(batch.x.sum() for batch in source.batches())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 10_000
    assert peak < 20e6  # of 160 MB in all

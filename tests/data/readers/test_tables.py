import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from openpyxl import load_workbook

import fclkit
from fclkit import FclkitError
from fclkit.data import batches
from fclkit.data.options import Options
from fclkit.data.source import open_source

FRAME = pd.DataFrame(
    {
        "größe": [0.1, -2.5, 1e-30, 1.234, 5.0, 6.25],
        "time": [1_700_000_000_123 + i for i in range(6)],
        "label": ["NA", "007", "None", "café", "a, b", "=1+1"],
    }
)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")


def read(path, label=None, **options):
    source = open_source(path, Options(label=label), **options)
    found = list(source.batches())
    labels = None if found[0].y is None else np.concatenate([b.y for b in found]).tolist()
    return source.columns, np.vstack([b.x for b in found]).tolist(), labels


def whole(frame):
    return tuple(frame.columns[:-1]), frame.iloc[:, :-1].to_numpy().tolist(), list(frame["label"])


@pytest.fixture
def written(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return tmp_path / "t.csv"

    return write


TEXTS = {
    "clean": CLEAN,
    "semicolons": FRAME.to_csv(index=False, sep=";"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t", decimal=","),
    "all quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "title": f"Each label, by size\nExported 2024-01-02,,\n\n{CLEAN}",
    "sep line": "sep=;\n" + FRAME.to_csv(index=False, sep=";", decimal=","),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "index": FRAME.to_csv(),
    "index saved twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "named index": FRAME.to_csv(index_label="ID"),
    "spaces": CLEAN.replace("größe,time,label", " größe , time ,  Label "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "minus sign": CLEAN.replace("-2.5", "−2.5"),
    "zero-width space": "\u200b\n"
    + CLEAN.replace("label", "label\u200b").replace("NA", "\ufeffNA"),
    "long preamble": "A remark, one of many\n" * 9 + FRAME.to_csv(index=False, sep=";"),
    "split accent": CLEAN.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_as_people_save_it(written, form):
    assert read(written(TEXTS[form])) == whole(FRAME)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_encodings(written, encoding):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    assert read(written(mark + TEXTS["decimal commas"], encoding)) == whole(FRAME)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_its_mark(written, encoding):
    with pytest.raises(FclkitError, match="byte-order mark"):
        read(written(CLEAN, encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_first_accent_far_down(written, encoding):
    path = written("x,label\n" + "1.5,plain\n" * 9000 + "2,né\n", encoding)
    assert read(path)[2][-2:] == ["plain", "né"]


@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.text("aZ7éßµ°€Ж猫,;|'\"", min_size=1, max_size=6),
        ),
        min_size=1,
        max_size=8,
    ),
    dialect=st.sampled_from([",.", ";,", "\t."]),
)
@example(rows=[(0.0, "77Ж")], dialect=",.")  # also valid Windows-1252
def test_what_pandas_writes_comes_back_exactly(written, rows, dialect):
    frame = pd.DataFrame(rows, columns=["x", "label"])
    path = written(frame.to_csv(index=False, sep=dialect[0], decimal=dialect[1]))
    assert read(path) == whole(frame)


def with_notes_sheet(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Read me": ["Sizes are in mm."]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="Data", startrow=3, startcol=2)
        book.sheets["Data"]["A1"] = "Survey"


TYPED = {
    "plain.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "notes.xlsx": with_notes_sheet,
    "text.xlsx": lambda path: FRAME.astype(str).to_excel(path),
    "plain.PARQUET": FRAME.to_parquet,
    "index.parquet": FRAME.set_axis(pd.Index([*"abcdef"], name="row")).to_parquet,
    "types.parquet": FRAME.astype({"time": str, "label": "category"}).to_parquet,
}


@pytest.mark.parametrize("name", TYPED)
def test_typed_files(tmp_path, name):
    path = tmp_path / name
    TYPED[name](path)
    if name.endswith("xlsx"):  # pandas writes =1+1 as a formula, and no value for it
        with pytest.raises(FclkitError, match=r"row (7|10), column 'label' is empty, or.*formula"):
            read(path)
        book = load_workbook(path)
        for row in book.worksheets[-1].rows:
            if row[-1].data_type == "f":
                row[-1].data_type = "s"
        book.save(path)
    assert read(path) == whole(FRAME)


def test_a_spreadsheets_labels_stay_as_shown(tmp_path):
    pd.DataFrame({"x": 1, "label": [7, 8.0, "007", "NA"]}).to_excel(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx")[2] == ["7", "8", "007", "NA"]


def test_two_sheets_of_data_are_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for name in ("May", "June"):
            FRAME.to_excel(book, sheet_name=name)
    with pytest.raises(FclkitError, match=r"several sheets.*May, June"):
        read(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,label\n1,2,x\n\n3,,y\n", r"t\.csv, row 4, column 'b' is empty"),
        ("a,b,label\n1,2,x\n3,4\n", "row 3, column 'label' is empty"),
        ("a,b,label\n1,2,x\n3,n/a,y\n", "row 3, column 'b': 'n/a' is not a finite number"),
        ("a,label\n1e999,x\n", "'1e999' is not a finite number"),
        ("a,label\n1_2,x\n", "'1_2' is not a finite number"),
        ("a,label\n1,x\n2,5,y\n3,z\n", "row 3 has more cells"),
        ('a,label\n1,x\n2,"y\n3,z\n', "row 3: .* stray quotation mark"),
        ("a,,label\n1,2,x\n", "column 2 has a value, but the column has no name"),
        ("a,a,label\n1,2,x\n", "several columns called 'a'"),
        ("a,label,Label\n1,x,y\n", "could be the label: label, Label"),
        ("a,species\n1,x\n", "--label.*The columns are: a, species"),
        ("id,label\n1,x\n", "no feature columns"),
        ("a,label\n1,x\n2,y\n3,Total\n", "row 4 looks like a total"),
        ("a;label\n1,5;x\n2.5;y\n", "decimal mark is unclear"),
        ('a,label\n"1,234",x\n56,y\n', "'1,234', in which ',' may mark decimals or thousands"),
        ("a;label\n1.234;x\n56;y\n", "'1.234', in which '.' may mark decimals or thousands"),
        ("a,label\n1," + "x" * 1001, "longer than 1,000"),
        ("a;b;label\n" + "1;2;x\n" * 4 + "3;4\n" + "1;2;x\n" * 3, "row 6, column 'label' is empty"),
        ('a,label\n1,x\n2,"\n3,"\n4,y\n', "row 3, column 'label' runs on into the rows below"),
        ("0,1,label\n5,6,x\n" * 2, "row 3, column 'label' is part of a second header"),
        ("a\tlabel\n1\t5\tx\n2\t6\ty\n", "row 2 has more cells.*saved index"),
        ("a,label\n", "no rows"),
        ("\n\n", "is empty"),
    ],
    ids=range(23),
)
def test_faults_are_named(written, text, message):
    with pytest.raises(FclkitError, match=message):
        read(written(text))


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet", "t.xls"])
def test_a_file_of_another_kind_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(bytes(range(256)))
    with pytest.raises(FclkitError, match=name):
        read(tmp_path / name)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_long_tables_stream_and_count_their_rows(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(batches, "CELLS", 1)
    frame = pd.DataFrame({"x": np.arange(150.0), "flag": True, "label": 1})
    path = tmp_path / f"t.{kind}"
    getattr(frame, f"to_{kind}")(path)
    assert [len(batch.x) for batch in open_source(path).batches()] == [64, 64, 22]
    assert read(path)[1] == frame[["x", "flag"]].to_numpy(float).tolist()
    frame.loc[139, "x"] = np.nan
    getattr(frame, f"to_{kind}")(path)
    with pytest.raises(FclkitError, match=f"row {140 + (kind == 'csv')}, column 'x' is empty"):
        read(path)


def test_a_named_label_column(written):
    path = written("label,Species\n1,x\n2,y\n")
    assert read(path, label="species") == (("label",), [[1], [2]], ["x", "y"])


def test_columns_are_picked_by_name_and_labels_may_be_absent(written):
    path = written("name,b,a,label\nAnn,2,1,\n")
    assert read(path, labelled=False, columns=["a", "b"]) == (("a", "b"), [[1, 2]], None)
    with pytest.raises(FclkitError, match=r"needs: c\. It has: name, b, a, label"):
        read(path, labelled=False, columns=["a", "c"])
    assert read(written("a\n1.5\n2\n"), labelled=False) == (("a",), [[1.5], [2]], None)
    with pytest.raises(FclkitError, match="names the columns"):
        read(written("1.5,2\n3,4\n"), labelled=False)


def test_what_is_passed_over_is_declared(written):
    notes = open_source(written("Survey\nid,a,label\n1,2,x\n")).notes
    assert "header is row 2" in notes[0]
    assert notes[1].endswith(": id.")


@pytest.mark.parametrize("start", [0, 1, 2])
def test_an_index_under_another_name_gets_a_note(written, start):
    rows = "".join(f"{start + i},0.5,x\n" for i in range(5))
    notes = " ".join(open_source(written(f"Nr,a,label\n{rows}")).notes)
    assert ("'Nr' counts the rows" in notes) == (start < 2)


def test_a_label_may_be_like_its_column_or_have_two_lines(written):
    assert read(written('a,label\n1,label\n2,"x\ny"\n'))[2] == ["label", "x\ny"]


def test_a_short_column_name_is_not_found_inside_labels(written):
    assert read(written("a,y\n" + "1,grey|blue\n" * 4), label="y")[2] == ["grey|blue"] * 4


def test_the_order_of_named_tasks_is_declared(written):
    data = fclkit.load(written("x,label,task\n" + "1,a,t2\n1,a,t10\n" * 2))
    assert "alphabetical order: t10, t2." in data.notes[-1]


def test_a_natural_split(written):
    rows = "".join(f"{i},{i % 2 * 10},{'NS'[i % 3 == 0]},{i // 4 + 9}\n" for i in range(12))
    data = fclkit.load(written(f"x,label,Client,task\n{rows}"))
    row = data.train_x[:, 0]
    assert (data.train_x.shape[1], data.train_x.dtype, data.name) == (1, np.float64, "t.csv")
    assert np.array_equal(data.train_y, row % 2 * 10)
    assert np.array_equal(data.train_client == "S", row % 3 == 0)
    assert np.array_equal(data.train_task, row // 4 + 9)
    assert data.test_task.tolist() == [9, 9, 10, 10, 11, 11]
    assert data.notes[0].endswith("no features: Client, task.")


def test_labels_that_look_alike_stay_apart_with_a_note(written):
    data = fclkit.load(written("x,label\n" + "1,7\n1,007\n1,cat\n1,Cat\n" * 2))
    assert data.classes.tolist() == ["007", "7", "Cat", "cat"]
    assert data.notes[-1].endswith("kept apart: 007, 7, Cat, cat.")

import csv
import gzip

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


def read(path, labelled=True, columns=None, **options):
    source = open_source(path, Options.checked(**options), labelled=labelled, columns=columns)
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
    "spaces after separators": CLEAN.replace(",", ", ").replace("a,  b", "a, b"),
    "some trailing separators": CLEAN.replace("NA\n", "NA,,\n"),
    "title with a number": f"Year,2024\n2024\n{CLEAN}",
    "split accent": CLEAN.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_as_people_save_it(written, form):
    assert read(written(TEXTS[form])) == whole(FRAME)


@pytest.mark.parametrize(
    ("encoding", "mark"),
    [("utf-8-sig", ""), ("utf-16", ""), ("utf-16-be", "\ufeff"), ("utf-32", "")],
)
def test_every_form_of_unicode_is_read(written, encoding, mark):
    assert read(written(mark + TEXTS["decimal commas"], encoding)) == whole(FRAME)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_its_mark_must_be_named(written, encoding):
    with pytest.raises(FclkitError, match="zero bytes"):
        read(written(CLEAN, encoding))
    assert read(written(CLEAN, encoding), encoding=encoding) == whole(FRAME)


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1252", "né"), ("cp1251", "кошка"), ("shift-jis", "猫")]
)
@pytest.mark.parametrize("above", [0, 9000])
def test_other_encodings_are_refused_until_they_are_named(written, encoding, label, above):
    path = written("x,label\n" + "1.5,plain\n" * above + f"2,{label}\n", encoding)
    with pytest.raises(FclkitError, match=r"--encoding cp1252 \(in Python: encoding="):
        read(path)
    assert read(path, encoding=encoding)[2][-1] == label


def test_an_unknown_encoding_is_refused(written):
    with pytest.raises(FclkitError, match="klingon"):
        read(written(CLEAN), encoding="klingon")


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
        ("a,b,label\n1,2,x\n3,4\n", "row 3 has 2 cells, but the table has 3 columns"),
        ("a,b,label\n1,2,x\n3,n/a,y\n", "row 3, column 'b' is 'n/a'"),
        ("a,label\n1e999,x\n", "row 2, column 'a' is '1e999'"),
        ("a,label\n1_2,x\n", "row 2, column 'a' is '1_2'"),
        ("a,label\n1,x\n2,5,y\n3,z\n", "row 3 has 3 cells"),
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
        ("a;b;label\n" + "1;2;x\n" * 4 + "3;4\n" + "1;2;x\n" * 3, "row 6 has 2 cells"),
        ('a,label\n1,x\n2,"\n3,"\n4,y\n', "row 3 runs on into the rows below"),
        ("0,1,label\n5,6,x\n" * 2, "row 3, column 'label' is part of a second header"),
        ("a\tlabel\n1\t5\tx\n2\t6\ty\n", "row 2 has 3 cells.*saved index"),
        ('a,id,label\n1,",x\n2,",y\n3,,z\n', "row 2 runs on"),
        ('a,label\n1,"x\ny"\n?!,z\n', "row 4, column 'a'"),
        ("a,b,label\n1,2,x\na,b,label\n3,4,y\n", "row 3, column 'label' is part of a second"),
        ("a,label\n", "no rows"),
        ("\n\n", "is empty"),
    ],
    ids=range(26),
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
    frame = pd.DataFrame({"x": np.arange(150) + 0.5, "flag": True, "label": 1})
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
    with pytest.raises(FclkitError, match="header=False"):
        read(written("1.5,2\n3,4\n"), labelled=False)


def test_a_title_is_declared(written):
    assert "header is row 2" in open_source(written("Survey\na,label\n2,x\n")).notes[0]


@pytest.mark.parametrize("row", [2, 30, 61])
@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_rows_above_a_shuffled_header_are_no_title(tmp_path, kind, row):
    rows = [[i / 7, -i / 3, "ab"[i % 2]] for i in range(60)]
    rows.insert(row - 1, ["x", "y", "label"])
    write = getattr(pd.DataFrame(rows), "to_csv" if kind == "csv" else "to_excel")
    write(tmp_path / f"t.{kind}", header=False, index=False)
    with pytest.raises(FclkitError, match=f"header is row {row},"):
        read(tmp_path / f"t.{kind}")


def test_a_packed_table(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(TEXTS["decimal commas"].encode("utf-16")))
    assert read(tmp_path / "t.csv.gz") == whole(FRAME)


@pytest.mark.parametrize("at", [62, 63, 64])
def test_a_cell_may_span_two_chunks(written, monkeypatch, at):
    monkeypatch.setattr(batches, "CELLS", 1)
    frame = pd.DataFrame({"x": np.arange(150) / 8, "label": "a"})
    frame.loc[at, "label"] = "two\nlines"
    assert read(written(frame.to_csv(index=False))) == whole(frame)


def test_a_label_may_be_like_its_column_or_have_two_lines(written):
    assert read(written('a,label\n1,label\n2,"x\ny"\n'))[2] == ["label", "x\ny"]


def test_a_short_column_name_is_not_found_inside_labels(written):
    assert read(written("a,y\n" + "1,grey|blue\n" * 4), label="y")[2] == ["grey|blue"] * 4


@pytest.mark.parametrize(
    ("tasks", "order"),
    [
        ("t10 t2 t1 " * 2, "t1 t2 t10"),
        ("t10 t10 t2 t2", "t2 t10"),
        ("Jan Jan Feb Feb Mar Mar", "Jan Feb Mar"),
        ("b c a " * 2, "a b c"),
    ],
)
def test_the_order_of_named_tasks(written, tasks, order):
    order = order.split()
    rows = "".join(f"{order.index(t)},{i / 9},a,{t}\n" for i, t in enumerate(tasks.split()))
    data = fclkit.load(written(f"place,x,label,task\n{rows}"))
    for x, task in ((data.train_x, data.train_task), (data.test_x, data.test_task)):
        assert np.array_equal(np.unique(task, return_inverse=True)[1], x[:, 0])


@pytest.mark.parametrize("given", [{}, {"client": "site", "task": "year"}])
def test_a_natural_split(written, given):
    rows = "".join(f"{i},{i % 2 * 10},{'NS'[i % 3 == 0]},{i // 4 + 9}\n" for i in range(12))
    header = "Site,year" if given else "Client,task"
    data = fclkit.load(written(f"x,label,{header}\n{rows}"), keep="x", **given)
    row = data.train_x[:, 0]
    assert (data.train_x.shape[1], data.train_x.dtype, data.name) == (1, np.float64, "t.csv")
    assert np.array_equal(data.train_y, row % 2 * 10)
    assert np.array_equal(data.train_client == "S", row % 3 == 0)
    assert np.array_equal(data.train_task, row // 4 + 9)
    assert data.test_task.tolist() == [9, 9, 10, 10, 11, 11]


def test_labels_are_the_same_from_csv_and_parquet(tmp_path):
    frame = pd.DataFrame({"x": 0.5, "label": [1.0, -2.0, -0.0, 1.5]})
    frame.to_csv(tmp_path / "t.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.csv") == read(tmp_path / "t.parquet")
    assert read(tmp_path / "t.csv")[2] == ["1", "-2", "0", "1.5"]


@pytest.mark.parametrize("pair", ["cat Cat", "cat cat.", "1 01", "1.5 1.50", "1 1.00"])
def test_labels_that_look_alike_are_refused(written, tmp_path, pair):
    labels = pair.split() * 2
    np.savez(tmp_path / "t.npz", train_x=np.eye(4), train_y=labels)
    table = written("x,label\n" + "".join(f"1,{label}\n" for label in labels))
    for path in (table, tmp_path / "t.npz"):
        with pytest.raises(FclkitError, match="look alike"):
            fclkit.load(path)


def test_a_remark_below_the_table_is_no_class(written):
    with pytest.raises(FclkitError, match="row 4"):
        fclkit.load(written("label,x\na,1\na,2\nSource: ours\n"), missing="indicate")


@pytest.mark.parametrize(
    "text",
    [
        'a,label\n"1,065.0",x\n2.5,y\n"-12,000",x\n',
        "a;label\n1.065,0;x\n2,5;y\n-12.000;x\n",
        "a;label\n1\xa0065;x\n2,5;y\n-12 000,0;x\n",
        "a;label\n1'065.0;x\n2.5;y\n-12'000;x\n",
    ],
)
def test_thousands_separators_are_read_where_the_file_settles_them(written, text):
    assert read(written(text))[1] == [[1065], [2.5], [-12000]]


def test_a_thousands_separator_holds_for_the_rows_far_below_it(written, monkeypatch):
    monkeypatch.setattr(batches, "CELLS", 1)
    assert read(written("a;label\n1.234.567;x\n" + "1.065;y\n" * 99))[1][-1] == [1065]
    with pytest.raises(FclkitError, match="decimal mark is unclear"):
        read(written("a\tlabel\n" + "1.065\ty\n" * 99 + "1.234.567\tx\n"))


def test_spaces_in_sentences_part_no_cells(written):
    rows = "".join(f"{'a ' * at}label is lost,post\n" for at in range(6))
    with pytest.raises(FclkitError, match="The columns are: say, topic"):
        read(written(f"say,topic\n{rows}"))

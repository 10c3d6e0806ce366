"""Tables that hold images or sentences."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import fclkit
from fclkit import FclkitError
from fclkit.data import named
from fclkit.data.backbones import text
from fclkit.data.options import Options
from fclkit.data.source import open_source

LABELS = ["cat", "dog", "fox"] * 4


def shown(data):
    x, y = np.vstack([data.train_x, data.test_x]), [*data.train_y, *data.test_y]
    return {tuple((255 * row).round()): label for row, label in zip(x, y, strict=True)}


def expected(pixels):
    return {tuple(one.transpose(2, 0, 1).ravel()): y for one, y in zip(pixels, LABELS, strict=True)}


@pytest.mark.parametrize(
    ("file", "cell"),
    [
        ("images/{0}.png", "images/{0}.png"),
        ("images/{0}.png", "images\\{0}.png"),
        ("images/{0}.png", "{0}.png"),
        ("{0}.png", "{0}.png"),
        ("batch{1}/{0}.png", "{0}.png"),
    ],
)
def test_a_list_gives_the_images_their_classes(tmp_path, write_images, file, cell):
    pixels = write_images(tmp_path, *(file.format(at, at // 6) for at in range(12)))
    cells = [cell.format(at) for at in range(12)]
    pd.DataFrame({"file": cells, "label": LABELS}).to_csv(tmp_path / "labels.csv", index=False)
    for path in (tmp_path, tmp_path / "labels.csv"):
        assert shown(fclkit.load(path, "pixels")) == expected(pixels)


def test_a_list_may_leave_out_the_suffix_and_have_other_columns(tmp_path, write_images):
    pixels = write_images(tmp_path, *(f"scans/IM_{at}.png" for at in range(12)))
    frame = pd.DataFrame({"scan": [f"IM_{at}" for at in range(12)], "age": 50, "label": LABELS})
    frame["site"], frame["fold"] = [*"NS"] * 6, ["test"] * 3 + ["train"] * 9
    frame.to_csv(path := tmp_path / "list.csv", index=False)
    data = fclkit.load(path, "pixels", image="scan", client="site", part="fold")
    assert shown(data) == expected(pixels)
    assert (data.test_y.tolist(), "".join(data.train_client)) == (LABELS[:3], "SNSNSNSNS")
    assert data.train_images[0] == tmp_path / "scans/IM_3.png"
    assert "age" in data.notes[0]

    options = Options(backbone="pixels", image="scan", part="fold")
    files = [file for b in open_source(path, options, labelled=False).batches() for file in b.files]
    assert files == [f"scans/IM_{at}.png" for at in range(12)]


def test_a_list_that_agrees_with_the_class_folders_changes_nothing(tmp_path, write_images):
    names = [f"{'test' if at < 3 else 'train'}/{y}/{at}.png" for at, y in enumerate(LABELS)]
    write_images(tmp_path, *names)
    before = fclkit.load(tmp_path, "pixels")
    pd.DataFrame({"file": names, "label": [0, 1, 2] * 4}).to_csv(tmp_path / "list.csv")
    assert fclkit.load(tmp_path, "pixels").fingerprint == before.fingerprint


@pytest.mark.parametrize(("cell", "message"), [("9.png", "no image"), ("1.png", "any of")])
def test_a_name_must_be_that_of_one_image(tmp_path, write_images, cell, message):
    write_images(tmp_path, "a/0.png", "a/1.png", "b/1.png")
    (tmp_path / "t.csv").write_text(f"file,label\n0.png,x\n{cell},y\n")
    with pytest.raises(FclkitError, match=f"row 3, column 'file' is '{cell}'.*{message}"):
        fclkit.load(tmp_path / "t.csv", "pixels")


@pytest.mark.parametrize("is_bare", [False, True])
def test_parquet_holds_pictures_as_hugging_face_stores_them(tmp_path, write_images, is_bare):
    pixels = write_images(tmp_path / "files", *(f"{at}.png" for at in range(12)))
    cells = [(tmp_path / f"files/{at}.png").read_bytes() for at in range(12)]
    frame = pd.DataFrame({"img": [c if is_bare else {"bytes": c, "path": None} for c in cells]})
    frame["label"], frame["coarse"] = LABELS, 0
    (root := tmp_path / "data").mkdir()
    for at, name in enumerate(["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-1"]):
        frame[4 * at : 4 * at + 4].to_parquet(root / f"{name}.parquet", index=False)
    data = fclkit.load(root, "pixels")
    assert (shown(data), data.test_y.tolist()) == (expected(pixels), LABELS[8:])


def test_a_broken_picture_is_named_by_its_row(tmp_path):
    pd.DataFrame({"img": [{"bytes": b"?"}], "label": 0}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(FclkitError, match=r"row 1, column 'img' \(it is of no known kind"):
        fclkit.load(tmp_path / "t.parquet", "pixels")


def test_sentences_pass_the_encoder_and_those_that_are_cut_are_counted(tmp_path, monkeypatch):
    def extract(sentences, blocks=False):
        return {"pooled": np.float32([[len(one), one.count("\n")] for one in sentences])}

    encoder = SimpleNamespace(name="lengths", description={}, extract=extract, max_tokens=99)
    encoder.count_cut = lambda sentences: sum(len(one.split()) > 99 for one in sentences)
    monkeypatch.setattr(text, "open_encoder", lambda *how: encoder)
    sentences = [f'{"card " * at}well, "no"\nfee' for at in range(10)] + ["a " * 900, "b " * 900]
    frame = pd.DataFrame({"say": sentences, "label": LABELS, "fold": ["train", "test"] * 6})
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    data = fclkit.load(path, text="say", part="fold")
    assert data.test_x.tolist() == [[len(one.strip()), one.count("\n")] for one in sentences[1::2]]
    assert (data.columns, data.train_images, data.test_y.tolist()) == (None, None, LABELS[1::2])
    assert data.notes[-1].startswith("2 of 12 sentences")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "text='say'"),
        ({"text": "say"}, "row 9, column 'say' is empty"),
        ({"text": "say", "keep": "age"}, "do not go together"),
    ],
)
def test_what_is_unclear_about_sentences_is_refused(tmp_path, options, message):
    rows = "".join(f"{'so ' * at}late,7,a\n" for at in range(7))
    (tmp_path / "t.csv").write_text(f"say,age,label\n{rows},7,b\n")
    with pytest.raises(FclkitError, match=message):
        fclkit.load(tmp_path / "t.csv", **options)


def test_banking77_is_its_official_files(real_data):
    folder, found = real_data("banking77"), named.read("banking77")
    assert (len(found.class_names), found.notes) == (77, [])
    for part in ("train", "test"):
        frame = pd.read_csv(folder / f"{part}.csv")
        assert found.parts[part].items == frame["text"].str.strip().tolist()
        assert np.array_equal(
            np.array(found.class_names)[found.parts[part].labels], frame["category"]
        )


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("meta.csv", "scan,dx\n", "i{0},{2}"),
        ("labels.csv", "file,label,age\n", "i{0}.png,{2},5{1}"),
        ("labels.txt", "", "batch{1}/i{0}.png {2}"),
    ],
)
def test_folders_do_not_silently_win_over_a_list(tmp_path, write_images, name, header, row):
    write_images(tmp_path, *(f"batch{at % 2}/i{at}.png" for at in range(12)))
    lines = [row.format(at, at % 2, label) for at, label in enumerate(LABELS)]
    (tmp_path / name).write_text(header + "\n".join(lines))
    with pytest.raises(FclkitError, match=f"its folders, or stand in {name}"):
        fclkit.load(tmp_path, "pixels")
    assert fclkit.load(tmp_path, "pixels", label="outer").classes.tolist() == ["batch0", "batch1"]


def test_listed_images_keep_the_parts_that_their_folders_give(tmp_path, write_images):
    write_images(
        tmp_path, *(f"images/{'test' if at < 6 else 'train'}/{at}.png" for at in range(12))
    )
    frame = pd.DataFrame({"file": [f"{at}.png" for at in range(12)], "label": LABELS})
    frame.to_csv(tmp_path / "labels.csv", index=False)
    assert [path.stem for path in fclkit.load(tmp_path, "pixels").test_images] == [*"012345"]


@pytest.mark.parametrize("row", ["{0}\t{1}", "{1}\t{0}"])
def test_quotation_marks_in_two_sentences_do_not_swallow_the_rows_between(tmp_path, row):
    sentences = [f"so {at}" for at in range(12)]
    sentences[3], sentences[6] = '"It was late', 'she said"'
    lines = map(row.format, ["say", *sentences], ["label", *LABELS])
    (tmp_path / "t.tsv").write_text("\n".join(lines))
    with pytest.raises(FclkitError, match="row 5 runs on"):
        fclkit.load(tmp_path / "t.tsv", text="say")

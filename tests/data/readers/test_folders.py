import os

import numpy as np
import pytest
from PIL import Image

import fclkit
from fclkit import FclkitError
from fclkit.data.options import Options
from fclkit.data.source import open_source

PIXELS = Options(backbone="pixels")


def listed(root, **options):
    batches = open_source(root, PIXELS, **options).batches()
    return {
        file: (batch.part, None if batch.y is None else batch.y[row])
        for batch in batches
        for row, file in enumerate(batch.files)
    }


@pytest.mark.parametrize("test", ["test", "val", "Validation", "test_set"])
def test_parts_and_pixels(tmp_path, write_images, test):
    pixels = write_images(tmp_path, "train/NA/a.png", "train/007/a.png", f"{test}/NA/a.png")
    data = fclkit.load(tmp_path, "pixels")
    assert (data.train_y.tolist(), data.test_y.tolist()) == (["007", "NA"], ["NA"])
    assert (data.name, data.notes, data.image_shape) == (tmp_path.name, (), (3, 4, 6))
    assert np.allclose(data.test_x.reshape(3, 4, 6), pixels[2].transpose(2, 0, 1) / 255)


def test_clutter_changes_nothing_and_other_files_are_reported(tmp_path, write_images):
    write_images(tmp_path, "cat/a.PNG", "cat/more/b.JPG", "dog/a.png")
    clean = listed(tmp_path)
    assert [label for _, label in clean.values()] == ["cat", "cat", "dog"]
    write_images(tmp_path, "__MACOSX/cat/a.png", "cat/.ipynb_checkpoints/a.png", "dog/._a.png")
    write_images(tmp_path, "cat/@eaDir/a.PNG/thumbnail.jpg")
    for name in (".DS_Store", "cat/Thumbs.db", "dog/b.txt"):
        (tmp_path / name).write_bytes(b"?")
    (tmp_path / "fox").mkdir()
    assert listed(tmp_path) == clean
    (note,) = open_source(tmp_path, PIXELS).notes
    assert note.endswith(": dog/b.txt, fox/.")


@pytest.mark.parametrize(
    "expected",
    [
        {"bus/a.png": ("train", "bus"), "train/a.png": ("train", "train")},
        {"train/train/a.png": ("train", "train"), "test/train/a.png": ("test", "train")},
        {"cat/a.png": ("train", "cat")},
        {"cat/images/a.png": ("train", "cat"), "dog/images/a.png": ("train", "dog")},
        {"pets/cat/a.png": ("train", "cat"), "pets/dog/a.png": ("train", "dog")},
        {"pets/train/cat/a.png": ("train", "cat")},
        {f"{part}/cat/a.png": (part, "cat") for part in ("train", "val", "test")},
        {"cafe\u0301/a.png": ("train", "caf\u00e9")},
    ],
)
def test_layouts(tmp_path, write_images, expected):
    write_images(tmp_path, *expected)
    assert listed(tmp_path) == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.png"], "a.png is in no class folder"),
        (["cat/a.png", "b.png"], "b.png is in no class folder"),
        (["train/a.png", "test/a.png"], "a.png is in no class folder"),
        (["train/cat/a.png", "extra/cat/a.png"], "extra lies beside"),
        (["test/cat/a.png"], "no training part"),
        (["cat/a.png", "dog/a.png"], "No class .* has two rows"),
        ([], "holds no images"),
    ],
)
def test_unclear_layouts_are_refused(tmp_path, write_images, names, message):
    write_images(tmp_path, *names)
    with pytest.raises(FclkitError, match=message):
        fclkit.load(tmp_path, "pixels")


@pytest.mark.parametrize(
    ("folders", "outer", "inner"),
    [
        ("old/cat old/dog new/cat new/dog", "new old", "cat dog"),
        ("unzipped/cat", "unzipped", "cat"),
    ],
)
def test_two_levels_that_may_be_the_classes_are_asked_about(
    tmp_path, write_images, folders, outer, inner
):
    write_images(tmp_path, *(f"{folder}/{at}.png" for folder in folders.split() for at in "ab"))
    with pytest.raises(FclkitError, match="--label outer or --label inner"):
        fclkit.load(tmp_path, "pixels")
    for label, classes in {"outer": outer, "inner": inner}.items():
        assert fclkit.load(tmp_path, "pixels", label=label).classes.tolist() == classes.split()


def test_a_photo_that_cannot_be_read_is_not_lost_in_silence(tmp_path, write_images):
    write_images(tmp_path, "cat/images/a.png", "dog/images/a.JPG")
    (tmp_path / "dog/images/a.CR2").touch()
    assert len(listed(tmp_path)) == 2
    (tmp_path / "dog/b.HEIC").touch()
    with pytest.raises(FclkitError, match=r"b\.HEIC.*JPEG"):
        listed(tmp_path)


def test_a_val_folder_beside_a_test_folder_is_left_out_with_a_note(tmp_path, write_images):
    write_images(tmp_path, "train/a/1.png", "val/a/1.png", "test/a/1.png")
    data = fclkit.load(tmp_path, "pixels")
    assert (len(data.train_y), len(data.test_y)) == (1, 1)
    assert "val part is not used" in data.notes[0]


def test_without_labels_any_folder_or_one_image_will_do(tmp_path, write_images):
    write_images(tmp_path, "a.png", "x/y/b.png")
    assert listed(tmp_path, labelled=False) == dict.fromkeys(["a.png", "x/y/b.png"], ("test", None))
    assert list(listed(tmp_path / "a.png", labelled=False)) == ["a.png"]


@pytest.mark.skipif(os.name == "nt", reason="links need rights on Windows")
def test_a_looping_link_is_refused(tmp_path, write_images):
    write_images(tmp_path, "cat/a.png")
    (tmp_path / "cat/again").symlink_to(tmp_path)
    with pytest.raises(FclkitError, match="again is a link"):
        listed(tmp_path)


def test_pixels_need_one_size_within_the_limit(tmp_path, write_images):
    write_images(tmp_path, "cat/a.png")
    Image.new("RGB", (200, 200)).save(tmp_path / "cat/b.png")
    with pytest.raises(FclkitError, match=r"b\.png is 200 × 200"):
        listed(tmp_path)
    (tmp_path / "cat/a.png").unlink()
    with pytest.raises(FclkitError, match="120,000 features are past the limit"):
        open_source(tmp_path, PIXELS)


@pytest.mark.parametrize(
    "layout",
    ["{0}/{1}/{2}.png", "{0}/images/{1}/{2}.png", "zip/{0}/{1}/{2}.png", "{0}/{3}/{1}/{2}.png"],
)
def test_outer_folders_are_domains_and_never_classes_in_silence(tmp_path, write_images, layout):
    pairs = [
        ("shop", "cup"),
        ("shop", "fork"),
        ("studio", "cup"),
        ("studio", "fork"),
        ("web", "pen"),
    ]
    parts = ["train", "train", "test"]
    write_images(tmp_path, *(layout.format(*p, *each) for p in pairs for each in enumerate(parts)))
    with pytest.raises(FclkitError, match=r"\(shop, studio, web\).*\(cup, fork, pen\)"):
        fclkit.load(tmp_path, "pixels")
    data = fclkit.load(tmp_path, "pixels", label="inner")
    assert list(zip(data.test_domain, data.test_y, strict=True)) == pairs
    for image, domain, y in zip(data.train_images, data.train_domain, data.train_y, strict=True):
        assert (image.parent.name, domain in image.parts) == (y, True)


def test_office_31s_levels_are_asked_about_even_if_no_class_is_shared(tmp_path, write_images):
    write_images(tmp_path, "shop/images/cup/1.png", "studio/images/fork/2.png")
    with pytest.raises(FclkitError, match=r"\(shop, studio\).*\(cup, fork\)"):
        fclkit.load(tmp_path, "pixels")

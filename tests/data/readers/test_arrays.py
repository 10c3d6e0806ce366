import tracemalloc
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image

import fclkit
from fclkit import FclkitError
from fclkit.data import batches
from fclkit.data.source import open_source

X = np.random.default_rng(0).normal(size=(200, 3))
Y = np.tile([30, 10, 20, 10], 50)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "CELLS", 1)

    def save(write=np.savez, **arrays):
        arrays = {"train_x": X, "train_y": Y, "test_x": X[:4], "test_y": Y[:4]} | arrays
        write(tmp_path / "a.npz", **{k: v for k, v in arrays.items() if v is not None})
        return tmp_path / "a.npz"

    return save


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"write": np.savez_compressed},
        {"train_x": np.asfortranarray(X)},
        {"train_x": X.astype(">f8")},
        {"train_y": Y[:, None]},
        {"train_y": Y.astype(float)},
        {"train_y": Y.astype(bytes)},
    ],
    ids=["plain", "compressed", "fortran", "big-endian", "column", "floats", "bytes"],
)
def test_every_form_gives_the_same_arrays(saved, change):
    data = fclkit.load(saved(**change))
    assert np.array_equal(data.train_x, X)
    assert np.array_equal(data.train_y, Y)
    assert (data.test_y.tolist(), data.name, data.notes) == ([30, 10, 20, 10], "a.npz", ())


@pytest.mark.parametrize("keys", [("X_train", "y_train"), ("X", "y")])
def test_the_usual_other_keys_are_read(saved, keys):
    others = {"X": X[:9], "y": Y[:9]} | dict(zip(keys, (X, Y), strict=True))
    data = fclkit.load(saved(train_x=None, train_y=None, **others))
    assert data.fingerprint == fclkit.load(saved()).fingerprint
    assert data.notes == (() if "X" in keys else ("These arrays were passed over: X, y.",))


@pytest.mark.parametrize(
    ("labels", "classes", "names"),
    [
        ([1, 2], [1, 2, 3], None),
        ([10, 20], [10, 20], None),
        (["10", "20"], ["10", "20"], None),
        ([0, 1], [10, 20], ("10", "20")),
    ],
)
def test_classes_that_only_list_the_labels_rename_none(saved, labels, classes, names):
    y = np.tile(labels, 100)
    data = fclkit.load(saved(train_y=y, test_y=y[:4], classes=classes))
    assert (data.classes.tolist(), data.class_names) == ([int(one) for one in labels], names)


def test_an_array_from_pandas_is_streamed_too(saved):
    x = np.zeros((30_000, 16), order="F")
    source = open_source(saved(train_x=x, test_x=None, test_y=None), labelled=False)
    tracemalloc.start()
    rows = sum(len(batch.x) for batch in source.batches())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == len(x)
    assert peak < x.nbytes * 0.75  # shutil's buffers are of 1 MiB on Windows


def test_a_broken_header_is_refused(tmp_path):
    with ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("train_x.npy", b"\x93NUMPY\x01\x00\x03\x00{(\n")
    with pytest.raises(FclkitError, match="Could not read"):
        open_source(tmp_path / "a.npz", labelled=False)


def test_half_precision_is_widened_and_classes_are_named(saved):
    half = X.astype(np.float16)
    path = saved(train_x=half, train_y=Y // 30, test_x=None, test_y=None, classes=["no", "yes"])
    data = fclkit.load(path)
    assert (data.train_x.dtype, data.class_names) == (np.float32, ("no", "yes"))


def test_a_test_part_is_seeded_stratified_and_declared(saved):
    path = saved(test_x=None, test_y=None)
    data, same, other = (fclkit.load(path, seed=seed) for seed in (1, 1, 2))
    assert data.fingerprint == same.fingerprint != other.fingerprint
    assert np.unique(data.test_y, return_counts=True)[1].tolist() == [20, 10, 10]
    assert sorted([*data.train_x[:, 0], *data.test_x[:, 0]]) == sorted(X[:, 0])
    assert "40 of 200 rows) was held out with seed 1" in data.notes[0]


def test_the_stream_has_every_row_and_needs_no_labels(saved):
    found = list(open_source(saved(train_y=None, test_y=None), labelled=False).batches())
    assert [len(batch.x) for batch in found] == [64, 64, 64, 8, 4]
    assert np.array_equal(np.vstack([batch.x for batch in found]), np.vstack([X, X[:4]]))


def test_what_is_not_used_is_declared(saved):
    notes = fclkit.load(saved(val_x=X), backbone="resnet18").notes
    assert "val_x" in notes[0]
    assert "backbone was not used" in notes[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train_y": None}, "lacks train_y; it has: train_x, test_x, test_y"),
        ({"test_x": None}, "lacks test_x"),
        ({"train_y": Y[1:]}, r"train_y is \(199,\)"),
        ({"test_x": X[:4, :2]}, r"test_x is \(4, 2\)"),
        ({"train_x": X[..., None]}, r"must be \(rows, width\)"),
        ({"train_x": np.where(X[150, 2] == X, np.nan, X)}, r"train_x\[150, 2\] is nan"),
        ({"train_y": Y + 0.5}, r"train_y\[0\] is 30.5"),
        ({"train_y": Y.astype(object)}, "dtype=str"),
        ({"classes": ["a", "b"]}, "labels must be 0 to 1"),
        ({"train_x": np.zeros((200, 20_000), bool), "test_x": None, "test_y": None}, "limit"),
        ({"train_x": np.zeros((20_001, 3)), "train_y": np.arange(20_001)}, "classes are past"),
    ],
)
def test_faults_are_named(saved, change, message):
    with pytest.raises(FclkitError, match=message):
        fclkit.load(saved(**change))


@pytest.mark.parametrize("damage", [lambda b: b[:-50], lambda b: b[:999] + b"12345" + b[1004:]])
def test_a_damaged_file_is_refused(saved, damage):
    path = saved()
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FclkitError, match="Could not read"):
        fclkit.load(path)


@pytest.mark.parametrize("shape", [(28, 28), (28, 28, 3)])
def test_medmnist_gives_the_features_of_the_same_pictures_as_files(tmp_path, small_backbone, shape):
    generator, arrays = np.random.default_rng(0), {}
    for part in ("train", "val", "test"):
        images = generator.integers(256, size=(4, *shape), dtype=np.uint8)
        arrays |= {f"{part}_images": images, f"{part}_labels": np.uint8([[0], [0], [1], [1]])}
        for at, image in enumerate(images):
            (tmp_path / "files" / part / str(at // 2)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(tmp_path / "files" / part / str(at // 2) / f"{at}.png")
    np.savez_compressed(tmp_path / "med.npz", **arrays)
    packed, files = (fclkit.load(tmp_path / name, small_backbone) for name in ("med.npz", "files"))
    assert packed.fingerprint == files.fingerprint
    assert np.array_equal(packed.train_images, arrays["train_images"])

    np.savez(tmp_path / "chest.npz", **arrays | {"train_labels": np.ones((4, 14), np.uint8)})
    with pytest.raises(FclkitError, match="multi-label"):
        fclkit.load(tmp_path / "chest.npz", small_backbone)

import gzip
import os
import pickle

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from torchvision import datasets

import fclkit
from fclkit import FclkitError
from fclkit.data import named


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("FCLKIT_DATA", str(tmp_path))
    monkeypatch.setattr(named, "fetch", lambda download: pytest.fail("it tried to download"))
    return tmp_path


def test_digits_are_scikit_learns_split_by_class(digits):
    x, y = load_digits(return_X_y=True)
    labels = np.concatenate([digits.train_y, digits.test_y])
    ours = np.column_stack([np.vstack([digits.train_x, digits.test_x]) * 16, labels])
    assert sorted(ours.tolist()) == sorted(np.column_stack([x, y]).tolist())
    assert np.array_equal(np.bincount(digits.test_y), np.round(np.bincount(y) / 5))
    assert (digits.backbone, digits.image_shape, digits.train_blocks) == ("pixels", (8, 8), None)
    assert fclkit.load("digits", seed=1, blocks=True).fingerprint == digits.fingerprint


def test_addresses_and_checksums_are_torchvisions():
    theirs = {
        "cifar10": [(datasets.CIFAR10.url, datasets.CIFAR10.tgz_md5)],
        "cifar100": [(datasets.CIFAR100.url, datasets.CIFAR100.tgz_md5)],
        "mnist": [
            (mirror + file, md5)
            for mirror in datasets.MNIST.mirrors
            for file, md5 in datasets.MNIST.resources
        ],
    }
    for name, files in theirs.items():
        for one in named.OFFICIAL[name].downloads:
            assert {(url, one.md5) for url in (one.url, *one.fallbacks)} & set(files)


def write_cifar(root, name, pixels):
    """Three images, in the official layout; the classes are listed out of order."""
    prefix, folder = "fine_" * (name == "cifar100"), root / named.OFFICIAL[name].folder
    batch = {
        "data": pixels.transpose(0, 3, 1, 2).reshape(3, -1),
        f"{prefix}labels": [0, 1, 0],
        "filenames": ["c.png", "b.png", "a.png"],
    }
    meta = {f"{prefix}label_names": ["train", "bus"]}
    files = {"meta": meta, "train": batch, "test": batch}
    if name == "cifar10":
        files = {"batches.meta": meta, "test_batch": batch}
        for i in range(5):
            files[f"data_batch_{i + 1}"] = batch | {
                "filenames": [f"{i}{file}" for file in batch["filenames"]]
            }
    folder.mkdir()
    for file, content in files.items():
        # Written by an old NumPy, the real files name numpy.core.
        (folder / file).write_bytes(pickle.dumps(content, 2).replace(b"numpy._core", b"numpy.core"))
    return folder


@pytest.mark.parametrize(("name", "copies"), [("cifar10", 5), ("cifar100", 1)])
def test_cifar_is_the_same_in_either_layout(root, name, copies):
    pixels = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    for part, count in (("train", copies), ("test", 1)):
        for label, file, image in zip(["train", "bus", "train"], "cba", pixels, strict=True):
            (root / name / part / label).mkdir(parents=True, exist_ok=True)
            for i in range(count):
                Image.fromarray(image).save(root / name / part / label / f"{i}{file}.png")
    from_folders = fclkit.load(name, "pixels")
    (root / name).rename(root / "away")
    write_cifar(root, name, pixels)
    official = fclkit.load(name, "pixels")
    assert official.fingerprint == from_folders.fingerprint
    assert official.class_names == from_folders.class_names == ("bus", "train")
    assert official.test_y.tolist() == [0, 1, 1]
    assert "not 60,000" in official.notes[0]


def test_a_cifar_file_can_run_nothing(root):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(root / "ran"),)

    folder = write_cifar(root, "cifar100", np.zeros((3, 32, 32, 3), np.uint8))
    (folder / "train").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(FclkitError, match="cifar-100-python is damaged"):
        fclkit.load("cifar100", "pixels")
    assert not (root / "ran").exists()


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_mnist_packed_or_not(root, suffix, pack):
    pixels = np.random.default_rng(0).integers(256, size=(3, 784), dtype=np.uint8)
    raw = root / "MNIST/raw"
    raw.mkdir(parents=True)
    for stem in ("train", "t10k"):
        (raw / f"{stem}-images-idx3-ubyte{suffix}").write_bytes(pack(bytes(16) + pixels.tobytes()))
        (raw / f"{stem}-labels-idx1-ubyte{suffix}").write_bytes(pack(bytes(8) + bytes([2, 0, 1])))
    data = fclkit.load("mnist")
    assert np.allclose(data.train_x, pixels / 255)
    assert (data.test_y.tolist(), data.image_shape) == ([2, 0, 1], (28, 28))

    cut = raw / f"t10k-images-idx3-ubyte{suffix}"
    cut.write_bytes(cut.read_bytes()[:-20])
    with pytest.raises(FclkitError, match="damaged or incomplete"):
        fclkit.load("mnist")


def test_mnist_as_class_folders(root, write_images):
    write_images(root / "mnist", "train/0/a.png", "train/1/a.png", "test/1/a.png", mode="L")
    data = fclkit.load("mnist")
    assert (data.train_y.tolist(), data.test_y.tolist(), data.image_shape) == ([0, 1], [1], (4, 6))


def test_tiny_imagenet_takes_its_test_labels_from_the_annotations(root, write_images):
    folder = root / "tiny-imagenet-200"
    write_images(folder, "train/n02/images/a.JPEG", "val/images/v0.JPEG", "test/images/t.JPEG")
    write_images(folder, "train/n01/images/a.JPEG", "val/images/v1.JPEG", mode="L")
    (folder / "train/n01/n01_boxes.txt").touch()
    (folder / "wnids.txt").write_bytes(b"n02\nn01\n")
    annotations = folder / "val/val_annotations.txt"
    annotations.write_bytes(b"v0.JPEG\tn02\t0\t0\t5\t3\nv1.JPEG\tn01\t0\t0\t5\t3\n")
    data = fclkit.load("tiny-imagenet", "pixels")
    assert (data.class_names, data.train_y.tolist()) == (("n01", "n02"), [0, 1])
    is_grey = np.ptp(data.test_x.reshape(2, 3, -1), axis=1).max(axis=1) == 0
    assert data.test_y[is_grey].tolist() == [0] and data.test_y[~is_grey].tolist() == [1]

    annotations.write_bytes(b"v0.JPEG\tn02\t0\t0\t5\t3\n")
    with pytest.raises(FclkitError, match=r"no line for v1\.JPEG"):
        fclkit.load("tiny-imagenet", "pixels")


def test_imagenet_r_gets_a_fixed_test_part(root, write_images, small_backbone):
    folder = root / "imagenet-r"
    write_images(folder, "n01/art_0.jpg", "n01/art_1.jpg", mode="CMYK")
    write_images(folder, "n02/sketch_0.jpg", mode="L")
    Image.new("RGB", (300, 190), "red").save(folder / "n02/toy_0.jpg")
    (folder / "README.txt").touch()
    data, again = (fclkit.load("imagenet-r", small_backbone, seed=seed) for seed in (0, 1))
    assert data.train_y.tolist() == data.test_y.tolist() == [0, 1]
    assert data.fingerprint == again.fingerprint
    assert "20% of each class" in data.notes[-1]


def test_real_mnist(real_data):
    real_data("MNIST/raw")
    found = named.read("mnist")
    parts, names, notes = found.parts, found.class_names, found.notes
    assert (names, notes) == (tuple("0123456789"), [])
    assert parts["train"].labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert len(parts["test"].items) == 10_000

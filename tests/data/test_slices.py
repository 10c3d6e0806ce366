from dataclasses import replace

import numpy as np
import pytest

import fclkit
from fclkit import FclkitError
from fclkit.data import images
from fclkit.data.backbones.network import Network


@pytest.fixture
def folder(tmp_path, write_images):
    sizes = {"train": 6, "test": 2}
    names = [f"{part}/{c}/{i}.png" for part, n in sizes.items() for c in "abcd" for i in range(n)]
    write_images(tmp_path / "pets", *names)
    return tmp_path / "pets"


@pytest.fixture
def extracted(monkeypatch):
    items, extract = [], Network.extract
    monkeypatch.setattr(Network, "extract", lambda s, i, *a: items.extend(i) or extract(s, i, *a))
    return items


def rows(x):
    return {row.tobytes() for row in x}


def test_a_slice_is_seeded_labelled_and_part_of_any_larger_one(digits):
    cut = fclkit.load("digits", classes=3, per_class=20)
    assert np.unique(cut.train_y, return_counts=True)[1].tolist() == [20] * 3
    assert sorted(cut.test_y) == np.repeat(cut.classes, 10).tolist()
    assert cut.title == "digits (slice: classes=3 per_class=20)"
    assert "3 classes, 60 training rows and 30 test rows" in cut.notes[-1]
    assert (digits.title, digits.slice) == ("digits", "")

    larger = fclkit.load("digits", classes=4, per_class=100)
    assert rows(cut.train_x) < rows(larger.train_x) < rows(digits.train_x)
    assert rows(cut.test_x) < rows(larger.test_x) < rows(digits.test_x)
    assert len(larger.test_y) / len(larger.train_y) == pytest.approx(0.25, abs=0.02)
    assert fclkit.load("digits", classes=3, per_class=20).fingerprint == cut.fingerprint
    assert fclkit.load("digits", classes=3, per_class=20, seed=1).fingerprint != cut.fingerprint


def test_a_file_of_features_is_cut_to_the_same_rows_as_its_images(digits, tmp_path):
    parts = ("train_x", "train_y", "test_x", "test_y")
    np.savez(tmp_path / "d.npz", **{part: getattr(digits, part) for part in parts})
    cut = fclkit.load(tmp_path / "d.npz", classes=3, per_class=20)
    assert cut.fingerprint == fclkit.load("digits", classes=3, per_class=20).fingerprint
    assert cut.train_images is None


def test_data_without_a_test_part_is_cut_first_and_keeps_its_images_in_step(folder):
    cut = fclkit.load(folder / "train", "pixels", classes=2, per_class=5)
    assert (len(cut.train_y), len(cut.test_y)) == (8, 2)
    for data in (cut, cut.validation()):
        for items, x in ((data.train_images, data.train_x), (data.test_images, data.test_x)):
            np.testing.assert_array_equal([images.decode(item).ravel() for item in items], x)


@pytest.mark.parametrize("asked", [{"classes": 11}, {"classes": 0}, {"per_class": 0.5}])
def test_an_impossible_slice_is_refused(asked):
    with pytest.raises(FclkitError, match=next(iter(asked))):
        fclkit.load("digits", **asked)


def test_one_row_a_class_needs_a_test_part(folder, tmp_path):
    assert len(fclkit.load(folder, "pixels", per_class=1).train_y) == 4
    np.savez(tmp_path / "d.npz", X=np.eye(6), y=np.arange(6) % 2)
    for untested in ((folder / "train", "pixels"), (tmp_path / "d.npz",)):
        with pytest.raises(FclkitError, match="Use per_class=2 or more"):
            fclkit.load(*untested, per_class=1)


def test_only_the_slice_is_extracted_and_its_blocks_follow_it(folder, random_model, extracted):
    from safetensors.torch import save_file

    save_file(random_model("resnet18").state_dict(), folder.parent / "w.safetensors")
    given = {"backbone": str(folder.parent / "w.safetensors"), "classes": 1, "per_class": 3}
    data = fclkit.load(folder, **given, seed=3)
    assert extracted == [*data.train_images, *data.test_images]
    assert len(extracted) == 3 + 2

    late, early = data.validation(), fclkit.load(folder, **given, seed=3, blocks=True).validation()
    np.testing.assert_array_equal(late.on_blocks().train_x, early.train_blocks)
    np.testing.assert_array_equal(late.on_blocks().test_x, early.test_blocks)
    assert late.on_blocks().title == data.title
    assert early.on_blocks().train_x.shape == (2, sum(early.block_widths.values()))
    with pytest.raises(FclkitError, match="has changed since it was loaded"):
        replace(data, train_x=2 * data.train_x).on_blocks()

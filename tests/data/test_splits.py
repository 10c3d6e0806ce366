import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fclkit
from fclkit import Dataset, FclkitError
from fclkit.data.splits import held_out


def shared(data):
    return {row.tobytes() for row in data.train_x} & {row.tobytes() for row in data.test_x}


@pytest.fixture
def loaded(tmp_path):
    def load(x, y, columns=None, **options):
        frame = pd.DataFrame(x).add_prefix("x").assign(label=y, **columns or {})
        frame.to_csv(tmp_path / "t.csv", index=False)
        return fclkit.load(tmp_path / "t.csv", **options)

    return load


@given(st.lists(st.integers(0, 5), min_size=1, max_size=80), st.integers(0, 9))
def test_every_class_keeps_a_training_row_and_gives_a_test_row_if_it_can(labels, seed):
    labels = np.array(labels)
    held = held_out(labels, 0.2, seed)
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        assert held[labels == label].sum() == (0 if count == 1 else max(round(count / 5), 1))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1, max_size=60))
def test_no_group_is_parted_and_no_class_loses_its_last_row(rows):
    labels, groups = np.array(rows).T
    held = held_out(labels, 0.2, 0, np.unique(groups, return_inverse=True)[1])
    assert not set(groups[held]) & set(groups[~held])
    assert set(labels[~held]) == set(labels)


def test_distinct_rows_keep_the_split_of_the_first_release(loaded):
    data = loaded(np.arange(20) + 0.5, np.arange(20) % 2, seed=3)
    assert data.test_x[:, 0].tolist() == [9.5, 12.5, 15.5, 18.5]


@pytest.mark.parametrize(("distinct", "copies", "width"), [(150, 3, 4), (150, 3, 1), (10, 9, 4)])
def test_equal_rows_stay_on_one_side(loaded, tmp_path, distinct, copies, width):
    generator = np.random.default_rng(0)
    x = np.tile(generator.normal(size=(distinct, width)), (copies, 1))
    y = generator.integers(3, size=len(x))
    np.savez(tmp_path / "t.npz", train_x=x, train_y=y)
    for data in (loaded(x, y), fclkit.load(tmp_path / "t.npz"), Dataset(x, y, x, y).validation()):
        assert not shared(data)
        assert not shared(data.validation())
        assert np.allclose(np.bincount(data.test_y), np.bincount(y) / 5, atol=6)


def test_copies_of_an_image_stay_on_one_side(tmp_path, write_images):
    write_images(tmp_path, *(f"{label}/{i}.png" for label in "ab" for i in range(10)))
    for file in list(tmp_path.glob("*/*.png")):
        file.with_stem(f"copy of {file.stem}").write_bytes(file.read_bytes())
    data = fclkit.load(tmp_path, "pixels")
    assert (len(data.test_y), shared(data)) == (8, set())


def test_a_patients_rows_stay_on_one_side(loaded):
    patient = np.repeat(np.arange(50), 4)
    x = patient + np.random.default_rng(0).random(200)
    data = loaded(x, patient % 2, {"who": patient}, group="who")
    assert (data.columns, np.bincount(data.test_y).tolist()) == (("x0",), [20, 20])
    for part in (data, data.validation()):
        assert not set(part.train_x[:, 0] // 1) & set(part.test_x[:, 0] // 1)
    with pytest.raises(FclkitError, match="two groups"):
        loaded(x, patient % 2, {"who": patient % 2}, group="who")


def test_a_coarse_table_is_split_by_row_and_says_so(loaded):
    x = np.random.default_rng(0).integers(2, size=(1000, 3))
    data = loaded(x, x.sum(axis=1) % 2)
    assert (len(data.test_y), len(shared(data))) == (200, 8)
    assert "both sides" in data.notes[-1]

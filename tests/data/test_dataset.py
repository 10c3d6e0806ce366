import numpy as np
import pytest
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

import fclkit
from fclkit import Dataset


def test_validation_keeps_the_rows_of_every_array_together():
    rows = np.arange(20)
    x = rows[:, None].astype(float)
    data = Dataset(
        x,
        rows % 2,
        -x,
        rows % 2,
        train_client=rows,
        train_task=rows,
        train_blocks=x,
        test_blocks=-x,
    ).validation()
    assert sorted([*data.train_x[:, 0], *data.test_x[:, 0]]) == list(rows)
    for array in (data.train_client, data.train_task, data.train_blocks[:, 0]):
        assert np.array_equal(array, data.train_x[:, 0])
    for array in (data.test_task, data.test_blocks[:, 0]):
        assert np.array_equal(array, data.test_x[:, 0])


def test_standardising_fills_missing_cells_with_the_training_mean():
    x = np.random.default_rng(0).normal(50, 3, (30, 2))
    x[:, 1] = 0.1
    x[::4] = np.nan
    marked, y = np.hstack([np.nan_to_num(x), np.isnan(x)]), np.zeros(30)
    columns = ("a", "b", "a=(missing)", "b=(missing)")
    data = Dataset(marked[:20], y[:20], marked[20:], y[20:], columns=columns).standardised()
    filled = SimpleImputer(add_indicator=True).fit(x[:20]).transform(x)
    expected = StandardScaler().fit(filled[:20]).transform(filled)
    assert np.allclose(np.vstack([data.train_x, data.test_x]), expected)


@pytest.mark.parametrize("kind", ["digits", "t.npz", "folder"])
@pytest.mark.parametrize("cut", [{}, {"classes": 2, "per_class": 3}])
def test_seeds_share_a_source_until_the_rows_are_edited(tmp_path, write_images, kind, cut):
    x = np.random.default_rng(0).normal(size=(15, 2))
    np.savez(tmp_path / "t.npz", X=x, y=np.arange(15) % 3)
    write_images(tmp_path / "folder", *(f"{at % 3}/{at}.png" for at in range(15)))
    path = kind if kind == "digits" else tmp_path / kind
    one, other = (fclkit.load(path, "pixels", seed=seed, **cut) for seed in (0, 1))
    assert one.source == other.source != fclkit.load(path, "pixels", per_class=4).source
    assert one.validation().source == other.validation(seed=1).source != one.source
    one.train_x[0, 0] += 1
    assert one.source != other.source


def test_a_slice_has_another_source_if_a_row_outside_it_changes(tmp_path, write_images):
    write_images(tmp_path, *(f"{at % 3}/{at}.png" for at in range(15)))
    before = fclkit.load(tmp_path, "pixels", classes=2)
    write_images(tmp_path, f"{3 - before.classes.sum()}/new.png")
    assert fclkit.load(tmp_path, "pixels", classes=2).source != before.source
    assert fclkit.load("digits", size=4).source != fclkit.load("digits").source

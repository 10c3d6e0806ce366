import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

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

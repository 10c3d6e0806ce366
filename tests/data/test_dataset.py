import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fclkit.data.dataset import Dataset, held_out


@given(st.lists(st.integers(0, 5), min_size=1, max_size=80), st.integers(0, 9))
def test_every_class_keeps_a_training_row_and_gives_a_test_row_if_it_can(labels, seed):
    labels = np.array(labels)
    held = held_out(labels, 0.2, seed)
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        assert held[labels == label].sum() == (0 if count == 1 else max(round(count / 5), 1))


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

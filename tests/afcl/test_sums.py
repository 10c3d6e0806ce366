"""The running sums against NumPy's."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fclkit import AFCL, FclkitError
from fclkit.closed_form.recipe import ROWS_AT_ONCE, Recipe


def whole_numbers(count, width, seed=0):
    """Their sums are exact in any order."""
    generator = np.random.default_rng(seed)
    return generator.integers(-9, 10, (count, width)), generator.integers(3, size=count)


def assert_sums(model, x, y):
    found = model.sums_.to("cpu")
    np.testing.assert_array_equal(found.gram, x.T @ x)
    np.testing.assert_array_equal(found.sums, (y == found.labels[:, None]) @ x)
    np.testing.assert_array_equal(found.counts, np.unique(y, return_counts=True)[1])


@given(
    sizes=st.lists(st.sampled_from([0, 1, 2, 7, 50, ROWS_AT_ONCE + 1]), min_size=1, max_size=3),
    width=st.sampled_from([1, 5, 64, 70]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_clients_of_any_size_give_the_pooled_sums(sizes, width, dtype):
    x, y = whole_numbers(sum(sizes) + 1, width)
    model = AFCL(device="cpu")
    for rows in np.split(np.arange(len(x)), np.cumsum(sizes)):
        model.partial_fit(x[rows].astype(dtype), y[rows])
    assert_sums(model, x, y)


def test_small_clients_that_wait_are_counted_as_they_were_given_and_never_pickled():
    x, y = whole_numbers(2000, 5)
    model, buffer, labels = AFCL(device="cpu"), np.empty((50, 5)), np.empty(50, int)
    for rows in np.split(np.arange(len(x)), 40):
        buffer[:], labels[:] = x[rows], y[rows]  # the caller reuses its arrays
        model.partial_fit(buffer, labels)
    stored = pickle.dumps(model)
    assert buffer[-1].tobytes() not in stored
    for each in (model, pickle.loads(stored)):
        assert_sums(each, x, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("place", [(0, 0), (5, 69), (3, 1)])
def test_a_bad_value_among_zeros_is_refused_and_leaves_no_trace(dtype, bad, place):
    x, y = whole_numbers(10, 70)
    model = AFCL(device="cpu").partial_fit(x[:5].astype(dtype), y[:5])
    spoilt = np.zeros((6, 70), dtype)
    spoilt[place] = bad
    with pytest.raises(FclkitError, match="NaN or infinity"):
        model.partial_fit(spoilt, y[:6])
    assert_sums(model.partial_fit(x[5:].astype(dtype), y[5:]), x, y)


def test_squares_that_overflow_only_together_are_refused():
    with pytest.raises(FclkitError, match="overflow"):
        Recipe().summarise(torch.full((2, 1), 1e154, dtype=torch.float64), np.zeros(2, int))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("width", [13, 128, 301])
def test_the_matrix_is_right_and_symmetric_to_the_bit(monkeypatch, threads, width):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    x = np.random.default_rng(0).normal(size=(301, width))
    gram = Recipe().summarise(torch.from_numpy(x), np.zeros(len(x), int)).gram
    assert torch.equal(gram, gram.T)
    np.testing.assert_allclose(gram, np.einsum("ni,nj->ij", x, x), atol=1e-10)


def test_a_pickle_holds_the_sums_once_and_no_rows(tmp_path):
    x = np.random.default_rng(0).normal(size=(1000, 256))
    model = AFCL(device="cpu").fit(x, np.arange(len(x)) % 2)
    model.save(tmp_path / "model.safetensors")
    for each in (model, AFCL.load(tmp_path / "model.safetensors", "cpu")):
        stored = pickle.dumps(each)
        assert len(stored) < 2.1 * 8 * 256**2
        assert x[0].tobytes() not in stored
        np.testing.assert_array_equal(pickle.loads(stored).predict(x), model.predict(x))


def test_copies_of_a_model_learn_side_by_side():
    first_x, first_y = whole_numbers(100, 70, seed=9)
    start = AFCL(device="cpu").fit(first_x, first_y)

    def learn(seed):
        x, y = whole_numbers(2000, 70, seed)
        model = copy.copy(start)
        for rows in np.split(np.arange(len(x)), 20):
            model.partial_fit(x[rows].astype(np.float32), y[rows])
        return model, np.r_[first_x, x], np.r_[first_y, y]

    with ThreadPoolExecutor(2) as pool:
        for learned in pool.map(learn, range(4)):
            assert_sums(*learned)


def test_learning_goes_on_outside_inference_mode():
    x, y = whole_numbers(10, 13)
    with torch.inference_mode():
        model = AFCL(device="cpu").partial_fit(x[:5], y[:5])
    assert_sums(model.partial_fit(x[5:], y[5:]), x, y)

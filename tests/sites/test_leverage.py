import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fclkit.closed_form.recipe import named
from fclkit.sites import leverage


def by_definition(x, y, by_class=0):
    hot = y[:, None] == np.unique(y)
    own = (hot[:, :, None] * x[:, None, :by_class]).reshape(len(x), -1)
    a = np.hstack([x, hot, own])
    return np.diag(a @ np.linalg.pinv(a, rtol=1e-10))


def streamed(x, y, by_class=0, cuts=(), limit=leverage.LIMIT):
    sieve = leverage.Sieve(leverage.Shape(x.shape[1] - by_class, by_class), limit)
    for rows in np.split(np.arange(len(x)), sorted(cuts)):
        sieve.add(x[rows], y[rows], rows.astype(np.uint64))
        sieve.found()  # ends a block
    return sieve.found()


@given(
    seed=st.integers(0, 999),
    rows=st.integers(1, 40),
    by_class=st.sampled_from([0, 2, 6]),
    cuts=st.lists(st.integers(0, 40), max_size=4),
)
def test_any_blocks_in_any_units_give_the_diagonal_of_the_hat_matrix(seed, rows, by_class, cuts):
    generator = np.random.default_rng(seed)
    x, y = generator.normal(size=(rows, 6)), generator.integers(3, size=rows)
    x[:, 1] *= generator.random(rows) < 0.1
    x[:, 5] = x[:, 0] + x[:, 4]
    expected = by_definition(x, y, by_class)
    x = (x + 100) * 10.0 ** generator.integers(-20, 20, size=6)
    assert streamed(x, y, by_class, cuts, 0) == pytest.approx(dict(enumerate(expected)), abs=1e-4)
    assert [*streamed(x, y, by_class, cuts)] == np.flatnonzero(expected > 0.9).tolist()


def test_a_total_that_is_off_by_one_cent_shows_its_row():
    x = np.random.default_rng(0).integers(10**7, size=(5000, 3)) / 100
    x[:, 2], y = x[:, 0] + x[:, 1], np.arange(5000) % 2
    assert not streamed(x, y)
    x[77, 2] += 0.01
    assert [*streamed(x, y)] == [77]


def test_sums_by_class_and_shared_sums_show_together_what_neither_shows_alone():
    x, y = np.random.default_rng(0).normal(size=(400, 245)), np.arange(400) % 4
    assert not streamed(x, y)
    assert not streamed(x[:, :55], y, by_class=55)
    assert len(streamed(x, y, by_class=55)) == 400


def test_a_sketch_is_tested_within_each_class():
    blocks, y = {"3a": 8, "3b": 8, "4a": 40, "3b-2x2": 32}, np.repeat([0, 1], [400, 32])
    x = torch.rand(432, 88, generator=torch.Generator().manual_seed(0))
    for method, exposed in {"afcl-compact": [*range(400, 432)], "afcl-plus-light": []}.items():
        recipe = named(method, blocks)
        F = recipe.rounded_features(x)
        by_class = leverage.Shape.of(recipe, F.shape[1]).by_class
        assert [*streamed(leverage.columns(recipe, F), y, by_class)] == exposed


def test_few_rows_are_ever_kept():
    generator, sieve = np.random.default_rng(0), leverage.Sieve(leverage.Shape(3, 0))
    for block in range(4):  # each is far larger than all before it
        x = generator.standard_cauchy(size=(leverage.BLOCK, 3)) * 100.0**block
        sieve.add(x, np.zeros(len(x)), np.arange(len(x)))
        assert not sieve.waiting
        assert len(sieve.suspects.x) <= 4

import hashlib
import struct
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fclkit
from fclkit import AFCL, FclkitError, Scenario
from fclkit._utils.threads import restore_threads
from fclkit.closed_form import grid
from fclkit.closed_form.arrangement import fingerprint

methods = pytest.mark.parametrize("method", ["afcl", "afcl-plus", "afcl-plus-light"])


def problem(rows=60, width=5):
    generator = np.random.default_rng(0)
    return generator.uniform(-3, 3, (rows, width)), generator.integers(0, 4, rows)


def federate(model, X, y, seed, cuts):
    for rows in np.split(np.random.default_rng(seed).permutation(len(y)), sorted(cuts)):
        model.partial_fit(X[rows], y[rows])
    return model


@methods
@given(st.integers(0, 1000), st.lists(st.integers(0, 60), max_size=8))
def test_any_split_and_order_gives_one_fingerprint(method, seed, cuts):
    X, y = problem()
    pooled = AFCL(method=method, grid=3).fit(X, y)
    split = federate(AFCL(method=method, grid=3), X, y, seed, cuts)
    assert split.fingerprint_ == pooled.fingerprint_
    assert (split.decision_function(X) == pooled.decision_function(X)).all()


def test_without_a_grid_the_split_shows():
    X, y = problem()
    assert federate(AFCL(), X, y, 0, [30]).fingerprint_ != AFCL().fit(X, y).fingerprint_


def test_the_sums_are_those_of_integer_arithmetic():
    X, y = problem(5000, 70)
    whole = np.rint(X * 2**13).astype(np.int64)  # a grid of ±3 has the steps of one of ±4
    gram = AFCL(grid=3).fit(X, y).sums_.gram
    assert ((gram * 2**26).long().cpu().numpy() == whole.T @ whole).all()


def test_the_thread_count_does_not_show():
    X, y = problem(3000, 200)
    before, found = torch.get_num_threads(), set()
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            found.add(AFCL(grid=3).partial_fit(X, y).fingerprint_)
    finally:
        restore_threads(before)
    assert len(found) == 1


def test_a_fingerprint_by_hand():
    numbers = struct.pack("<4d4d2q", 1, 0, 0, 4, 0, 2, 1, 0, 1, 1)
    expected = hashlib.sha256(b'["10", "9"]' + numbers).hexdigest()
    assert AFCL().fit([[1, 0], [0, 2]], [9, 10]).fingerprint_ == expected
    swapped = pd.DataFrame({"b": [0, 2], "a": [1, 0]})
    assert AFCL(gamma=5, grid=2).fit(swapped, ["9", "10"]).fingerprint_ == expected


def test_the_experiment_gives_the_same_fingerprint_on_every_split(digits):
    expected = AFCL(grid=1).fit(digits.train_x, digits.train_y).fingerprint_
    for seed in range(2):
        run = fclkit.run(Scenario.si_blurry(digits, seed=seed), settings={"afcl": {"grid": 1}})
        assert run.models["afcl"].fingerprint_ == expected


@pytest.mark.parametrize(
    ("value", "words"), [(-3.001, "3.001 is off the grid.*±3"), (np.nan, "NaN"), (np.inf, "infin")]
)
def test_a_value_off_the_grid_is_refused_but_can_be_predicted(value, words):
    model = AFCL(grid=3).fit([[3, 0], [0, -3]], [0, 1])
    before = model.fingerprint_
    with pytest.raises(FclkitError, match=words):
        model.partial_fit([[value, 0]], [2])
    assert model.fingerprint_ == before
    assert model.predict([[100, 0]]) == 0


def test_the_limit_itself_is_on_the_grid_in_float32_too():
    single, double = (AFCL(grid=0.1).fit(np.array([[0.1]], kind), [0]) for kind in ("f4", "f8"))
    assert single.fingerprint_ == double.fingerprint_


def test_a_refusal_says_when_the_grid_bounds_roots():
    with pytest.raises(FclkitError, match="root of size 10 is off the grid"):
        AFCL(method="afcl-plus", grid=8).fit([[100]], [0])


def test_a_zeros_sign_does_not_show():
    plain = AFCL(grid=1).fit([[0.0, 1]], [0]).sums_
    signed = replace(plain, sums=plain.sums.where(plain.sums != 0, -0.0))
    assert signed.sums.signbit().any()
    assert fingerprint(signed) == fingerprint(plain)


def test_sums_are_refused_from_the_first_row_that_could_be_inexact(monkeypatch):
    monkeypatch.setattr(grid, "EXACT", 8 * grid.STEPS**2)
    model = AFCL(grid=1).partial_fit(np.ones((7, 1)), np.zeros(7, int))
    with pytest.raises(FclkitError, match="overflow the grid"):
        model.partial_fit([[1]], [0])


@pytest.mark.parametrize("wrong", [0, -1, "wide", True, np.inf, [1]])
def test_a_grid_is_a_positive_number(wrong):
    with pytest.raises(FclkitError, match="grid must be"):
        AFCL(grid=wrong).fit([[0]], [0])


@pytest.mark.parametrize("change", [{"grid": 4}, {"grid": None}, {"method": "afcl-plus"}])
def test_the_recipe_cannot_change_between_clients(change):
    model = AFCL(grid=2).partial_fit([[1]], [0]).set_params(**change)
    with pytest.raises(FclkitError, match="cannot go on"):
        model.partial_fit([[1]], [0])


@pytest.mark.cuda
def test_cuda_gives_the_cpus_fingerprint():
    X, y = problem(3000, 200)
    assert len({AFCL(device=d, grid=3).fit(X, y).fingerprint_ for d in ("cpu", "cuda")}) == 1

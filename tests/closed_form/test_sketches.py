"""afcl-compact, on inner blocks and on plain features."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import fclkit
from fclkit import AFCL, FclkitError
from fclkit.closed_form import blocks
from fclkit.closed_form.recipe import named
from fclkit.sites import stored
from fclkit.sites.model import Upload

BLOCKS = {"2a": 2, "3a": 3, "3b": 2, "4a": 5, "3b-2x2": 8}
RESNET18 = {"3a": 256, "3b": 256, "4a": 512, "3b-2x2": 1024}


@pytest.fixture
def thin(monkeypatch):
    monkeypatch.setattr(blocks, "RESNET", blocks.RESNET._replace(rank=2))


def problem(rows=700, seed=0):
    generator = np.random.default_rng(seed)
    y = generator.choice(3, size=rows, p=[0.7, 0.2, 0.1])
    return generator.random((3, 20))[y] + generator.random((rows, 20)) * (1 + y[:, None]), y


def compact():
    return AFCL(method="afcl-compact", blocks=BLOCKS)


def upload(path, X, y, blocks=BLOCKS, change=lambda sums: sums):
    recipe = named("afcl-compact", blocks)
    sums = change(recipe.summarise(torch.from_numpy(X), y))
    stored.write(path, Upload(statistics=sums, recipe=recipe))
    return sums


def test_scores_are_scipys_log_densities_with_nystroms_covariances(thin):
    X, y = problem()
    halves = X[:, 12:].reshape(-1, 2, 2, 2).sum(axis=3).reshape(-1, 4)
    *whole, halves = (
        np.sqrt(part / part.sum(axis=1, keepdims=True))
        for part in (X[:, 2:5], X[:, 5:7], X[:, 7:12], halves)
    )
    exact = np.hstack([*whole, halves[:, [0, 2]] - halves[:, [1, 3]]])
    omega = np.zeros((12, 2))
    omega[5:10] = [[1, 0], [0, 1], [-1, 0], [0, -1], [1, 0]]
    assert_nystrom(compact().fit(X, y), X, y, exact, np.round(exact * 512) / 512, omega)


def test_plain_features_get_a_sketch_of_their_roots(thin):
    X, y = problem()
    X, omega = X[:, :12], np.tile([[1, 0], [0, 1], [-1, 0], [0, -1]], (3, 1))
    assert_nystrom(AFCL(method="afcl-compact").fit(X, y), X, y, np.sqrt(X), np.sqrt(X), omega)


def test_a_vits_blocks_come_to_length_1_and_its_class_token_is_probed():
    X, y = problem()
    X = X[:, :12] - 1
    exact = np.hstack([one / np.linalg.norm(one, axis=1)[:, None] for one in np.split(X, [5], 1)])
    model = AFCL(method="afcl-compact", blocks={"class": 5, "patches": 7}).fit(X, y)
    assert_nystrom(model, X, y, exact, np.round(exact * 512) / 512, np.eye(12, 5))


def assert_nystrom(model, X, y, exact, F, omega):
    means = np.array([F[y == c].mean(axis=0) for c in range(3)])
    shared = np.cov((F - means[y]).T, bias=True)
    variances = shared.diagonal()
    shared += np.diag(0.5 * 12 / len(y) * np.maximum(variances, np.sort(variances)[5]))
    expected = []
    for c, mean in enumerate(means):
        own, rows = np.cov(F[y == c].T, bias=True), np.sum(y == c)
        nystrom = (
            own @ omega @ np.linalg.solve(omega.T @ (own + shared / 10) @ omega, omega.T @ own)
        )
        covariance = shared + min(rows, 400) / 2000 * nystrom
        expected.append(np.log(rows) + multivariate_normal.logpdf(exact, mean, covariance))
    found = model.decision_function(X)
    assert np.ptp(found - np.transpose(expected), axis=1).max() < 1e-6


def test_measurements_get_the_shared_covariance_alone():
    X, y = problem()
    X = X * 10.0 ** np.arange(-10, 10)
    for rows, standardise in ((pd.DataFrame(X).add_prefix("x"), None), (X, True)):
        own, light = (
            AFCL(method=method, standardise=standardise).fit(rows, y).decision_function(rows)
            for method in ("afcl-compact", "afcl-plus-light")
        )
        np.testing.assert_allclose(own, light)


def test_a_grid_makes_a_sketch_of_plain_features_exact():
    X, y = problem(60)
    pooled, split = (AFCL(method="afcl-compact", grid=2) for _ in range(2))
    split.partial_fit(X[25:], y[25:]).partial_fit(X[:25], y[:25])
    assert split.fingerprint_ == pooled.fit(X, y).fingerprint_


def test_on_cifar100_a_vit_scores_89_within_20_mb(real_data, tmp_path):
    data = fclkit.load(real_data("cifar100-vit.npz"))
    inner = np.load(real_data("cifar100-vit-block8.npz"))
    train, test = (
        np.hstack([x, inner[f"{part}_codes"] * inner["step"] + inner["low"]], dtype=np.float32)
        for part, x in (("train", data.train_x), ("test", data.test_x))
    )
    widths = {"class": 768, "patches": 768}
    sums = upload(tmp_path / "up", train, data.train_y, widths)
    head = (recipe := named("afcl-compact", widths)).solve(sums, 0).head
    predicted = head.scores(recipe.features(torch.from_numpy(test))).argmax(dim=1).numpy()
    assert np.mean(predicted == data.test_y) >= 0.89
    assert (tmp_path / "up").stat().st_size < 20e6


@given(seed=st.integers(0, 99), cuts=st.lists(st.integers(0, 60), max_size=5))
def test_every_split_and_order_gives_the_same_bits(seed, cuts):
    X, y = problem(60)
    model = compact()
    for rows in np.split(np.random.default_rng(seed).permutation(60), sorted(cuts)):
        model.partial_fit(X[rows], y[rows])
    pooled = compact().fit(X, y)
    assert model.fingerprint_ == pooled.fingerprint_
    np.testing.assert_array_equal(model.decision_function(X), pooled.decision_function(X))


def test_a_class_of_one_row_and_one_of_none_have_scores():
    X, y = problem(30)
    scores = compact().partial_fit(X, [7, *y[1:]], classes=[9]).decision_function(X)
    assert np.isfinite(scores[:, :-1]).all()
    assert np.isneginf(scores[:, -1]).all()


def test_the_experiment_counts_the_integers_and_predicts_as_python_does(thin):
    X, y = problem()
    data = fclkit.Dataset(X[:, :2], y, X[:, :2], y)
    X = X.astype(np.float32)
    data = replace(data, train_blocks=X, test_blocks=X, block_widths=BLOCKS)
    rows = np.arange(len(y))
    scenario = fclkit.Scenario.from_indices(data, [[rows[::2], rows[1::2]]])
    run = fclkit.run(scenario, "afcl-compact")
    np.testing.assert_array_equal(run.predictions["afcl-compact"], compact().fit(X, y).predict(X))
    assert run.results["afcl-compact"]["bytes_sent"] == 2 * (4 * (78 + 3 * (12 + 24)) + 3 * 16)


def test_an_upload_of_100_classes_from_a_resnet18_is_within_20_mb(tmp_path):
    X, y = np.random.default_rng(0).random((200, 2048)), np.arange(200) % 100
    sums = upload(tmp_path / "up", X, y, RESNET18)
    assert (tmp_path / "up").stat().st_size < 20e6
    back = stored.read(tmp_path / "up", Upload).statistics
    assert torch.equal(back.gram, sums.gram) and torch.equal(back.squares[99], sums.squares[99])


def test_sums_too_large_for_32_bits_take_64(tmp_path):
    sums = upload(tmp_path / "up", *problem(), change=lambda own: own.each(lambda t: t * 1000))
    assert safetensors.numpy.load_file(tmp_path / "up")["gram"].dtype == np.int64
    assert torch.equal(stored.read(tmp_path / "up", Upload).statistics.gram, sums.gram)


@pytest.mark.parametrize(
    ("order", "message"), [([0, 0, 2], "do not add up"), ([2, 1, 0], "scatter of a class")]
)
@pytest.mark.parametrize("widths", [BLOCKS, {}])
def test_sketches_that_no_rows_could_give_are_refused(tmp_path, widths, order, message):
    def mixed(sums):
        return replace(sums, squares={at: sums.squares[other] for at, other in enumerate(order)})

    upload(tmp_path / "up", *problem(), widths, change=mixed)
    with pytest.raises(FclkitError, match=message):
        stored.read(tmp_path / "up", Upload)

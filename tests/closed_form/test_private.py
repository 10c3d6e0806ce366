from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import norm

import fclkit
from fclkit import AFCL, FclkitError, Scenario
from fclkit.closed_form import private
from fclkit.closed_form.recipe import named


def without_noise(x, y):
    """All the integers that are sent, each in units of the noise that it would get."""
    parts = []
    total = named("afcl-private").summarise(torch.tensor(x), np.array(y)).over(np.arange(3))
    private.noised(total, 1, 1e-5, lambda values, scale: parts.append(values / scale) or values)
    return np.concatenate(parts)


@given(
    arrays(
        np.float64,
        st.tuples(st.integers(1, 4), st.integers(1, 40)),
        elements=st.floats(-1e300, 1e300) | st.floats(0, 9),
    ),
    st.integers(0, 2),
)
def test_no_row_moves_the_sums_by_more_than_the_sensitivity(x, label):
    y = [label, 0, 1, 0][: len(x)]
    moved = np.linalg.norm(without_noise(x, y) - without_noise(x[1:], y[1:]))
    assert moved * private.sigma(1, 1e-5) <= 1 + 1e-9


def test_an_ordinary_row_uses_the_whole_sensitivity():
    x = np.random.default_rng(0).random((1, 512))
    assert 0.99 < np.linalg.norm(without_noise(x, [1])) * private.sigma(1, 1e-5) <= 1


@pytest.mark.parametrize("epsilon", [1e-3, 0.1, 1, 8, 100])
@pytest.mark.parametrize("delta", [1e-3, 1e-5, 1e-12])
def test_sigma_is_opendps(epsilon, delta):
    dp = pytest.importorskip("opendp.prelude")
    dp.enable_features("contrib")
    space = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T="f64")
    noise = dp.m.make_gaussian(*space, scale=private.sigma(epsilon, delta))
    assert dp.c.make_zCDP_to_approxDP(noise).map(1.0).epsilon(delta) == pytest.approx(epsilon, 1e-4)


@pytest.mark.parametrize("epsilon", [0.1, 1, 8])
def test_sigma_meets_the_exact_bound_of_the_gaussian_with_little_to_spare(epsilon):
    def delta(s):  # Balle and Wang, 2018
        return norm.cdf(0.5 / s - epsilon * s) - np.exp(epsilon) * norm.cdf(-0.5 / s - epsilon * s)

    sigma = private.sigma(epsilon, 1e-5)
    assert delta(sigma) < 1e-5 < delta(0.85 * sigma)


def run(scenario, **settings):
    return fclkit.run(scenario, "afcl-private", settings={"afcl-private": settings}, device="cpu")


@pytest.mark.parametrize(("noise", "draws"), [("shared", 2), ("local", 6)])
def test_the_noise_is_added_once_a_task_or_once_a_client(digits, noise, draws):
    rows = np.array_split(np.flatnonzero(digits.train_y < 9), 6)
    scenario = Scenario.from_indices(digits, [rows[:3], rows[3:]], test=[[0, 1], [2, 3]])
    total = run(scenario, noise=noise).models["afcl-private"].total
    F = private.bounded(torch.tensor(digits.train_x[np.concatenate(rows)]))
    assert total.noise == pytest.approx(draws * 4.045**2, rel=1e-3)
    variance = (total.gram - F.T @ F).triu(1).square().sum() / (64 * 63 / 2)
    assert variance == pytest.approx(total.noise / private.GRAM_SHARE / 2, rel=0.1)
    # Neither the labels nor the counts tell that nobody has a nine.
    assert total.labels.tolist() == list(range(10))
    assert total.sums[9].all() and not total.counts.any()


def test_a_run_is_repeatable_and_gains_with_epsilon(digits):
    scenario = Scenario.class_incremental(digits, tasks=1)
    low, again, high = (run(scenario, epsilon=e).results["afcl-private"] for e in (0.2, 0.2, 8))
    assert low["accuracy"] == again["accuracy"] < 85 < high["accuracy"]


def test_what_would_not_be_private_is_refused(digits):
    table = replace(digits, columns=tuple(f"c{at}" for at in range(64)))
    with pytest.raises(FclkitError, match="cannot standardise"):
        run(Scenario.si_blurry(table))
    with pytest.raises(FclkitError, match="adds no noise"):
        AFCL(method="afcl-private").fit(digits.train_x, digits.train_y)


@pytest.mark.parametrize(("backbone", "least"), [("resnet18", 50), ("vit", 84)])
def test_its_accuracy_on_cifar100_at_epsilon_1(real_data, backbone, least):
    data = fclkit.load(real_data(f"cifar100-{backbone}.npz"))
    result = run(Scenario.class_incremental(data, tasks=1, clients=2)).results["afcl-private"]
    assert result["accuracy"] > least

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

from fclkit import FclkitError, partition

LABELS = np.repeat(np.arange(20), 100)
labels_lists = st.lists(st.integers(-3, 8), max_size=120)
alphas = st.sampled_from([1e-4, 0.1, 1.0, 1e4])
seeds = st.integers(0, 2**32 - 1)


def counts(labels, parts):
    return np.array([np.bincount(labels[rows], minlength=labels.max() + 1) for rows in parts])


def assert_each_row_once(parts, rows):
    assert sorted(np.concatenate(parts).tolist()) == list(range(rows))


@given(labels_lists, st.integers(1, 30), alphas, seeds)
def test_client_splits_use_each_row_once(labels, clients, alpha, seed):
    equal = [
        partition.dirichlet(labels, clients, alpha, seed),
        partition.iid(labels, clients, seed),
    ]
    for parts in [*equal, partition.per_class_dirichlet(labels, clients, alpha, seed)]:
        assert len(parts) == clients
        assert_each_row_once(parts, len(labels))
    for parts in equal:
        assert np.ptp([len(rows) for rows in parts]) <= 1


@given(labels_lists.filter(len), st.floats(0, 1), st.floats(0, 1), seeds, st.data())
def test_every_task_has_rows_and_a_class_of_its_own(labels, disjoint, blurry, seed, data):
    tasks = data.draw(st.integers(1, len(set(labels))))
    parts, homes = partition.si_blurry_homes(labels, tasks, disjoint, blurry, seed)
    assert_each_row_once(parts, len(labels))
    assert all(map(len, parts))
    assert set(homes) == set(range(tasks))


def test_two_classes_of_ten_rows_over_five_clients():
    for seed in range(50):
        assert_each_row_once(partition.dirichlet([0] * 10 + [1] * 10, 5, 0.1, seed), 20)


@pytest.mark.parametrize("alpha", [1e-4, 1e4])
@pytest.mark.parametrize("scheme", [partition.dirichlet, partition.per_class_dirichlet])
def test_a_thousand_clients_at_extreme_alpha(scheme, alpha):
    assert_each_row_once(scheme(np.repeat(np.arange(100), 500), 1000, alpha), 50_000)


def test_si_blurry_moves_its_share_of_each_blurry_class():
    held = counts(LABELS, partition.si_blurry(LABELS, tasks=5, disjoint=0.3, blurry=0.1))
    assert sorted(held.max(axis=0)) == [90] * 14 + [100] * 6


@pytest.mark.parametrize(
    "scheme", [partition.si_blurry, partition.dirichlet, partition.per_class_dirichlet]
)
def test_sorting_the_labels_changes_no_count(scheme):
    shuffled = np.random.default_rng(0).permutation(LABELS)
    assert (counts(LABELS, scheme(LABELS)) == counts(shuffled, scheme(shuffled))).all()


@pytest.mark.parametrize("name", partition.__all__)
def test_only_the_seed_decides(name):
    def split(seed):
        return [rows.tolist() for rows in getattr(partition, name)(LABELS.astype(str), seed=seed)]

    before = np.random.get_state()[1].copy()
    assert split(1) == split(1) != split(2)
    assert (np.random.get_state()[1] == before).all()


@pytest.mark.parametrize("alpha", [0.1, 5.0])
def test_a_share_follows_scipys_beta(alpha):
    logits = partition.log_dirichlet(alpha, (4000, 4), np.random.default_rng(0))
    shares = softmax(logits, axis=1)[:, 0]
    assert stats.kstest(shares, stats.beta(alpha, 3 * alpha).cdf).pvalue > 0.01


@pytest.mark.parametrize("scheme", [partition.dirichlet, partition.per_class_dirichlet])
def test_smaller_alpha_concentrates_each_class(scheme):
    top = [counts(LABELS, scheme(LABELS, 5, alpha)).max(axis=0).mean() for alpha in (0.01, 1, 1e4)]
    assert top[0] > 75 > top[1] > 30 > top[2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: partition.si_blurry([0, 1], tasks=3), "tasks=2 or fewer"),
        (lambda: partition.si_blurry(LABELS, blurry=10), "blurry must be"),
        (lambda: partition.dirichlet(LABELS, alpha=0), "alpha"),
        (lambda: partition.dirichlet(LABELS, clients=2.5), "clients"),
        (lambda: partition.iid(np.eye(3)), "one-hot"),
        (lambda: partition.iid([0.0, np.nan]), "NaN"),
        (lambda: partition.dirichlet(["a", None]), "None"),
        (lambda: partition.dirichlet(pd.Series(["a", None], dtype="string")), "None"),
        (lambda: partition.dirichlet(pd.Series(["a", 1])), "mixes numbers and text"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(FclkitError, match=message):
        call()

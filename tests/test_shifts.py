"""Domains and awkward clients: who holds which row, and what may then be measured."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import Ridge

import fclkit
from fclkit import Dataset, FclkitError, Scenario, partition

seeds = st.integers(0, 2**32 - 1)
partitions = st.sampled_from(["per-class", "dirichlet", "iid", "classes", "domain"])
DOMAINS = np.array(["dawn", "day", "night"])
LABELS = np.array(list("abcdef"))[np.arange(360) % 6]  # 20 rows of each class in each domain
DATA = Dataset(
    np.random.default_rng(0).random((360, 4)),
    LABELS,
    np.random.default_rng(1).random((36, 4)),
    LABELS[:36],
    train_domain=DOMAINS.repeat(120),
    test_domain=DOMAINS.repeat(12),
)
BUILDERS = [
    lambda **how: Scenario.class_incremental(DATA, tasks=3, **how),
    lambda **how: Scenario.domain_incremental(DATA, **how),
]
builders = st.sampled_from(BUILDERS)
AWKWARD = [
    {"partition": "classes"},
    {"orders": "own"},
    {"dropout": 0.3},
    {"imbalance": 10},
    {"label_noise": 0.2},
]
ALL_AT_ONCE = {name: value for how in AWKWARD for name, value in how.items()}


def times_held(scenario):
    rows = np.concatenate([rows for task in scenario.train for rows in task])
    return np.bincount(rows, minlength=len(scenario.data.train_y))


def cells(scenario):
    return [[rows.tolist() for rows in task] for task in scenario.train]


@given(builders, partitions, st.integers(3, 9), st.sampled_from(["shared", "own"]), seeds)
def test_every_way_of_dealing_holds_each_row_once(build, name, clients, orders, seed):
    scenario = build(partition=name, clients=clients, orders=orders, seed=seed)
    assert (times_held(scenario) == 1).all()
    assert scenario.clients == (3 if name == "domain" else clients)


@given(st.permutations(DOMAINS.tolist()), seeds)
def test_a_domain_is_a_task_that_is_tested_on_its_own_rows(order, seed):
    scenario = Scenario.domain_incremental(DATA, order=order, seed=seed)
    for name, task, test in zip(order, scenario.train, scenario.test, strict=True):
        assert DATA.train_domain[np.concatenate(task)].tolist() == [name] * 120
        assert DATA.test_domain[test].tolist() == [name] * 12


@pytest.mark.parametrize("build", [Scenario.class_incremental, Scenario.si_blurry])
def test_a_domain_is_a_client(build):
    scenario = build(DATA, tasks=3, partition="domain")
    for name, own in zip(DOMAINS, zip(*scenario.train, strict=True), strict=True):
        assert DATA.train_domain[np.concatenate(own)].tolist() == [name] * 120


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 8), seeds)
def test_clients_have_so_many_classes_and_share_them_equally(classes, each, spare, seed):
    labels, clients = np.arange(40 * classes) % classes, -(-classes // each) + spare
    parts = partition.few_classes(labels, clients, each, seed)
    assert sorted(np.concatenate(parts)) == list(range(len(labels)))
    counts = np.array([np.bincount(labels[rows], minlength=classes) for rows in parts])
    assert ((counts > 0).sum(axis=1) == min(each, classes)).all()
    assert np.ptp((counts > 0).sum(axis=0)) <= 1
    assert all(np.ptp(own[own > 0]) <= 1 for own in counts.T)


@given(builders, st.integers(1, 6), st.sampled_from([0, 0.8]), seeds)
def test_own_orders_only_reorder_what_each_client_holds(build, clients, dropout, seed):
    how = {"clients": clients, "alpha": 0.01, "dropout": dropout, "seed": seed}
    shared, own = build(**how), build(**how, orders="own")
    for client in range(clients):
        assert sorted(t[client] for t in cells(own)) == sorted(t[client] for t in cells(shared))
    for step, test in zip(own.train, own.test, strict=True):
        met = [np.isin(np.concatenate(task), np.concatenate(step)).any() for task in shared.train]
        expected = np.concatenate([shared.test[task] for task in np.flatnonzero(met)])
        assert test.tolist() == sorted(expected)


def test_each_order_is_as_likely_as_any_other():
    data = replace(DATA, train_x=np.zeros((3600, 4)), train_y=LABELS.repeat(10), train_domain=None)
    scenario = Scenario.class_incremental(data, 3, 600, partition="iid", orders="own")
    firsts = [[(ord(data.train_y[rows[0]]) - 97) // 2 for rows in task] for task in scenario.train]
    counts = np.unique(firsts, axis=1, return_counts=True)[1]
    assert len(counts) == 6
    assert stats.chisquare(counts).pvalue > 0.01


@given(builders, st.floats(0, 0.99), seeds)
def test_a_client_misses_a_task_whole_or_not_at_all(build, dropout, seed):
    scenario = build(dropout=dropout, seed=seed)
    for left, full in zip(cells(scenario), cells(build(seed=seed)), strict=True):
        assert any(left)
        assert all(rows in ([], before) for rows, before in zip(left, full, strict=True))


def test_dropout_is_the_chance_of_missing_a_task():
    scenario = Scenario.domain_incremental(DATA, clients=120, partition="iid", dropout=0.3)
    assert stats.binomtest(int((times_held(scenario) == 0).sum()), 360, 0.3).pvalue > 0.01


@given(builders, st.floats(1, 60), seeds)
def test_a_long_tail_shrinks_by_a_constant_factor_and_spares_the_test_rows(build, ratio, seed):
    scenario = build(imbalance=ratio, seed=seed)
    held = times_held(scenario)
    assert held.max() == 1
    sizes = sorted(np.unique(LABELS[held == 1], return_counts=True)[1], reverse=True)
    assert sizes == pytest.approx([60 / ratio ** (rank / 5) for rank in range(6)], abs=0.501)
    assert sorted(np.concatenate(scenario.test)) == list(range(36))


@given(seeds)
def test_a_long_tail_has_its_ratio_also_where_the_classes_were_uneven(seed):
    labels = np.repeat([0, 1, 2], [4000, 900, 500])
    sizes = np.bincount(labels[partition.long_tail(labels, 5, seed)])
    assert sizes.max() / sizes.min() == pytest.approx(5, rel=0.01)


@given(builders, st.floats(0, 1), seeds)
def test_noise_makes_its_share_of_each_task_wrong_and_moves_no_row(build, share, seed):
    noisy = build(label_noise=share, seed=seed)
    assert cells(noisy) == cells(build(seed=seed))
    assert noisy.data is DATA
    for rows in map(np.concatenate, noisy.train):
        assert (noisy.train_y[rows] != LABELS[rows]).sum() == round(share * 120)
        assert set(noisy.train_y[rows]) <= set(LABELS[rows])


def test_a_wrong_label_is_any_other_class_with_equal_chances():
    labels = np.arange(6000) % 4
    shifts = (partition.noisy_labels(labels, 0.5) - labels) % 4
    assert stats.chisquare(np.bincount(shifts)[1:]).pvalue > 0.01


@pytest.mark.parametrize("how", AWKWARD, ids=str)
def test_each_is_drawn_anew_for_each_seed(how):
    def drawn(seed):  # with domains as clients, only `how` is left to draw
        return Scenario.class_incremental(DATA, 3, **{"partition": "domain"} | how, seed=seed)

    assert drawn(1).fingerprint == drawn(1).fingerprint != drawn(2).fingerprint


@pytest.mark.parametrize(
    ("build", "fingerprint"),
    [
        (lambda data: Scenario.class_incremental(data, 5, class_order=1993, seed=1), "c6148b01"),
        (lambda data: Scenario.si_blurry(data, seed=1), "28b51f2b"),
        (lambda data: Scenario.si_blurry(data, partition="per-class"), "96dcf027"),
        (lambda data: Scenario.si_blurry(data, partition="iid"), "0fe0a2ee"),
    ],
)
def test_the_released_splits_stand(digits, build, fingerprint):
    assert build(digits).fingerprint.startswith(fingerprint)


@settings(max_examples=10)
@given(builders, seeds)
def test_an_awkward_scenario_survives_a_file(tmp_path_factory, build, seed):
    scenario, path = build(**ALL_AT_ONCE, seed=seed), tmp_path_factory.mktemp("s") / "split.json"
    scenario.save(path)
    loaded = Scenario.load(path, DATA)
    assert (loaded.fingerprint, loaded.notes) == (scenario.fingerprint, scenario.notes)
    assert loaded.train_y.tolist() == scenario.train_y.tolist() != LABELS.tolist()


@pytest.mark.parametrize("pair", [[360, "a"], [-1, "a"], [0, "z"], [0], [0, None]])
def test_a_file_with_a_wrong_pair_of_row_and_label_is_refused(pair, tmp_path):
    (tmp_path / "split.json").write_text(json.dumps({"train": [[[0, 1]]], "relabelled": [pair]}))
    with pytest.raises(FclkitError, match="relabelled"):
        Scenario.load(tmp_path / "split.json", DATA)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"partition": "class"}, "Did you mean 'classes'"),
        ({"classes_per_client": 1}, "Add partition=classes"),
        ({"partition": "classes", "clients": 2, "tasks": 1}, "Use classes_per_client=3"),
        ({"dropout": 1}, "dropout must be less than 1"),
        ({"imbalance": 0.01}, "imbalance must be greater than or equal to 1"),
        ({"imbalance": 100}, "Use imbalance=60 or less"),
        ({"label_noise": 20}, "label_noise must be"),
        ({"label_noise": 0.2, "tasks": 6}, "Use fewer tasks"),
    ],
)
def test_refusals_name_the_mend(how, message):
    with pytest.raises(FclkitError, match=message):
        Scenario.class_incremental(DATA, **{"tasks": 3} | how)


def test_domains_that_cannot_be_tasks_are_refused(digits):
    with pytest.raises(FclkitError, match="domain="):
        Scenario.domain_incremental(digits)
    with pytest.raises(FclkitError, match=r"no test rows.*night"):
        Scenario.domain_incremental(replace(DATA, test_domain=DOMAINS[:2].repeat(18)))
    with pytest.raises(FclkitError, match=r"each domain.*dusk"):
        Scenario.domain_incremental(DATA, order=["day", "night", "dusk"])


def ridge_is_right(data, rows, labels):
    x, one_hot = data.train_x[rows].astype(float), labels[rows, None] == data.classes
    scores = Ridge(fit_intercept=False).fit(x, one_hot).predict(data.test_x)
    return 100 * (data.classes[scores.argmax(axis=1)] == data.test_y)


@pytest.mark.parametrize("how", AWKWARD, ids=str)
def test_afcl_is_ridge_on_the_rows_and_labels_that_are_held_even_with_a_cache(digits, how):
    fclkit.run(Scenario.class_incremental(digits, 5), cache=True)
    scenario = Scenario.class_incremental(digits, 5, **how)
    result = fclkit.run(scenario, cache=True).results["afcl"]
    expected = ridge_is_right(digits, np.flatnonzero(times_held(scenario)), scenario.train_y)
    assert result["accuracy"] == pytest.approx(expected.mean())
    assert (result["forgetting"] is None) == ("orders" in how)


@pytest.fixture(scope="module")
def turned(digits):
    """Each digit is turned by 0, 1 or 2 right angles, which are its domain."""
    parts = {}
    for part in ("train", "test"):
        squares = getattr(digits, f"{part}_x").reshape(-1, 8, 8)
        turns = parts[f"{part}_domain"] = np.arange(len(squares)) % 3
        parts[f"{part}_x"] = np.array(list(map(np.rot90, squares, turns))).reshape(-1, 64)
    return replace(digits, **parts)


def test_forgetting_on_domains_is_that_of_each_domains_own_test_rows(turned):
    tasks = [np.flatnonzero(turned.train_domain == turn) for turn in range(3)]
    right = [ridge_is_right(turned, np.concatenate(tasks[:t]), turned.train_y) for t in (1, 2, 3)]
    a = np.array([[row[turned.test_domain == j].mean() for j in range(3)] for row in right])
    expected = (a[:2, 0].max() - a[2, 0] + a[1, 1] - a[2, 1]) / 2
    assert expected > 5
    columns = {"train_task": turned.train_domain, "test_task": turned.test_domain}
    as_column = replace(turned, train_domain=None, test_domain=None, **columns)
    for scenario in (
        Scenario.domain_incremental(turned),
        Scenario.from_indices(turned, tasks),
        Scenario.from_indices(as_column, tasks),
    ):
        assert fclkit.run(scenario).results["afcl"]["forgetting"] == pytest.approx(expected)


def test_a_domain_that_is_only_tested_on_is_still_tested_by_class():
    data = replace(DATA, test_domain=np.array(["dusk"] * 36))
    tasks = [np.flatnonzero(np.isin(LABELS, list(own))) for own in ("abc", "def")]
    tests = Scenario.from_indices(data, tasks).test
    assert [data.test_y[rows].tolist() for rows in tests] == [list("abc") * 6, list("def") * 6]


@pytest.mark.parametrize("case", ["same classes", "one class", "given", "stored", "task column"])
def test_tasks_that_share_test_rows_are_not_measured_by_task(turned, case, tmp_path):
    data = replace(turned, train_domain=None, test_domain=None)
    tasks = [np.flatnonzero(turned.train_domain == turn) for turn in range(3)]
    everything = [list(range(len(data.test_y)))] * 3
    if case == "one class":  # only the last task repeats one, so the first two look sound
        lasts = np.isin(data.train_y, [0, 8, 9]) & (turned.train_domain == 2)
        tasks = [np.flatnonzero((data.train_y // 4 == t) & ~lasts) for t in (0, 1)]
        tasks.append(np.flatnonzero(lasts))
    scenario = Scenario.from_indices(data, tasks, everything if case == "given" else None)
    if case == "stored":
        old = {"format": 1, "train": [[rows.tolist()] for rows in tasks], "test": everything}
        (tmp_path / "old.json").write_text(json.dumps(old))
        scenario = Scenario.load(tmp_path / "old.json", data)
    if case == "task column":
        scenario = Scenario.si_blurry(replace(data, train_task=turned.train_domain))
    run = fclkit.run(scenario)
    result = run.results["afcl"]
    assert result["forgetting"] is result["backward_transfer"] is None
    assert result["average_accuracy"] == result["retention"] == [None] * 3
    assert result["accuracy_matrix"] == [[None] * 3] * 3
    expected = ridge_is_right(data, np.flatnonzero(times_held(scenario)), data.train_y).mean()
    assert run.table().loc["AFCL", "pooled accuracy"] == pytest.approx(expected, abs=0.005)
    assert sum("not measured" in note for note in scenario.notes) == 1

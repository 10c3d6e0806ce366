import numpy as np
import pytest

from fclkit.reporting import averaging, collect


@pytest.fixture
def groups(tmp_path):
    def read():
        runs, problems = collect.scan(tmp_path)
        assert not problems
        comparisons = averaging.compare(entry for run in runs for entry in run.entries)
        return [group for comparison in comparisons for group in comparison.groups]

    return read


def shown(group):
    return f"{group.condition} | {group.name} | {group.budget}"


def test_mean_and_sample_deviation_over_seeds(stored, groups):
    for seed, accuracy in enumerate([40, 50, 60]):
        stored(f"{seed}", accuracy, seed=seed)
    (group,) = groups()
    np.testing.assert_allclose(group.spread("accuracy"), [[50], [10]])
    np.testing.assert_allclose(group.spread("retention"), [[np.nan, 52], [np.nan, 10]])


def test_undefined_for_one_seed_is_undefined(stored, groups):
    stored("a")
    stored("b", seed=1, own={"retention": [None, None]})
    assert np.isnan(groups()[0].spread("retention")).all()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"alpha": 0.2}, "α=0.2"),
        ({"my_own": [1, 2]}, "my_own=[1,2]"),
        ({"own": {"settings": {"mu": 1.0}}}, "mu=1 "),
        ({"own": {"settings": {"mu": None}}}, "mu=None"),
        ({"own": {"budget": {"name": "custom", "rounds": 5, "epochs": 7}}}, "custom 5 × 7"),
        ({"own": {"environment": {"device": "cuda"}}}, "on cuda"),
        ({"data": {"backbone": "vit", "fingerprint": "beef"}}, "backbone=vit |"),
        ({"data": {"fingerprint": "beef", "from_file": True}}, "data beef"),
    ],
)
def test_runs_that_differ_stay_apart_and_say_how(stored, groups, change, words):
    stored("a", 40)
    stored("b", 60, seed=1, **change)
    by_accuracy = {group.spread("accuracy")[0][0]: shown(group) for group in groups()}
    assert words in by_accuracy[60]
    assert words not in by_accuracy[40]


@pytest.mark.parametrize("change", [{"dataset": "mnist"}, {"evaluate": "validation"}])
def test_other_test_data_is_another_comparison(stored, tmp_path, change):
    stored("a")
    stored("b", seed=1, **change)
    assert len(averaging.compare(run.entries[0] for run in collect.scan(tmp_path)[0])) == 2


def test_what_did_not_touch_a_method_does_not_part_its_seeds(stored, groups):
    stored("a", budget="auto", device="auto", methods=["fedprox"], ablations=None, alpha=1)
    other = {"methods": ["ewc", "fedprox"], "settings": {"ewc": {"strength": 1}}, "alpha": 1.0}
    stored("b", seed=1, budget="full", device="cpu", ablations=True, **other)
    assert [len(group.entries) for group in groups()] == [2]


def test_rounding_and_newer_unset_parameters_do_not_part_seeds(stored, groups):
    stored("a")
    stored("b", seed=1, data={"fingerprint": "beef"}, classes=None, model=None)
    assert [(len(group.entries), group.condition) for group in groups()] == [(2, "")]


def test_a_seed_counts_once(stored, groups):
    stored("a", 40)
    stored("copy/a", 40)
    stored("b", 60, seed=1)
    assert groups()[0].spread("accuracy")[0] == 50


def test_one_seed_with_two_splits_is_two_conditions(stored, groups):
    stored("a", data={"split": "sites"})
    stored("b", data={"split": "wards"})
    stored("c", data={"split": "wards"}, seed=1)
    assert {g.condition: len(g.entries) for g in groups()} == {"split sites": 1, "split wards": 2}


def test_one_class_name_in_two_files_is_two_methods(stored, groups):
    stored("a", method="Mine", own={"environment": {"file": "old.py"}})
    stored("b", method="Mine", own={"environment": {"file": "new.py"}}, seed=1)
    assert {group.name for group in groups()} == {"Mine, from old.py", "Mine, from new.py"}


def test_an_edit_parts_the_seeds_of_a_users_method_but_not_of_ours(stored, groups):
    for method in ("Mine", "fedprox"):
        stored(f"a{method}", method=method)
        stored(f"b{method}", method=method, seed=1, own={"environment": {"code": "f1xed"}})
    seeds = {group.name: len(group.entries) for group in groups()}
    assert seeds == {"Mine, code c0de": 1, "Mine, code f1xed": 1, "FedProx (features)": 2}


@pytest.mark.parametrize(("participation", "rows"), [(1.0, 1), (0.5, 2)])
def test_rounds_matter_to_one_shot_only_when_clients_are_drawn(stored, groups, participation, rows):
    for rounds in (3, 5):
        budget = {"name": "custom", "rounds": rounds, "epochs": None}
        stored(f"{rounds}", seed=rounds, participation=participation, own={"budget": budget})
    assert len(groups()) == rows


def test_conditions_are_in_numeric_order(stored, groups):
    for clients in (10, 100, 5):
        stored(f"{clients}", clients=clients)
    assert [group.condition for group in groups()] == ["clients=5", "clients=10", "clients=100"]


def test_a_whole_network_is_another_row_of_the_same_table(stored, groups):
    stored("a")
    stored("b", model="resnet18", epochs=2, own={"label": "FedProx (resnet18)"})
    rows = [(group.condition, group.name) for group in groups()]
    assert rows == [("", "FedProx (features)"), ("", "FedProx (resnet18)")]


@pytest.mark.parametrize(("alphas", "method"), [((1, 2, 3, 4), "afcl"), ((1, 2), "fedprox")])
def test_a_rare_backbone_names_rows_of_a_wide_or_gappy_table(stored, groups, alphas, method):
    for alpha in alphas:
        stored(f"a{alpha}", alpha=alpha, method=method, seed=1)
        stored(f"b{alpha}", alpha=alpha, method="afcl")
        stored(f"c{alpha}", alpha=alpha, method="afcl", data={"backbone": "vit"})
    first = [group.name for group in groups() if group.condition == "α=1"]
    assert first[:2] == ["afcl", "afcl, backbone=vit"]

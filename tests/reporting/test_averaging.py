import numpy as np
import pytest

import fclkit
from fclkit import workbook
from fclkit.reporting.index import build_index

POOLED = "Pooled accuracy (%)"
YOURS = {"setting_sources": {"mu": "yours"}}


def test_mean_and_sample_deviation_over_seeds(stored, table):
    accuracies = np.random.default_rng(0).uniform(0, 90, 4)
    for seed, accuracy in enumerate(accuracies):
        stored(f"{seed}", accuracy, seed=seed)
    wanted = [accuracies.mean(), accuracies.std(ddof=1), accuracies.mean() + 2, 4]
    found = table()[[POOLED, f"{POOLED} sd", "Retention (%)", "Seeds"]]
    np.testing.assert_allclose(found, [wanted], atol=1e-6)


def test_undefined_for_one_seed_is_undefined(stored, table):
    stored("a")
    stored("b", seed=1)
    stored("c", seed=2, own={"retention": [None, None]})
    assert table()[["Retention (%)", "Retention (%) sd"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"alpha": 0.2}, "α=0.2"),
        ({"my_own": [1, 2]}, "my_own=[1,2]"),
        ({"preprocessing": "stretch"}, "preprocessing=stretch"),
        ({"own": {"settings": {"mu": 1.0}, **YOURS}}, "mu=1 "),
        ({"own": {"settings": {"mu": None}, **YOURS}}, "mu=None"),
        ({"own": {"budget": {"name": "custom", "rounds": 5, "epochs": 7}}}, "custom 5 × 7"),
        ({"own": {"environment": {"version": 2}}}, "version 2"),
        ({"data": {"backbone": "vit", "fingerprint": "beef"}}, "backbone=vit |"),
        ({"data": {"fingerprint": "beef", "from_file": True}}, "data beef"),
    ],
)
def test_runs_that_differ_stay_apart_and_say_how(stored, table, change, words):
    stored("a", 40)
    stored("b", 60, seed=1, **change)
    shown = table().set_index(POOLED).filter(["Condition", "Method", "Budget"])
    assert words in " | ".join(shown.loc[60])
    assert words not in " | ".join(shown.loc[40])


def test_a_table_as_it_stood_is_not_averaged_with_a_standardised_one(stored, table):
    stored("old", dataset="mine.csv", data={"from_file": True})
    for seed in (1, 2):
        stored(f"{seed}", dataset="mine.csv", seed=seed, data={"from_file": True, "table": True})
    assert sorted(table().Seeds) == [1, 2]


@pytest.mark.parametrize("change", [{"dataset": "mnist"}, {"evaluate": "validation"}])
def test_other_test_data_is_another_table(stored, tmp_path, drawn, change):
    stored("a")
    stored("b", seed=1, **change)
    build_index(tmp_path)
    assert len(list(tmp_path.glob("tables/*_scores.csv"))) == 2


def test_what_did_not_touch_a_method_does_not_part_its_seeds(stored, table):
    stored("a", budget="auto", device="auto", methods=["fedprox"], ablations=None, alpha=1)
    other = {"methods": ["ewc", "fedprox"], "settings": {"ewc": {"strength": 1}}, "alpha": 1.0}
    stored("b", seed=1, budget="full", device="cpu", ablations=True, **other)
    assert list(table().Seeds) == [2]


def test_rounding_and_newer_parameters_at_their_defaults_do_not_part_seeds(stored, table):
    stored("a")
    newer = {"classes": None, "task": None, "missing": "refuse", "preprocessing": "antialiased"}
    stored("b", seed=1, data={"fingerprint": "beef"}, **newer)
    assert list(table().Seeds) == [2]


def test_what_a_search_chose_does_not_part_seeds(stored, table):
    stored("a")
    stored("b", seed=1, own={"settings": {"mu": 1.0}, "environment": {"device": "cuda"}})
    assert list(table().Seeds) == [2]
    assert list(table("methods").Tuned) == ["mu=0.1 or 1"]


def test_a_seed_counts_once_and_a_repeat_that_disagrees_is_named(stored, table, capsys):
    for folder, accuracy in {"first": 40, "same": 40, "other": 45}.items():
        stored(folder, accuracy)
    stored("b", 60, seed=1)
    assert list(table()[POOLED]) == [50]
    (line,) = capsys.readouterr().err.splitlines()
    assert all(word in line for word in ("other", "first", "45.00", "40.00"))


def test_one_seed_with_two_splits_is_two_conditions(stored, table):
    stored("a", data={"split": "sites"})
    stored("b", data={"split": "wards"})
    stored("c", data={"split": "wards"}, seed=1)
    assert dict(table().set_index("Condition").Seeds) == {"split sites": 1, "split wards": 2}


def test_one_class_name_in_two_files_is_two_methods(stored, table):
    stored("a", method="Mine", own={"environment": {"file": "old.py"}})
    stored("b", method="Mine", own={"environment": {"file": "new.py"}}, seed=1)
    assert set(table().Method) == {"Mine, from old.py", "Mine, from new.py"}


@pytest.mark.parametrize("edit", [{"code": "f1xed"}, {"version": 2}])
def test_an_edit_parts_the_seeds_of_a_users_method(stored, table, edit):
    stored("a", method="Mine")
    stored("b", method="Mine", seed=1, own={"environment": edit})
    assert list(table().Seeds) == [1, 1]


@pytest.mark.parametrize(("participation", "rows"), [(1.0, 1), (0.5, 2)])
def test_rounds_matter_to_one_shot_only_when_clients_are_drawn(stored, table, participation, rows):
    for rounds in (3, 5):
        budget = {"name": "custom", "rounds": rounds, "epochs": None}
        stored(f"{rounds}", seed=rounds, participation=participation, own={"budget": budget})
    assert len(table()) == rows


def test_parameters_that_vary_one_at_a_time_each_head_their_own_column(stored, table):
    for at, change in enumerate([{}, {"blurry": 0.3}, {"partition": "iid"}]):
        stored(f"{at}", **change)
    assert set(table().Condition) == {"default", "blurry=0.3", "partition=iid"}


def test_conditions_are_in_numeric_order(stored, table):
    for clients in (10, 100, 5):
        stored(f"{clients}", clients=clients)
    assert list(table().Condition) == ["clients=5", "clients=10", "clients=100"]


def test_a_whole_network_is_another_row_of_the_same_table(stored, table):
    stored("a")
    stored("b", model="resnet18", epochs=2, own={"label": "FedProx (resnet18)"})
    scores = table()
    assert "Condition" not in scores
    assert list(scores.Method) == ["FedProx (features)", "FedProx (resnet18)"]


@pytest.mark.parametrize(("alphas", "method"), [((1, 2, 3, 4), "afcl"), ((1, 2), "fedprox")])
def test_a_rare_backbone_names_rows_of_a_wide_or_gappy_table(stored, table, alphas, method):
    for alpha in alphas:
        stored(f"a{alpha}", alpha=alpha, method=method, seed=1)
        stored(f"b{alpha}", alpha=alpha, method="afcl")
        stored(f"c{alpha}", alpha=alpha, method="afcl", data={"backbone": "vit"})
    first = table().query("Condition == 'α=1'").Method
    assert list(first[:2]) == ["afcl", "afcl, backbone=vit"]


def test_seeds_that_draw_their_own_test_part_are_averaged_but_other_rows_are_not(
    tmp_path, table, digits
):
    def save(seed, rows):
        np.savez(tmp_path / "own.npz", train_x=digits.train_x[rows], train_y=digits.train_y[rows])
        p = workbook.parameters(dataset=tmp_path / "own.npz", seed=seed, output_dir=tmp_path)
        workbook.save("afcl", p, fclkit.run(fclkit.Scenario.si_blurry(workbook.load(p), seed=seed)))

    for seed in range(3):
        save(seed, slice(200))
    assert table().Seeds.tolist() == [3]
    save(3, slice(1, 201))
    assert sorted(table().Seeds) == [1, 3]

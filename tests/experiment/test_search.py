"""A run chooses its settings from its own training rows, whatever the data or method is called."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_wine

import fclkit
from fclkit import Dataset, Scenario, catalog

SEEN = []


class Hill(fclkit.Method):
    """It knows more classes the nearer `step` is to 100, and with `kind` "b". Flat below 1."""

    version, one_shot = 1, True
    candidates = {"step": [0.01, 0.1, 1, 10, 100, 1000, 10_000], "kind": ["a", "c", "b"]}  # noqa: RUF012

    def __init__(self, step=0.01, kind="a"):
        self.step = step
        self.known = 8 - 2 * abs(round(np.log10(max(step, 1))) - 2) + (kind == "b")

    def start(self, setup):
        self.sums = torch.zeros(setup.classes, setup.width, device=setup.device)

    def client_step(self, clients, round):
        SEEN.append(("train", torch.cat([client.x for client in clients])))
        return [torch.zeros_like(self.sums).index_add(0, c.y, c.x) for c in clients]

    def server_step(self, uploads, round):
        self.sums += sum(uploads)

    def scores(self, x, client=None):
        SEEN.append(("scored", x))
        scores = x @ torch.nn.functional.normalize(self.sums).T
        return scores.cpu() * (torch.arange(len(self.sums)) < self.known)


@pytest.fixture
def scenario(digits):
    SEEN.clear()
    return Scenario.si_blurry(digits, tasks=1, clients=2)


def result(scenario, method=Hill, **how):
    (only,) = fclkit.run(scenario, method, **how).results.values()
    return only


def rows(x):
    return {row.tobytes() for row in np.asarray(x, np.float32)}


def test_five_trials_cross_a_plateau_and_more_reach_every_setting(scenario):
    usual, longer = result(scenario), result(scenario, trials=30)
    assert usual["settings"]["step"] == 100 and len(usual["search"]["trials"]) == 5
    assert longer["settings"] == {"step": 100, "kind": "b"}
    assert longer["setting_sources"] == {"step": "tuned", "kind": "tuned"}
    assert len(longer["search"]["trials"]) < 15


def test_the_search_is_shown_and_trains_on_less_than_five_times_the_runs_rows(scenario):
    run = fclkit.run(scenario, Hill)
    *trials, final = [len(x) for use, x in SEEN if use == "train"]
    assert final == len(scenario.data.train_y) and 3 * final < sum(trials) < 5 * final
    for shown in (repr(run), run._repr_html_(), run.provenance()):
        assert "chose step=100" in shown and "5 trials" in shown


def test_a_given_setting_is_left_alone_even_if_it_is_the_default(scenario):
    given = result(scenario, settings={"Hill": {"step": 0.01}})
    assert given["settings"] == {"step": 0.01, "kind": "b"}
    assert given["identity"]["settings"] == {"step": 0.01}
    for fixed in (result(scenario, Hill()), result(scenario, trials=0)):
        assert fixed["settings"]["step"] == 0.01 and "search" not in fixed


def test_seeds_whose_choices_differ_are_still_one_method(scenario):
    other = Scenario.si_blurry(fclkit.load("digits", classes=3), tasks=1)
    first, second = result(scenario), result(other, seed=1)
    assert first["settings"] != second["settings"]
    assert first["identity"]["settings"] == second["identity"]["settings"] == {}


def test_a_cached_search_is_not_made_again(scenario):
    first = result(scenario, cache=True)
    SEEN.clear()
    assert result(scenario, cache=True) == first and not SEEN


def test_a_tie_keeps_the_default_and_a_small_dataset_holds_out_more():
    y = np.arange(100) % 2
    x = np.eye(2)[y] + np.random.default_rng(0).uniform(0, 0.2, (100, 2))
    found = result(Scenario.si_blurry(Dataset(x, y, x, y), tasks=1))
    assert {trial["score"] for trial in found["search"]["trials"]} == {100}
    assert (found["settings"]["step"], found["search"]["rows"]) == (0.01, 40)


def test_a_default_that_diverges_gives_way(scenario):
    class Diverging(Hill):
        def scores(self, x, client=None):
            return super().scores(x) * (np.nan if self.step < 1 else 1)

    assert result(scenario, Diverging)["settings"]["step"] == 100


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_search_sees_no_test_row_of_its_seed_and_no_row_that_no_client_holds(
    seed, digits, tmp_path
):
    np.savez(tmp_path / "all.npz", train_x=digits.train_x[:300], train_y=digits.train_y[:300])
    data = fclkit.load(tmp_path / "all.npz", seed=seed)
    SEEN.clear()
    fclkit.run(Scenario.from_indices(data, [np.arange(150)], seed=seed), Hill)
    for (_, trained), (_, scored) in zip(SEEN[:-2:2], SEEN[1:-2:2], strict=True):
        assert rows(trained) | rows(scored) == rows(data.train_x[:150])
        assert not rows(trained) & rows(scored)
    assert len(SEEN) > 4 and rows(SEEN[-1][1]) == rows(data.test_x)


def test_a_trials_tasks_are_as_blurry_as_the_runs(digits):
    SEEN.clear()
    scenario = Scenario.si_blurry(digits)
    fclkit.run(scenario, Hill, trials=2)
    label = {
        row.tobytes(): y for row, y in zip(digits.train_x.astype("f4"), digits.train_y, strict=True)
    }
    classes = [len({label[row] for row in rows(x)}) for use, x in SEEN if use == "train"]
    assert sum(classes[:5]) >= 0.8 * sum(classes[-5:]) > len(digits.classes)


def test_uneven_classes_are_searched_and_shown_with_balanced_accuracy(digits):
    kept = np.flatnonzero((digits.train_y != 9) | (np.arange(len(digits.train_y)) < 200))
    rare = (digits.test_y != 9) | (np.cumsum(digits.test_y == 9) < 3)
    parts = (digits.train_x[kept], digits.train_y[kept], digits.test_x[rare], digits.test_y[rare])
    run = fclkit.run(Scenario.si_blurry(Dataset(*parts), tasks=1), Hill, trials=30)
    assert run.results["Hill"]["search"]["metric"] == "mean of accuracy and balanced accuracy"
    assert run.table().columns[0] == "balanced accuracy"
    assert "Hill never predicts the class 9." in repr(run)


@pytest.mark.parametrize("name", ["fedavg", "fedprox-paper", "stsa"])
def test_the_same_method_on_the_same_numbers_scores_the_same(name, tmp_path):
    class Unchanged(catalog.METHODS[name]):
        pass

    named = fclkit.load("digits", classes=4, per_class=20)
    arrays = {key: getattr(named, key) for key in ("train_x", "train_y", "test_x", "test_y")}
    np.savez(tmp_path / "same.npz", **arrays)
    cases = [
        (named, name),
        (Dataset(**arrays), Unchanged),
        (fclkit.load(tmp_path / "same.npz"), name),
    ]
    own = {"projections": 30} if name == "stsa" else {}
    found = [
        result(Scenario.si_blurry(data, 2, 2), method, settings={catalog.settings_key(method): own})
        for data, method in cases
    ]
    for key in ("right", "settings", "setting_sources", "budget", "search"):
        assert found[0][key] == found[1][key] == found[2][key]


def test_a_subclass_that_sets_a_setting_as_an_attribute_keeps_it(scenario):
    class Slow(catalog.METHODS["fedavg"]):
        learning_rate = 1e-4

    found = result(scenario, Slow, budget=(1, 1))
    assert found["settings"]["learning_rate"] == 1e-4 and "search" not in found


def test_the_budget_does_not_go_by_the_name_digits(digits):
    other = replace(digits, train_x=digits.train_x[:, ::-1].copy())
    assert fclkit.run(Scenario.si_blurry(other)).budget == "full"


@pytest.mark.parametrize("table", ["wine", "digits"])
def test_fedavg_on_a_small_table_is_near_its_best_learning_rate(table, digits, tmp_path):
    x, y = load_wine(return_X_y=True) if table == "wine" else (digits.test_x, digits.test_y)
    pd.DataFrame(x).add_prefix("x").assign(label=y).to_csv(tmp_path / "t.csv", index=False)
    scenario = Scenario.si_blurry(fclkit.load(tmp_path / "t.csv"))
    rates = [{"fedavg": {"learning_rate": rate}} for rate in (0.003, 0.03, 0.3, 3)]
    best = max(result(scenario, "fedavg", settings=each)["accuracy"] for each in rates)
    assert result(scenario, "fedavg")["accuracy"] >= best - 5


def test_a_method_on_images_is_searched_only_on_request():
    class OnImages(Hill):
        takes, image_size = "images", 8

        def client_step(self, clients, round):
            return super().client_step([replace(c, x=flat(c.x)) for c in clients], round)

        def scores(self, x, client=None):
            return super().scores(flat(x))

    def flat(images):
        return images[:][:, 0].flatten(1)

    scenario = Scenario.si_blurry(fclkit.load("digits", per_class=5), tasks=1)
    assert "search" not in result(scenario, OnImages)
    assert result(scenario, OnImages, trials=2)["settings"]["step"] > 1

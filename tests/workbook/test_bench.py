"""From the parameters of 14_bench to its scenario, and to results that can be averaged."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import normalize

import fclkit
from fclkit import FclkitError, Scenario, workbook
from fclkit.workbook.lessons import bench, experiments


def parameters(**given):
    return workbook.parameters_of("bench", {"output_dir": None, "methods": ["afcl"]} | given)


@pytest.fixture
def scans(tmp_path):
    generator, kind = np.random.default_rng(0), np.arange(240) % 4
    table = pd.DataFrame(generator.normal(kind[:, None], size=(240, 2)), columns=["a", "b"])
    table.assign(label=kind, scanner=np.repeat(list("xyz"), 80)).to_csv(
        tmp_path / "scans.csv", index=False
    )
    return {"dataset": str(tmp_path / "scans.csv"), "domain": "scanner"}


def test_the_awkward_parameters_give_the_librarys_scenario(digits):
    how = {"partition": "classes", "classes_per_client": 1, "orders": "own", "dropout": 0.2}
    how |= {"imbalance": 100, "label_noise": 0.2, "seed": 3}
    expected = Scenario.class_incremental(digits, 5, class_order=1993, **how)
    assert bench.scenario(parameters(**how)).fingerprint == expected.fingerprint


def test_domains_are_tasks_or_clients_and_what_plays_no_part_is_not_stored(scans):
    p = parameters(**scans, scenario="domain", domain_order=list("zxy"))
    scenario = bench.scenario(p)
    assert [set(scenario.data.test_domain[rows]) for rows in scenario.test] == list(map(set, "zxy"))
    assert (p.class_order, p.alpha, p.clients) == (None, 0.5, 10)
    p = parameters(**scans, partition="domain")
    assert (bench.scenario(p).clients, p.clients, p.alpha) == (3, 3, None)


def test_a_saved_split_keeps_its_wrong_labels_and_can_be_made_awkward(digits, tmp_path):
    saved, split = Scenario.si_blurry(digits, label_noise=0.1), str(tmp_path / "split.json")
    saved.save(split)
    scenario = bench.scenario(parameters(split=split, dropout=0.5))
    assert (scenario.evaluation.name, scenario.relabelled) == ("bench", saved.relabelled)
    assert 0 < sum(len(rows) for task in scenario.train for rows in task) < len(digits.train_y)
    with pytest.raises(FclkitError, match="partition plays no part"):
        bench.scenario(parameters(split=split, partition="iid"))


@pytest.mark.parametrize("given", [{"scenario": "domain", "tasks": 2}, {"domain_order": 1}])
def test_a_parameter_that_would_be_ignored_is_refused(scans, given):
    with pytest.raises(FclkitError, match="plays no part"):
        bench.scenario(parameters(**scans, **given))


def test_seeds_are_averaged_within_a_case_and_never_across_cases(tmp_path, monkeypatch):
    accuracies = {0: [], 0.3: []}
    for noise, seed in [(0, 0), (0.3, 0), (0.3, 1)]:
        p = parameters(label_noise=noise, seed=seed, output_dir=str(tmp_path))
        run = experiments.run(p, bench.scenario(p), [], [])
        workbook.save("bench", p, run)
        accuracies[noise].append(run.results["afcl"]["accuracy"])
    monkeypatch.setattr(bench, "stored_runs", lambda: fclkit.results(tmp_path))
    table = bench.over_seeds(bench.stored_cases({"clean": {}, "noisy": {"label_noise": 0.3}}))
    assert table.loc["AFCL"].tolist() == [
        f"{accuracies[0][0]:.2f} (one seed)",
        f"{np.mean(accuracies[0.3]):.2f} ± {np.std(accuracies[0.3], ddof=1):.1f}",
    ]


def test_a_case_never_averages_other_settings_or_other_tasks(tmp_path, monkeypatch):
    for seed, (tasks, gamma) in enumerate([(2, 1), (2, 1), (2, 9), (5, 1)]):
        given = {"tasks": tasks, "settings": {"afcl": {"gamma": gamma}}, "seed": seed}
        p = parameters(**given, output_dir=str(tmp_path))
        workbook.save("bench", p, experiments.run(p, bench.scenario(p), [], []))
    monkeypatch.setattr(bench, "stored_runs", lambda: fclkit.results(tmp_path))
    assert bench.stored_cases({"all": {}}).value_counts(["case", "label"]).to_dict() == {
        ("all, tasks=2", "AFCL"): 2,
        ("all, tasks=2", "AFCL, gamma=9"): 1,
        ("all, tasks=5", "AFCL"): 1,
    }


def test_on_blocks_gives_every_method_the_features_of_afcl_compact(monkeypatch, digits):
    with pytest.raises(FclkitError, match="digits has no inner blocks"):
        bench.scenario(parameters(on_blocks=True))
    inner = {"train_blocks": digits.train_x, "test_blocks": digits.test_x}
    data = replace(digits, **inner, block_widths={"class": 40, "patches": 24})
    monkeypatch.setattr(workbook, "load", lambda p, blocks: data if blocks else digits)
    expected = np.hstack([normalize(part) for part in np.split(digits.test_x, [40], axis=1)])
    found = bench.scenario(parameters(on_blocks=True)).data.test_x
    np.testing.assert_allclose(found, expected, atol=1e-6)

    source = bench.scenario(parameters(on_blocks=True)).data.source
    data = replace(data, train_blocks=data.train_blocks * (1 + 1e-6) + 1e-6)  # rounded otherwise
    assert bench.scenario(parameters(on_blocks=True)).data.source == source != data.source


def test_the_index_names_runs_on_blocks_by_that_parameter_and_not_by_a_hash():
    table = (bench.FOLDER.parent / "tables/bench_cifar100_accuracy.csv").read_text(encoding="utf-8")
    assert "on_blocks=true" in table
    assert ", data " not in table

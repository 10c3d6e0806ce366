"""Real runs, saved as a notebook saves them: what is averaged, paired, and kept apart."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from nbformat.v4 import new_notebook

import fclkit
from fclkit import FclkitError, Scenario, workbook
from fclkit.reporting import page, records, runner
from fclkit.reporting.index import build_index
from fclkit.reporting.kernel import Outcome
from fclkit.reporting.sweep import from_shell

pytestmark = pytest.mark.usefixtures("drawn")

GUESS = """
import fclkit, torch
LABEL = {}
class Mine(fclkit.Method):
    def start(self, setup): self.classes = setup.classes
    def client_step(self, clients, round): return [0] * len(clients)
    def server_step(self, uploads, round): pass
    def scores(self, x, client=None): return torch.eye(self.classes)[[LABEL] * len(x)]
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_table(name="rows.csv", noise=0.5, sizes=(40, 40, 40, 40)):
    y = np.repeat(range(len(sizes)), sizes)
    x = np.eye(4)[y] + np.random.default_rng(0).normal(0, noise, (len(y), 4))
    labels = np.array(["well", "sick", "old", "young"])[y]
    pd.DataFrame(x, columns=list("abcd")).assign(label=labels).to_csv(name, index=False)
    return name


def save(methods, seed=0, settings=None, split=None, dataset="digits", **shifts):
    given = {"dataset": dataset, "methods": methods, "settings": settings, "split": split}
    p = SimpleNamespace(**given, **shifts, seed=seed, output_dir=".")
    data = workbook.load(p)
    shifts.pop("per_class", None)
    scenario = Scenario.class_incremental(data, tasks=2, clients=2, seed=seed, **shifts)
    scenario = Scenario.load(split, data) if split else scenario
    run = fclkit.run(scenario, methods, settings=settings, seed=seed, budget=(1, 1))
    workbook.save("bench", p, run)
    return run


def held():
    return [
        list(json.loads(path.read_bytes())["results"])
        for path in sorted(Path().glob("*/*/result.json"))
    ]


def test_methods_on_an_edited_table_are_not_compared():
    for method, noise in (("afcl", 0.1), ("joint", 2)):
        for seed in range(3):
            save([method], seed, dataset=write_table(noise=noise))
    with pytest.raises(FclkitError, match="data differ"):
        fclkit.compare(fclkit.results("."), "afcl", "joint")
    save(["afcl"], dataset="rows.csv")
    assert fclkit.compare(fclkit.results("."), "afcl", "joint").difference.tolist() == [0]


def test_nor_are_runs_on_a_built_in_dataset_that_was_edited_in_between():
    data = fclkit.load("digits")
    scenario = Scenario.si_blurry(replace(data, train_x=data.train_x.copy()))
    first = fclkit.run(scenario, "afcl")
    scenario.data.train_x[:] += 1
    with pytest.raises(FclkitError, match="data differ"):
        fclkit.compare([first, fclkit.run(scenario, "joint")], "afcl", "joint")


@pytest.mark.parametrize("seeds", [[(0, 1), (0, 1)], [(0, 1), (2, 3)]])
def test_two_settings_over_two_seeds_are_two_methods(table, seeds):
    for gamma, own in zip((0.1, 1000), seeds, strict=True):
        for seed in own:
            save(["afcl", "ncm"], seed, {"afcl": {"gamma": gamma}})
    found = fclkit.compare(fclkit.results("."), "afcl", "ncm")
    assert found.seeds.to_dict() == {
        ("AFCL, gamma=0.1", "Nearest class mean"): 2,
        ("AFCL, gamma=1000", "Nearest class mean"): 2,
    }
    assert table().Seeds.tolist()[:2] == [2, 2]


def test_a_methods_own_gamma_is_not_taken_for_that_of_the_run(table, digits):
    source = GUESS.format(1) + "    def __init__(self, gamma=1): pass"
    Path("mine.py").write_text(source, encoding="utf-8")
    for seed, own in enumerate([1, 5]):
        settings = {"afcl": {"gamma": own}, "Mine": {"gamma": own}}
        scenario = Scenario.class_incremental(digits, tasks=2, clients=2, seed=seed)
        run = fclkit.run(scenario, ["afcl", "mine.py:Mine"], settings=settings, gamma=5)
        workbook.save("bench", SimpleNamespace(gamma=5, seed=seed, output_dir="."), run)
    assert set(table().Method) == {"AFCL", "AFCL, gamma=1", "Mine", "Mine, gamma=5"}


def test_splits_under_one_training_seed_and_one_budget_under_two_names_are_repeats(table, digits):
    Path("mine.py").write_text(GUESS.format(1), encoding="utf-8")
    runs = [
        fclkit.run(Scenario.si_blurry(digits, seed=at), ["mine.py:Mine", "ncm"], seed=0, budget=how)
        for at, how in enumerate(["quick", (3, 2), "quick"])
    ]
    assert fclkit.compare(runs, "Mine", "ncm").seeds.tolist() == [3]
    fclkit.tables(runs, ".")
    assert table().Seeds.tolist() == [3, 3]


def test_a_split_with_other_test_rows_overwrites_nothing(digits):
    train = [np.arange(len(digits.train_y))]
    runs = [fclkit.run(Scenario.from_indices(digits, train, [range(n)])) for n in (20, 300)]
    fclkit.tables(runs, ".")
    assert held() == [["afcl"], ["afcl"]]


def test_folds_with_the_same_row_numbers_are_all_kept_and_never_paired_across():
    table = write_table(noise=1)
    folds = [Scenario.class_incremental(fclkit.load(table, seed=at), 2, 2) for at in range(3)]
    assert len({fold.fingerprint for fold in folds}) == 1
    runs = [fclkit.run(fold, ["afcl", "joint"]) for fold in folds]
    fclkit.tables(runs, ".")
    stored = fclkit.results(".")
    assert stored.accuracy[::2].tolist() == [run.results["afcl"]["accuracy"] for run in runs]
    assert fclkit.compare(stored, "afcl", "joint").difference.tolist() == [0, 0, 0]
    crossed = [fclkit.run(folds[0], "afcl"), fclkit.run(folds[1], "joint")]
    with pytest.raises(FclkitError, match="splits differ"):
        fclkit.compare(crossed, "afcl", "joint")
    with pytest.raises(FclkitError, match="other test rows"):
        fclkit.compare(pd.concat(map(fclkit.results, crossed)), "afcl", "joint")


def test_uneven_classes_are_compared_by_balanced_accuracy():
    dataset = write_table(noise=0.7, sizes=(1500, 100))
    runs = [
        save(["afcl", "ncm"], seed, {"afcl": {"gamma": 1e5}}, None, dataset) for seed in range(3)
    ]
    assert fclkit.compare(runs, "afcl", "ncm", "accuracy").verdict.item() == "AFCL is higher"
    verdict = fclkit.compare(runs, "afcl", "ncm").verdict.item()
    assert verdict == "Nearest class mean is higher, by balanced accuracy"


@pytest.mark.parametrize(("method", "is_skipped"), [("afcl", True), ("mine.py:Mine", False)])
def test_a_report_is_never_fresh_if_a_cell_ran_a_users_method(digits, method, is_skipped):
    Path("mine.py").write_text(GUESS.format(1), encoding="utf-8")
    (job,) = from_shell(["bench"])
    record = records.new("bench", job.parameters, fclkit.run(Scenario.si_blurry(digits), method))
    files = {"bench/run/result.json": json.dumps(record).encode()}
    runner._store(job, Outcome(None, notebook=new_notebook(), files=files), "stamp", Path())
    assert ("stamp" in runner._finished(Path())) == is_skipped


def test_a_method_is_compared_with_its_other_budget(digits):
    settings = {"fedavg": {"learning_rate": 0.01}}
    scenario = Scenario.class_incremental(digits, tasks=2, clients=2)
    runs = [fclkit.run(scenario, "fedavg", settings=settings, budget=(1, n)) for n in (1, 2)]
    (row,) = fclkit.compare(runs, "fedavg", "fedavg").itertuples()
    assert row.Index == ("FedAvg (features), epochs=1", "FedAvg (features), epochs=2")
    assert row.difference == np.subtract(*(run.results["fedavg"]["accuracy"] for run in runs))


def test_a_constant_edited_between_seeds_makes_two_rows_and_a_comment_does_not(table):
    for seed, source in enumerate([GUESS.format(1), GUESS.format("1  # one"), GUESS.format(2)]):
        Path("mine.py").write_text(source, encoding="utf-8")
        save(["mine.py:Mine"], seed)
    assert sorted(table().Seeds) == [1, 2]


@pytest.mark.parametrize("files", [("v1.py", "v2.py"), ("mine.py", "mine.py")])
def test_two_classes_of_one_name_are_both_kept_and_a_repeat_is_not(files, digits):
    for _ in range(2):
        for label, file in enumerate(files):
            Path(file).write_text(GUESS.format(label), encoding="utf-8")
            save([f"{file}:Mine"])
    shares = [100 * (digits.test_y == label).mean() for label in (0, 1)]
    assert fclkit.results(".").accuracy.tolist() == pytest.approx(shares)


@pytest.mark.parametrize("seeds", [[0], [0, 1]])
def test_saved_splits_are_averaged_and_paired_as_seeds_are(table, digits, seeds):
    for at, name in enumerate(["a.json", "b.json", "c.json"]):
        Scenario.class_incremental(digits, tasks=2, clients=2, seed=at).save(name)
        for seed in seeds:
            save(["afcl", "ncm"], seed, split=name)
    assert table().Seeds.tolist() == [3 * len(seeds)] * 2
    (row,) = fclkit.compare(fclkit.results("."), "afcl", "ncm").itertuples()
    assert row.seeds == 3
    assert row.low < row.difference < row.high


@pytest.mark.parametrize("shift", [{"label_noise": 0.2}, {"imbalance": 5}, {"per_class": 20}])
def test_seeds_that_redraw_rows_or_labels_are_averaged(table, shift):
    for seed in range(3):
        save(["afcl", "ncm"], seed, dataset=write_table(), **shift)
    assert table().Seeds.tolist() == [3, 3]
    assert fclkit.compare(fclkit.results("."), "afcl", "ncm").seeds.tolist() == [3]


def test_a_parameter_that_makes_other_data_names_the_condition_alone(table):
    for ignore in (["a"], ["b"]):
        p = SimpleNamespace(dataset=write_table(), ignore=ignore, output_dir=".")
        run = fclkit.run(Scenario.class_incremental(workbook.load(p), tasks=2), ["afcl", "ncm"])
        workbook.save("bench", p, run)
    assert list(table().Condition.unique()) == ["ignore=[a]", "ignore=[b]"]
    assert fclkit.compare(fclkit.results("."), "afcl", "ncm").index.names == ["ignore"]


def test_a_parameter_that_an_older_run_lacks_has_its_default(table):
    save(["afcl"], 0)
    save(["afcl"], 1, label_noise=0.0)
    save(["afcl"], 0, label_noise=0.2)
    assert dict(table().set_index("Condition").Seeds) == {"label_noise=0": 2, "label_noise=0.2": 1}


def test_no_value_is_cut_in_a_long_name(stored, tmp_path):
    settings = {"fedavg": {f"setting_{n}": 0.0125 for n in range(9)} | {"learning_rate": 0.01}}
    record = records.read(path := stored("old", settings=settings))
    path.unlink()
    folder = records.store(tmp_path, record)
    assert re.fullmatch(r".*learning_rate=0\.01(_fedavg\.setting_\d=0\.0125)+_\w{6}", folder.name)
    html = build_index(tmp_path).read_text(encoding="utf-8")
    assert "fedavg.learning_rate=0.01 " in html
    assert "fedavg.setting_8=0.0125" in html


def test_the_tables_take_runs(digits, tmp_path):
    runs = [
        fclkit.run(Scenario.si_blurry(digits, alpha=alpha, seed=seed), ["afcl", "ncm"])
        for alpha in (0.1, 1)
        for seed in range(3)
    ]
    assert fclkit.compare(runs, "afcl", "ncm").seeds.to_dict() == {0.1: 3, 1: 3}
    assert fclkit.results(runs[0]).accuracy[1] == runs[0].results["ncm"]["accuracy"]
    assert fclkit.tables(runs, "out") == Path("out/index.html")
    found = pd.read_csv("out/tables/afcl_digits_average_accuracy.csv")
    wanted = np.mean([run.results["afcl"]["average_accuracy"][-1] for run in runs[3:]])
    assert found["α=1"][0] == pytest.approx(wanted)


def test_uneven_classes_put_balanced_accuracy_first_and_name_the_missed_one(table):
    run = save(["afcl"], dataset=write_table(noise=9, sizes=(500, 20)))
    assert table().iloc[0, 1:2].to_dict() == {"Balanced accuracy (%)": 50}
    assert "AFCL never predicts sick." in Path("index.html").read_text(encoding="utf-8")
    html = page.render(new_notebook(), records.of_run(run), {})
    assert "<b>50.0%</b>. It never predicts sick." in html


def test_methods_saved_at_once_all_join_one_run(digits):
    run = fclkit.run(Scenario.si_blurry(digits), ["afcl", "ncm", "lda", "joint"])

    def save_one(name):
        p = SimpleNamespace(dataset="digits", methods=None, output_dir=".")
        workbook.save("afcl", p, replace(run, results={name: run.results[name]}))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(save_one, run.results))
    assert list(map(sorted, held())) == [sorted(run.results)]


def test_other_splits_and_settings_under_the_same_parameters_are_other_runs(digits):
    p = SimpleNamespace(output_dir=".")
    for alpha, method, gamma in [(1, "afcl", 1), (2, "afcl", 1), (2, "ncm", 1), (1, "afcl", 5)]:
        workbook.save(
            "mine", p, fclkit.run(Scenario.si_blurry(digits, alpha=alpha), method, gamma=gamma)
        )
    assert held() == [["afcl"], ["afcl", "ncm"], ["afcl"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 99}', "Upgrade"), ('{"form', "Move or delete"), ("[]", "Move")],
)
def test_a_result_that_cannot_be_joined_is_left_alone(text, message):
    save(["afcl"])
    (path,) = Path().rglob("result.json")
    path.write_text(text, encoding="utf-8")
    with pytest.raises(FclkitError, match=message):
        save(["ncm"])
    assert path.read_text(encoding="utf-8") == text


def test_a_run_is_stored_whole_and_without_paths(tmp_path):
    run = save(["afcl"], dataset=str(tmp_path / write_table()))
    (path,) = Path().rglob("result.json")
    assert records.read(path)["results"] == run.results
    assert tmp_path.name not in path.read_text(encoding="utf-8")

"""The verdicts on made-up results, in which every claim is true until a test changes one."""

import json
import shutil

import pytest

from fclkit import FclkitError
from fclkit.reporting import records
from fclkit.workbook import claims
from fclkit.workbook.paper import grid

STORED = [f"A{n}" for n in range(7, 15)] + ["F2", "F4", "F6", "F8", "F9"]


def made_up(cell):
    weak = cell.method in (*grid.BASELINES, *grid.PAPER_FORMS, "fedmgp")
    accuracy = 20 + 10 * (cell.alpha or 0) if weak else 60
    tasks = cell.tasks or 5
    metrics = {"average_accuracy": [accuracy] * tasks, "retention": [90] * tasks}
    if cell.experiment == "fedae":
        tables = {"local_current": [70] * 5, "global_current": [40 if weak else 75] * 5}
        tables |= {"local_first": [70] + [5 if weak else 70] * 4, "krs": [1] * 5, "krt": [1] * 5}
        metrics = {"global_accuracy": [accuracy] * 5, "task_aware": tables, "all_seen": tables}
    return metrics | {
        "label": cell.label,
        "accuracy": accuracy,
        "weight_error": 1e-10,
        "runtime_s": 50 if weak else 5,
        "cumulative_runtime_s": [1] * tasks,
        **dict.fromkeys(("bytes_sent", "bytes_stored", "sends", "keeps"), 1),
        "budget": {"name": "full", "rounds": 5, "epochs": None},
        "settings": {},
        "setting_sources": {},
        "environment": {"device": "cpu", "hardware": "Abacus", "threads": 1, "data": "f00d"},
    }


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    root, found = tmp_path_factory.mktemp("whole"), {}
    for cell in grid.cells():
        if not (cell.model or cell.backbone or cell.epochs or cell.experiment == "bench"):
            blank = records.new(cell.experiment, cell.parameters) | {"format": 1}
            record = found.setdefault(str(cell), blank)
            backbone = "pixels" if cell.dataset == "mnist" else "resnet18.a1_in1k"
            record["data"] = {"backbone": backbone, "notes": [], "fingerprint": "f00d", "split": ""}
            record["results"][cell.method] = made_up(cell)
    for name, record in found.items():
        (root / name).mkdir()
        (root / name / "result.json").write_text(json.dumps(record), encoding="utf-8")
    return root


@pytest.fixture
def results(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "results")


@pytest.fixture(scope="module")
def verdicts():
    def run(folder):
        judged = claims.judge(claims.Evidence(folder))
        run.remarks = {key: c.condition for key, c in judged.items()}
        return {key: (c.verdict, c.lacking) for key, c in judged.items()}

    return run


@pytest.fixture(scope="module")
def before(verdicts, whole):
    return verdicts(whole)


def changes(before, after):
    return {key: verdict for key, verdict in after.items() if verdict != before[key]}


def edit(results, name, change):
    (path,) = results.glob(f"{name}/result.json")
    record = json.loads(path.read_text(encoding="utf-8"))
    change(record)
    path.write_text(json.dumps(record), encoding="utf-8")


def test_a_whole_grid_of_true_claims_holds(before):
    assert {before[key] for key in STORED[:4]} == {("holds", "")}
    assert {before[key] for key in STORED[4:]} == {("holds with a condition", "")}


def test_without_results_the_theory_stands_and_the_rest_is_not_run(verdicts, before, tmp_path):
    assert changes(before, verdicts(tmp_path)) == dict.fromkeys(STORED, ("not run", ""))


def test_a_removed_run_makes_its_verdicts_provisional(verdicts, before, results):
    shutil.rmtree(results / "fedae dataset=cifar100 seed=42")
    changed = changes(before, verdicts(results))
    assert changed.keys() == {"F2", "F4", "F6", "F8", "F9"}
    assert changed["F8"] == ("holds with a condition", "2 of 3")


def test_a_changed_accuracy_refutes_the_theorems(verdicts, before, results):
    run = "afcl dataset=cifar100 alpha=0.1 tasks=5 seed=0"
    edit(results, run, lambda record: record["results"]["afcl-recursive"].update(accuracy=60.1))
    refuted = dict.fromkeys(("A7", "A8", "A9"), ("does not hold", ""))
    assert changes(before, verdicts(results)) == refuted


def test_a_failure_under_an_inferred_protocol_refutes_nothing(verdicts, before, results):
    def slow(record):
        record["results"]["afcl-recursive"]["runtime_s"] = 99

    def worse(record):
        record["results"]["fedae"]["task_aware"]["global_current"] = [0] * 5

    for run in results.glob("afcl dataset=cifar100 *"):
        edit(results, run.name, slow)
    edit(results, "fedae dataset=cifar100 seed=42", worse)
    failed = dict.fromkeys(("A14", "F4"), ("not reproduced", ""))
    assert changes(before, verdicts(results)) == failed
    assert not any("fails for" in verdicts.remarks[key] for key in failed)  # no exception to name


def test_one_dataset_hides_no_failure_on_another_and_the_exception_is_named(
    verdicts, before, results
):
    def worse(record):
        record["results"]["ewc"]["average_accuracy"][-1] -= 1.5  # the other dataset gains 1

    for run in results.glob("afcl dataset=tiny-imagenet alpha=0.2 *"):
        edit(results, run.name, worse)
    assert changes(before, verdicts(results)) == {"A12": ("not reproduced", "")}
    assert verdicts.remarks["A12"].startswith("The mean gains are -0.5 to +1.0 points")
    assert verdicts.remarks["A12"].endswith("The claim fails for FedAvg+EWC (features).")


def test_an_incomplete_dataset_and_another_machines_times_are_no_evidence(
    verdicts, before, results
):
    def elsewhere(record):
        record["results"]["ewc"]["environment"]["threads"] = 2

    edit(results, "afcl dataset=cifar100 alpha=0.1 tasks=5 seed=0", elsewhere)
    note = "This copy of cifar100 has 200 images, not 60,000."
    edit(results, "fedae dataset=cifar100 seed=42", lambda r: r["data"]["notes"].append(note))
    after = verdicts(results)
    assert (after["A14"][1], after["F8"][1]) == ("239 of 240", "2 of 3")


def test_a_missing_folder_is_refused(verdicts, tmp_path):
    with pytest.raises(FclkitError, match="no folder"):
        verdicts(tmp_path / "none")

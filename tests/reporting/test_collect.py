import json

import numpy as np
import pytest

import fclkit
from fclkit import workbook
from fclkit.reporting import collect


def test_a_row_for_each_run_and_method_at_any_depth(stored, tmp_path):
    stored("afcl/a", 50)
    stored("deep/er/fedae/b", 70, kind="fedae", seed=3)
    stored(".ipynb_checkpoints/c")
    first, second = fclkit.results(str(tmp_path)).to_dict("records")
    wanted = {"run": "afcl/a", "label": "FedProx (features)", "alpha": 0.1, "fedprox.mu": 0.1}
    wanted |= {"accuracy": 50, "average_accuracy": 51, "retention": 52, "bytes_sent": 2e6}
    wanted |= {"budget": "full", "rounds": 5, "epochs": 2, "settings": "mu=0.1", "runtime_s": 4}
    assert {name: first[name] for name in wanted} == wanted
    assert (second["task_aware.local_first"], second["all_seen.local_first"]) == (77, 67)
    assert np.isnan([first["global_accuracy"], first["bytes_stored"], second["retention"]]).all()


def test_by_task(stored, tmp_path):
    stored("a", 50)
    frame = fclkit.results(tmp_path, by_task=True)
    columns = ["task", "average_accuracy", "retention", "cumulative_runtime_s"]
    np.testing.assert_array_equal(frame[columns], [[1, 90, np.nan, 1], [2, 51, 52, 4]])


def test_a_parameter_does_not_take_another_column(stored, tmp_path):
    stored("a", label="species", threads=9)
    (row,) = fclkit.results(tmp_path).to_dict("records")
    assert (row["parameters.label"], row["parameters.threads"], row["threads"]) == ("species", 9, 2)


def test_reads_what_the_workbook_saves(digits, tmp_path):
    p = workbook.parameters(dataset="digits", seed=0, output_dir=tmp_path)
    runs = {
        "afcl": fclkit.run(fclkit.Scenario.si_blurry(digits, tasks=2), "afcl"),
        "fedae": fclkit.run(fclkit.Scenario.private_classes(digits, tasks=2), "afcl"),
    }
    for notebook, run in runs.items():
        workbook.save(notebook, p, run)
    workbook.save("lemma1", p)
    assert list(fclkit.results(tmp_path).accuracy) == [
        run.results["afcl"]["accuracy"] for run in runs.values()
    ]


def test_missing_and_empty_folders(tmp_path):
    assert fclkit.results(tmp_path).empty
    with pytest.raises(fclkit.FclkitError, match=r"no folder .*typo"):
        fclkit.results(tmp_path / "typo")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:50], "damaged"),
        (lambda text: '{"accuracy": 0.9}', "not fclkit's"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: text.replace("[90, 51]", "[90]"), "damaged"),
        (lambda text: text.replace("[90, 51]", '[90, "high"]'), "damaged"),
        (lambda text: text.replace("4.0", "Infinity"), "damaged"),
        (lambda text: text.replace('"accuracy": 50', '"accuracy": true'), "damaged"),
        (lambda text: text.replace('"label"', '"evaluation": "later", "label"'), "later"),
        (lambda text: text.replace('"format": 1', '"format": 3'), "Upgrade"),
    ],
)
def test_a_bad_file_is_named_and_the_others_count(stored, tmp_path, spoil, cause):
    stored("good")
    bad = stored("bad")
    bad.write_text(spoil(bad.read_text()))
    with pytest.warns(UserWarning, match=f"bad/result.json.*{cause}"):
        assert list(fclkit.results(tmp_path).run) == ["good"]
    assert str(tmp_path) not in collect.scan(tmp_path).problems[0]


def test_a_failed_run_is_named(tmp_path):
    (tmp_path / "a.failed").mkdir()
    failure = {"format": 1, "notebook": "afcl", "parameters": {}, "error": "No card."}
    (tmp_path / "a.failed/failure.json").write_text(json.dumps(failure))
    with pytest.warns(UserWarning, match="a.failed failed: No card"):
        assert fclkit.results(tmp_path).empty

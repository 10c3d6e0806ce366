import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fclkit
from fclkit import catalog, tuning
from fclkit.metrics import EVALUATIONS

TUNABLE = [method for method in catalog.METHODS if tuning.candidates(method)]


def test_at_most_three_candidates_and_none_for_what_a_paper_fixes():
    assert {"fedprox", "ewc", "fedspace"} <= set(TUNABLE)
    for method in TUNABLE:
        assert 2 <= len(tuning.candidates(method)) <= 3
        fields = catalog.settings_of(catalog.METHODS[method])
        for tried in tuning.candidates(method):
            assert all(fields[name].metadata["source"] != "paper" for name in tried)
            assert catalog.check_settings({method: tried}, [method]) == {method: tried}


@pytest.mark.parametrize(
    ("full", "cut"), [((5, 50), (5, 5)), ((5, 2), (1, 1)), ((20, 1), (2, 1)), ((1, 1), (1, 1))]
)
def test_a_tenth_of_the_budget(full, cut):
    assert tuning.tenth(*full) == cut


def test_the_best_trial_wins_and_the_test_set_plays_no_part(digits, monkeypatch):
    monkeypatch.setitem(EVALUATIONS["fedae"].budgets, "full", (1, 10))
    tuned = tuning.tune(digits)
    assert tuned == tuning.tune(replace(digits, test_x=np.full_like(digits.test_x, np.nan)))
    for kind in ("afcl", "fedae"):
        assert list(tuned[kind]) == TUNABLE
        for entry in tuned[kind].values():
            best = max(trial["accuracy"] for trial in entry["trials"])
            assert {"settings": entry["settings"], "accuracy": best} in entry["trials"]
    assert len({trial["accuracy"] for trial in tuned["fedae"]["ewc"]["trials"]}) > 1


def test_the_committed_choices_come_from_todays_candidates():
    stored = json.loads(tuning.TUNED.read_text(encoding="utf-8"))["tuned"]
    assert "digits" in stored
    for kinds in stored.values():
        for kind, methods in kinds.items():
            assert list(methods) == TUNABLE
            for method, entry in methods.items():
                assert [trial["settings"] for trial in entry["trials"]] == tuning.candidates(method)
                budget = tuning.tenth(*EVALUATIONS[kind].budgets["full"])
                assert tuple(entry["budget"].values()) == budget


def test_a_run_uses_the_committed_choice_and_says_so(digits):
    scenario = fclkit.Scenario.si_blurry(digits)
    result = fclkit.run(scenario, "fedprox", budget=(1, 1)).results["fedprox"]
    assert result["settings"]["mu"] == catalog.tuned_settings("digits", "afcl", "fedprox")["mu"]
    assert result["setting_sources"]["mu"] == "tuned"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A tuned.json of the test's own, and a tuner that answers at once."""
    path = tmp_path / "tuned.json"
    path.write_text('{"format": 1, "tuned": {"mnist": {}}}', encoding="utf-8")
    monkeypatch.setattr(tuning, "TUNED", path)
    monkeypatch.setattr(tuning, "tune", lambda *_: {"afcl": {"fedprox": {"settings": {"mu": 2}}}})
    return path


def test_the_command_records_built_in_datasets_only(stored, digits, tmp_path, capsys):
    np.savez(tmp_path / "mine.npz", train_x=digits.train_x, train_y=digits.train_y)
    tuning.main([str(tmp_path / "mine.npz")])
    tuning.main(["digits"])
    assert capsys.readouterr().out == "afcl: fedprox.mu=2\n" * 2
    assert list(json.loads(stored.read_text(encoding="utf-8"))["tuned"]) == ["digits", "mnist"]


def test_the_command_reads_a_table_as_it_is_told(tmp_path, monkeypatch):
    table = {"ward": list("ab") * 10, "dose": np.arange(20) ** 2 / 7, "sick": list("nnyy") * 5}
    pd.DataFrame(table).to_csv(tmp_path / "mine.csv", index=False)
    tuned = []
    monkeypatch.setattr(tuning, "tune", lambda data, device: tuned.append(data) or {})
    tuning.main([str(tmp_path / "mine.csv"), "--label", "sick", "--ignore", "ward"])
    assert (tuned[0].classes.tolist(), tuned[0].columns) == (["n", "y"], ("dose",))


def test_the_command_leaves_a_newer_file_alone(stored, capsys):
    stored.write_text('{"format": 2}', encoding="utf-8")
    with pytest.raises(SystemExit):
        tuning.main(["digits"])
    assert "Upgrade fclkit" in capsys.readouterr().err
    assert stored.read_text(encoding="utf-8") == '{"format": 2}'

import inspect
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import fclkit
from fclkit import catalog, tuning


class Hill(fclkit.Method):
    """Right on more rows the nearer `step` is to 100, and with `kind` "b". Flat below 1."""

    candidates = {"step": [0.01, 0.1, 1, 10, 100, 1000, 10_000], "kind": ["a", "c", "b"]}  # noqa: RUF012

    def __init__(self, step=0.01, kind="a"):
        self.known = 8 - 2 * abs(round(np.log10(max(step, 1))) - 2) + (kind == "b")

    def start(self, setup):
        self.means = torch.zeros(setup.classes, setup.width, device=setup.device)

    def client_step(self, clients, round):
        return [torch.zeros_like(self.means).index_add(0, c.y, c.x) for c in clients]

    def server_step(self, uploads, round):
        self.means += sum(uploads)

    def scores(self, x, client=None):
        scores = x @ torch.nn.functional.normalize(self.means).T
        return scores.cpu() * (torch.arange(10) < self.known)


def test_the_search_crosses_a_plateau_and_stops_past_the_top(digits):
    entry = tuning.tune(fclkit.Scenario.si_blurry(digits.validation(), tasks=1), Hill)
    assert entry["settings"] == {"step": 100, "kind": "b"}
    assert max(trial["settings"]["step"] for trial in entry["trials"]) == 1000


def test_a_users_method_is_tuned_by_the_same_command_without_the_test_set(
    digits, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    source = f"import fclkit, torch, numpy as np\n{inspect.getsource(Hill)}"
    (tmp_path / "mine.py").write_text(source, encoding="utf-8")
    blind = replace(digits, test_x=np.full_like(digits.test_x, np.nan))
    monkeypatch.setattr(tuning, "load", lambda *_, **__: blind)
    before = tuning.TUNED.read_bytes()
    tuning.main(["digits", "--methods", "mine.py:Hill", "--scenario", "bench"])
    assert capsys.readouterr().out == "bench: Hill.step=100 Hill.kind=b\n"
    assert tuning.TUNED.read_bytes() == before


def test_a_method_without_candidates_is_told_how_to_get_some(digits):
    with pytest.raises(fclkit.FclkitError, match="candidates = "):
        tuning.tune(fclkit.Scenario.si_blurry(digits), "afcl")


def test_each_committed_choice_is_the_best_trial_and_at_no_edge_of_the_search():
    stored = json.loads(tuning.TUNED.read_text(encoding="utf-8"))["tuned"]
    entries = [
        item for kinds in stored.values() for each in kinds.values() for item in each.items()
    ]
    assert {"fedavg", "glfc"} <= dict(entries).keys()
    for method, entry in entries:
        best = max(trial["accuracy"] for trial in entry["trials"])
        assert {"settings": entry["settings"], "accuracy": best} in entry["trials"]
        for name, value in entry["settings"].items() if "-paper" not in method else ():
            tried = [trial["settings"][name] for trial in entry["trials"]]
            if name not in ("mask", "hidden"):
                assert (value == 0 or min(tried) < value) and value < max(tried), (method, name)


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
    monkeypatch.setattr(tuning, "tune", lambda *_, **__: {"settings": {"mu": 2}})
    return path


def test_the_command_records_built_in_datasets_only(stored, digits, tmp_path, capsys):
    np.savez(tmp_path / "mine.npz", train_x=digits.train_x, train_y=digits.train_y)
    for dataset in (str(tmp_path / "mine.npz"), "digits"):
        tuning.main([dataset, "--methods=fedprox", "--scenario=afcl"])
    assert capsys.readouterr().out == "afcl: fedprox.mu=2\n" * 2
    assert list(json.loads(stored.read_text(encoding="utf-8"))["tuned"]) == ["mnist", "digits"]


def test_the_command_reads_a_table_as_it_is_told(tmp_path, monkeypatch):
    table = {"ward": list("ab") * 10, "dose": np.arange(20) ** 2 / 7, "sick": list("nnyy") * 5}
    pd.DataFrame(table).to_csv(tmp_path / "mine.csv", index=False)
    tuned = []
    monkeypatch.setattr(
        tuning, "tune", lambda scenario, *_, **__: tuned.append(scenario.data) or {"settings": {}}
    )
    tuning.main([str(tmp_path / "mine.csv"), "--label", "sick", "--ignore", "ward"])
    assert (tuned[0].classes.tolist(), tuned[0].columns) == (["n", "y"], ("dose",))


def test_the_command_leaves_a_newer_file_alone(stored, capsys):
    stored.write_text('{"format": 2}', encoding="utf-8")
    with pytest.raises(SystemExit):
        tuning.main(["digits"])
    assert "Upgrade fclkit" in capsys.readouterr().err
    assert stored.read_text(encoding="utf-8") == '{"format": 2}'

"""`python -m fclkit.tuning`."""

import json
from pathlib import Path

import pandas as pd
import pytest

import fclkit
from fclkit import Scenario, tuning

HILL = f"{Path(__file__).parent / 'experiment' / 'test_search.py'}:Hill"


def test_it_prints_its_choice_and_writes_nothing_unless_told(tmp_path, monkeypatch, capsys):
    def files():
        found = [*Path(fclkit.__file__).parent.rglob("*.json"), *Path().iterdir()]
        return {path: path.stat().st_mtime_ns for path in found}

    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    before = files()
    tuning.main(["digits", "--methods", HILL, "--scenario", "bench", "--epochs", "1"])
    assert capsys.readouterr().out == "bench: Hill.step=100 Hill.kind=b\n"
    assert files() == before


@pytest.mark.parametrize("how", [["--alpha", "0.05"], ["alpha=0.05"], ["--split", "split.json"]])
def test_it_makes_the_search_of_the_run_that_its_parameters_describe(
    how, digits, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    scenario = Scenario.class_incremental(digits, 5, alpha=0.05, class_order=1993)
    scenario.save("split.json")
    options = "--scenario bench --methods fedavg --rounds 1 --trials 2 --out found.json"
    tuning.main(["digits", *how, *options.split()])
    (found,) = json.loads(Path("found.json").read_text(encoding="utf-8"))["searches"]
    run = fclkit.run(scenario, "fedavg", rounds=1, trials=2)
    assert found["trials"] == run.results["fedavg"]["search"]["trials"]


def test_a_choice_on_a_table_is_made_for_each_seed_and_names_it(digits, tmp_path, capsys):
    table = pd.DataFrame(digits.test_x).add_prefix("x").assign(digit=digits.test_y, ward="a")
    table.to_csv(tmp_path / "a, b.csv", index=False)
    options = "--label digit --ignore ward,x1 --scenario afcl --seed 0,1 Hill.kind=a"
    tuning.main([str(tmp_path / "a, b.csv"), "--methods", HILL, *options.split()])
    assert capsys.readouterr().out == "afcl: seed=0 Hill.step=100\nafcl: seed=1 Hill.step=100\n"


def test_a_method_without_candidates_is_told_how_to_get_some(capsys):
    with pytest.raises(SystemExit):
        tuning.main(["digits", "--methods", "afcl", "--scenario", "fedae"])
    assert "candidates = " in capsys.readouterr().err

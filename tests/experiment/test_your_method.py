"""Runs the code of docs/your-method.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fclkit

PAGE = (Path(__file__).parents[2] / "docs" / "your-method.md").read_text(encoding="utf-8")
METHOD, WALK, PLAIN_RUN = re.findall(r"```python\n(.*?)```", PAGE, flags=re.DOTALL)


@pytest.fixture(autouse=True)
def my_file(tmp_path, monkeypatch):
    (tmp_path / "my_file.py").write_text(METHOD, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def test_the_walk_from_a_blank_notebook_to_a_table_a_verdict_and_a_figure(capsys):
    lines = [sum(map(bool, cell.splitlines())) for cell in (METHOD, WALK)]
    assert lines[0] <= 30 and lines[1] <= 15
    plt.switch_backend("agg")
    plt.close("all")
    exec(METHOD + WALK, page := {"__name__": "__main__"})
    results, printed = page["results"], capsys.readouterr().out
    assert len(results) == 6 * 3 * 3
    assert results.query("method == 'afcl'").accuracy.nunique() == 1
    ours = results.query("method == 'Replay' and alpha == 0.1").accuracy
    (row,) = [line for line in printed.splitlines() if line.startswith("Replay")]
    assert re.search(rf"{ours.mean():.2f} \S+ {ours.std():.2f}", row)
    assert r"\textbf{" in printed
    assert len(re.findall("is higher|told apart", printed)) == 3
    assert len(plt.gca().containers) == 6


def test_the_class_incremental_run():
    exec(PLAIN_RUN, page := {})
    results = page["run"].results
    assert (page["scenario"].tasks, page["scenario"].clients) == (5, 1)
    assert results["Replay"]["accuracy"] > results["fedavg-paper"]["accuracy"] + 15


@pytest.mark.parametrize("split", [fclkit.Scenario.si_blurry, fclkit.Scenario.private_classes])
def test_the_methods_memory_helps_in_both_scenarios(digits, split):
    def result(memory):
        settings = {"MyMethod": {"memory": memory}}
        run = fclkit.run(
            split(digits), "my_file.py:MyMethod", settings=settings, budget=(2, 3), trials=0
        )
        return run.results["Replay"]

    without, replaying = result(0), result(50)
    assert replaying["accuracy"] > without["accuracy"] + 5

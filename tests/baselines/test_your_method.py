"""Runs the code of docs/your-method.md."""

import re
from pathlib import Path

import pytest

import fclkit

PAGE = (Path(__file__).parents[2] / "docs" / "your-method.md").read_text(encoding="utf-8")
METHOD, PLAIN_RUN = re.findall(r"```python\n(.*?)```", PAGE, flags=re.DOTALL)


@pytest.fixture(autouse=True)
def my_file(tmp_path, monkeypatch):
    (tmp_path / "my_file.py").write_text(METHOD, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def test_the_class_incremental_run():
    exec(PLAIN_RUN, page := {})
    results = page["run"].results
    assert (page["scenario"].tasks, page["scenario"].clients) == (5, 1)
    assert results["Replay"]["accuracy"] > results["fedavg"]["accuracy"] + 15


@pytest.mark.parametrize("split", [fclkit.Scenario.si_blurry, fclkit.Scenario.private_classes])
def test_the_methods_memory_helps_in_both_scenarios(digits, split):
    def result(memory):
        settings = {"MyMethod": {"memory": memory}}
        run = fclkit.run(split(digits), "my_file.py:MyMethod", settings=settings, budget=(2, 3))
        return run.results["Replay"]

    without, replaying = result(0), result(50)
    assert replaying["accuracy"] > without["accuracy"] + 5
    assert replaying["bytes_stored"] > without["bytes_stored"]

"""The AFCL notebooks away from their defaults, which are all that nbval runs."""

import json
import symtable

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import fclkit
from fclkit import workbook
from fclkit.reporting import notebooks
from fclkit.reporting.parameters import DEFAULTS

NAMES = [
    "start",
    "lemma1",
    "lemma2",
    "lemma3",
    "theorem1",
    "theorem2",
    "partitions",
    "afcl",
    "bench",
]


def code(name):
    cells = json.loads(notebooks.find(name).text)["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


@pytest.fixture
def findings(monkeypatch):
    """Runs a notebook's cells in this process, which spares a kernel and all drawing."""
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))

    def run(name, **given):
        found, scope = [], {}
        monkeypatch.setattr(workbook, "finding", found.append)
        defaults, *cells = code(name)
        exec(defaults, scope)
        assert given.keys() <= {*DEFAULTS[name], "output_dir"}
        scope |= given
        with plt.rc_context(), pd.option_context("display.max_colwidth", 50):
            for cell in cells:
                exec(cell, scope)
        return " ".join(found)

    return run


@pytest.mark.parametrize("name", NAMES)
def test_a_table_of_two_easy_classes_with_its_own_clients_and_tasks(findings, name, tmp_path):
    generator, row = np.random.default_rng(0), np.arange(80)
    table = pd.DataFrame(generator.normal(size=(80, 4)) + 9 * np.eye(4)[row % 2], columns=[*"abcd"])
    table["species"] = np.where(row % 2, "cat", "dog")
    table["client"], table["task"] = row // 2 % 2, row // 40
    table.to_csv(tmp_path / "pets.csv", index=False)
    assert findings(name, dataset=tmp_path / "pets.csv", label="species")


@pytest.mark.parametrize(("name", "given"), [("start", {"tasks": 1}), ("theorem2", {})])
def test_classes_that_are_in_one_part_alone(findings, name, given, tmp_path):
    generator, path = np.random.default_rng(0), tmp_path / "mine.npz"
    train_y, test_y = np.array([*"ab" * 20, "rare"]), np.array([*"ab" * 4, "new"])
    train_x, test_x = generator.normal(size=(41, 3)), generator.normal(size=(9, 3))
    np.savez(path, train_x=train_x, train_y=train_y, test_x=test_x, test_y=test_y)
    assert findings(name, dataset=path, **given)


def test_baselines_that_learn_little_are_a_result_and_not_a_failure(findings):
    assert "FedAvg" in findings("afcl", tasks=1, clients=30, alpha=1e-4)


def test_a_method_that_has_settings_runs_without_being_named(findings, digits, tmp_path):
    path = tmp_path / "mine.npz"
    np.savez(path, train_x=digits.train_x[:200], train_y=digits.train_y[:200])
    found = findings("afcl", dataset=path, budget="quick", settings={"fedprox": {"mu": 1}})
    assert "FedProx" in found
    assert "FedAvg" not in found


@pytest.mark.parametrize("name", DEFAULTS)
def test_no_cell_overwrites_a_parameter(name):
    """Or the next run would take that variable for the parameter."""
    symbols = symtable.symtable("\n".join(code(name)[1:]), name, "exec").get_symbols()
    bound = {one.get_name() for one in symbols if one.is_assigned() or one.is_imported()}
    assert not bound & DEFAULTS[name].keys()


@pytest.mark.parametrize("kind", ["si_blurry", "private_classes"])
def test_the_benchmark_runs_a_saved_split_and_stores_no_path(findings, digits, tmp_path, kind):
    getattr(fclkit.Scenario, kind)(digits, tasks=2, clients=2).save(tmp_path / "split.json")
    given = {"split": str(tmp_path / "split.json"), "output_dir": tmp_path, "methods": ["afcl"]}
    assert "2 tasks of 2 clients" in findings("bench", **given)
    (run,) = fclkit.results(tmp_path).itertuples()
    assert (run.split, run.clients) == ("split.json", 2)
    assert np.isfinite(run.forgetting) == (kind == "si_blurry")  # the other's tasks share classes

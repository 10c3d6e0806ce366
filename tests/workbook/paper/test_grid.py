import json
import shlex
from collections import Counter

import pandas as pd
import pytest

from fclkit import FclkitError
from fclkit.reporting import notebooks, sweep
from fclkit.workbook.paper import grid, overview, running, stored


def test_the_grid_is_the_papers():
    afcl = grid.select(["experiment=afcl", "methods=afcl-recursive"])
    assert len(afcl) == 3 * 2 * 2 * 3
    assert {c.alpha for c in afcl if c.dataset == "imagenet-r"} == {0.5, 1.0}
    assert {c.alpha for c in afcl if c.dataset != "imagenet-r"} == {0.1, 0.2}
    fedae = grid.select(["experiment=fedae", "part=features", "methods=[fedae,baselines]"])
    assert {c.seed for c in fedae} == {42, 1999, 2002}
    reduced = {(c.dataset, c.method) for c in fedae if c.epochs == 5}
    assert reduced == {(name, method) for name in ("mnist", "cifar10") for method in grid.BASELINES}


def test_numbers_may_be_written_either_way():
    assert grid.select(["alpha=1"]) == grid.select(["alpha=1.0"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["mnist"], "as in dataset=mnist"),
        (["datset=mnist"], "dataset"),
        (["seed=7"], "1999"),
        (["dataset=mnist", "experiment=afcl"], "No cell"),
    ],
)
def test_a_wrong_part_is_refused(words, message):
    with pytest.raises(FclkitError, match=message):
        grid.select(words)


def test_every_cell_is_a_run_that_the_notebooks_take():
    cells = [cell for cell in grid.select(["seed=0,42"]) if cell.tasks != 10]
    jobs = running.jobs(cells)
    assert sum(len(job.given["methods"]) for job in jobs) == len(cells)


@pytest.mark.parametrize("edit", ["blurry = 0\nmissing = 'indicate'", "methods = ["])
def test_a_saved_edit_changes_neither_what_is_found_nor_what_runs(tmp_path, monkeypatch, edit):
    cells = grid.select(["experiment=afcl", "dataset=cifar100", "seed=0", "methods=afcl"])
    found, jobs = list(stored.find(notebooks.COMMITTED, cells)), running.jobs(cells)
    content = json.loads(notebooks.workbook()["afcl"].read_bytes())
    (cell,) = (each for each in content["cells"] if "parameters" in str(each["metadata"]))
    cell["source"] = f"{edit}\noutput_dir = None"
    (tmp_path / "07_afcl.ipynb").write_text(json.dumps(content), encoding="utf-8")
    monkeypatch.setattr(notebooks, "HOME", tmp_path)
    assert list(stored.find(notebooks.COMMITTED, cells)) == found != []
    assert running.jobs(cells) == jobs
    if "blurry" in edit:
        assert sweep.from_shell(["afcl"])[0].parameters["blurry"] == 0


def test_the_commands_in_the_index_cover_the_grid_once():
    rows = overview.planned(pd.DataFrame())
    parts = [grid.select(shlex.split(row.command)[2:-1]) for row in rows]
    assert Counter(cell for part in parts for cell in part) == Counter(grid.cells())
    assert {row.done for row in rows} == {0}

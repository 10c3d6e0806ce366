"""result.json as fclkit 0.1 and 0.2 wrote it."""

import json
import shutil
from pathlib import Path

import pytest

import fclkit
from fclkit import workbook
from fclkit.reporting import records
from fclkit.reporting.index import build_index
from fclkit.reporting.notebooks import COMMITTED
from fclkit.workbook.paper.stored import evidence

RELEASED = Path(__file__).parents[1] / "released"


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    return new == old


def test_every_old_file_opens_whole():
    paths = [*RELEASED.rglob("result.json"), *COMMITTED.rglob("result.json")]
    assert len(paths) > 50
    for path in paths:
        assert holds(records.read(path), json.loads(path.read_bytes()) | {"format": records.FORMAT})


def test_the_grid_finds_the_committed_results_of_the_papers():
    assert sum(cell.experiment != "bench" for cell in evidence()) >= 438


@pytest.mark.parametrize("name", ["afcl", "fedae"])
def test_an_old_result_gets_the_identity_that_it_would_get_today(name):
    data = fclkit.load("digits", classes=4, per_class=10)
    run = fclkit.run(fclkit.Scenario.load(RELEASED / f"{name}.scenario.json", data))
    then = records.read(RELEASED / name / "result.json")["results"]["afcl"]["identity"]
    now = run.results["afcl"]["identity"]
    assert then | {"exact": now["exact"], "code": now["code"]} == now


def test_a_new_method_joins_an_old_run_and_is_compared_with_it(tmp_path):
    old = records.read(RELEASED / "afcl/result.json")
    folder = tmp_path / "afcl/digits_tasks=2_clients=2_seed=0_classes=4_per_class=10"
    shutil.copytree(RELEASED / "afcl", folder)
    p = workbook.parameters(**old["parameters"] | {"methods": ["joint"]}, output_dir=tmp_path)
    scenario = fclkit.Scenario.load(RELEASED / "afcl.scenario.json", workbook.load(p))
    workbook.save("afcl", p, fclkit.run(scenario, "joint"))
    assert records.read(folder / "result.json")["results"]["afcl"] == old["results"]["afcl"]
    (row,) = fclkit.compare(fclkit.results(tmp_path), "afcl", "joint").itertuples()
    assert (row.difference, row.covers) == (0, "seeds alone")


def test_a_verdict_without_rows_is_about_these_test_rows_alone(stored, tmp_path, drawn):
    for seed in range(3):
        stored(f"a{seed}", 50, method="afcl", seed=seed)
        stored(f"b{seed}", 50.3, method="lda", seed=seed)
    results = fclkit.results(tmp_path)
    assert fclkit.compare(results, "afcl", "lda").verdict[0] == "lda is higher on these test rows"
    build_index(tmp_path)
    assert "by seed alone" in (tmp_path / "tables/afcl_digits_scores.tex").read_text("utf-8")

import json
import os
import signal

import pytest
from typer.testing import CliRunner

from fclkit import FclkitError
from fclkit.cli import app
from fclkit.reporting import runner
from fclkit.workbook.paper import grid, reproduce, running, stored


@pytest.fixture
def committed(ran, small_grid, tmp_path):
    running.run(small_grid, tmp_path / "paper")
    stored.index(tmp_path / "paper")
    return tmp_path / "paper"


@pytest.fixture
def command(committed, tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    arguments = ["reproduce", "--against", str(committed), "--out", str(tmp_path / "local")]
    return lambda *words: CliRunner().invoke(app, [*arguments, *words], catch_exceptions=False)


def alter(root, change, seed=0):
    (path,) = root.glob(f"afcl/*seed={seed}/result.json")
    record = json.loads(path.read_text(encoding="utf-8"))
    change(record["results"])
    path.write_text(json.dumps(record), encoding="utf-8")


def test_a_notebook_agrees_and_leaves_the_cache_alone(command, monkeypatch, empty_cache, tmp_path):
    monkeypatch.setattr(reproduce, "run_all", runner.run_all)
    done = command()
    assert done.exit_code == 0, done.output
    assert "2 of 2 results agree" in done.output
    assert {"yours", "ours", "difference", "tolerance"} <= set(done.output.split())
    assert len(list((tmp_path / "local").glob("afcl/*/report.html"))) == 1
    assert os.environ["FCLKIT_CACHE"] == str(empty_cache)
    assert not list(empty_cache.rglob("*.safetensors"))


@pytest.mark.parametrize(
    "change",
    [
        lambda results: results["afcl"].update(accuracy=results["afcl"]["accuracy"] + 0.1),
        lambda results: results["ncm"]["accuracy_matrix"][1].__setitem__(0, 1.0),
        lambda results: results["ncm"]["retention"].__setitem__(2, None),
    ],
)
def test_an_altered_result_fails_though_the_index_follows_it(command, committed, change):
    assert command().exit_code == 0
    alter(committed, change)
    stored.index(committed)
    done = command()
    assert done.exit_code == 1
    assert "DIFFERS" in done.output
    assert "1 of 2 results agree" in done.output


def test_a_metric_that_our_result_predates_is_not_compared(command, committed):
    alter(committed, lambda results: results["ncm"].pop("retention"))
    stored.index(committed)
    assert command().exit_code == 0


def test_an_altered_result_outside_the_slice_fails_too(command, committed):
    alter(committed, lambda results: results["afcl"].update(accuracy=99), seed=1)
    done = command()
    assert done.exit_code == 1
    assert "afcl_digits_scores.csv" in done.output


def test_a_failed_run_is_not_taken_from_an_earlier_one(command, monkeypatch):
    assert command().exit_code == 0
    monkeypatch.setattr(reproduce, "run_all", lambda *args, **options: 1)
    assert command().exit_code == 1


def test_the_default_slice_must_be_whole_and_a_chosen_one_need_not(command, committed):
    alter(committed, lambda results: results.pop("ncm"))
    stored.index(committed)
    with pytest.raises(FclkitError, match="no result of ncm"):
        command()
    done = command("seed=0")
    assert done.exit_code == 0
    assert "Leaving out 1 of 2" in done.output


def test_it_never_writes_among_the_results_that_it_checks(committed):
    with pytest.raises(FclkitError, match="--out"):
        reproduce.reproduce([], committed, committed / "new")


def test_it_takes_the_settings_that_were_chosen_and_does_not_search_again(committed, command):
    def as_if_tuned(results):
        results["afcl"].update(settings={"gamma": 1e4}, setting_sources={"gamma": "tuned"})

    alter(committed, as_if_tuned)
    stored.index(committed)
    cells = grid.select(["seed=0"])
    (job,) = running.jobs(cells, like=stored.find(committed, cells))
    assert (job.given["settings"], job.given["trials"]) == ({"afcl": {"gamma": 1e4}}, 0)
    assert "DIFFERS" in command().output

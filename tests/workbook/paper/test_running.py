import json
from dataclasses import replace

import pytest
import torch

import fclkit
from fclkit.reporting import records
from fclkit.workbook.paper import grid, running, stored


def edit(root, change, seed=0):
    (path,) = root.glob(f"afcl/*seed={seed}/result.json")
    record = json.loads(path.read_text(encoding="utf-8"))
    change(record)
    path.write_text(json.dumps(record), encoding="utf-8")


def test_it_skips_method_by_method(ran, small_grid, tmp_path):
    running.run(grid.select(["seed=0", "methods=ncm"]), tmp_path)
    for _ in range(2):
        running.run(small_grid, tmp_path)
    assert ran == [(0, ["ncm"]), (0, ["afcl"]), (1, ["afcl", "ncm"])]
    assert len(list(tmp_path.rglob("result.json"))) == 2


def test_a_stale_result_is_listed_and_rerun_only_on_request(ran, small_grid, tmp_path, capsys):
    running.run(small_grid, tmp_path)
    edit(tmp_path, lambda record: record["results"]["ncm"]["identity"].update(code="0"))
    running.run(small_grid, tmp_path)
    assert "seed=0: ncm\n" in capsys.readouterr().out
    assert len(ran) == 2
    for _ in range(2):
        running.run(small_grid, tmp_path, stale=True)
    assert ran[2:] == [(0, ["ncm"])]


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record["parameters"].update(gamma=2),
        lambda record: record["parameters"].update(classes=5),
        lambda record: record["parameters"].update(evaluate="validation"),
        lambda record: record["results"]["afcl"]["identity"].update(settings={"model": "resnet18"}),
        lambda record: record["data"].update(from_file=True),
        lambda record: record["results"]["afcl"]["budget"].update(name="quick", epochs=2),
        lambda record: record["results"]["afcl"]["identity"].update(settings={"gamma": 2}),
    ],
)
def test_another_run_does_not_fill_a_cell(ran, small_grid, tmp_path, change):
    running.run(small_grid[:1], tmp_path)
    assert list(stored.find(tmp_path, small_grid)) == small_grid[:1]
    edit(tmp_path, change)
    assert not stored.find(tmp_path, small_grid)


def test_a_run_from_python_fills_a_cell_only_with_the_very_data(digits, tmp_path):
    cells = [grid.Cell("bench", "digits", "afcl", 0, 0.5, tasks=2)]
    for data in (
        replace(digits, train_x=digits.train_x + 1),
        fclkit.load("digits", per_class=20),
        digits.validation(),
        digits,
    ):
        assert not stored.find(tmp_path, cells)
        run = fclkit.run(fclkit.Scenario.class_incremental(data, 2, class_order=1993))
        records.store(tmp_path, records.of_run(run))
    (rows,) = stored.find(tmp_path, cells).values()
    assert rows.accuracy.iloc[-1] == run.results["afcl"]["accuracy"]


def test_a_cell_with_fewer_epochs_takes_those_alone(ran, small_grid, tmp_path):
    running.run(small_grid[:1], tmp_path)
    edit(
        tmp_path,
        lambda r: r["results"]["afcl"].update(budget={"name": "custom", "rounds": 5, "epochs": 5}),
    )
    cells = [replace(small_grid[0], epochs=epochs) for epochs in (None, 5, 6)]
    assert list(stored.find(tmp_path, cells)) == cells[1:2]


def test_a_dry_run_says_what_is_missing_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FCLKIT_DATA", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    (tmp_path / "cifar10" / "train").mkdir(parents=True)
    cells = grid.select(["dataset=mnist,cifar10", "seed=42", "methods=ewc"])
    running.run(cells, tmp_path / "out", dry_run=True)
    out = capsys.readouterr().out
    assert "1 results. The dataset mnist is missing" in out
    assert "2 results. part=end-to-end needs a CUDA card" in out  # which no download would mend
    assert "run fedae dataset=cifar10 seed=42 epochs=5" in out
    assert "To do: 1 results" in out
    assert not (tmp_path / "out").exists()


def test_the_index_says_what_is_not_run(ran, small_grid, tmp_path):
    running.run(small_grid[:1], tmp_path)
    stored.index(tmp_path)
    for name in ("README.md", "index.html"):
        lines = (tmp_path / name).read_text(encoding="utf-8").splitlines()
        assert any("1 of 2" in line and "methods=afcl --download" in line for line in lines)
        assert any("not run" in line and "methods=ncm --download" in line for line in lines)
    (tmp_path / stored.MARK).unlink()
    assert "fclkit paper" not in stored.index(tmp_path).read_text(encoding="utf-8")

import json
import subprocess
import sys
from pathlib import Path

import pytest

from fclkit import cli
from fclkit.reporting import notebooks, pools

# The shape of an experiment notebook, without the seconds that torch takes to import.
PARAMETERS = """
dataset = "digits"
alpha = 0.1
methods = ["afcl"]
device = "auto"
output_dir = None
"""
EXPERIMENT = """
import sys
from pathlib import Path
from fclkit import workbook
from fclkit.reporting import records

p = workbook.parameters(dataset=dataset, alpha=alpha, output_dir=output_dir)
print("half" + "way", file=sys.stderr)
workbook.finding(f"Twice alpha is {2 * p.alpha}.")
record = records.new("experiment", vars(p) | {"methods": methods})
blank = dict.fromkeys(["data", "split", "method", "code", "settings", "budget", "seed"])
rest = {"identity": blank, "environment": {}, "budget": {"epochs": None}}
record["data"] = {"backbone": "pixels"}
record["results"] = {method: {"label": method.upper()} | rest for method in methods}
_ = records.store(Path(output_dir), record)
"""


@pytest.fixture
def fclkit(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["fclkit", *words])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, capsys.readouterr().err

    return call


@pytest.fixture
def small_workbook(write_notebook, monkeypatch):
    write_notebook("home/07_experiment.ipynb", PARAMETERS, EXPERIMENT)
    monkeypatch.setattr(notebooks, "HOME", Path("home"))
    monkeypatch.setattr(cli, "index", lambda folder: None)  # these results are not real ones


def read(path):
    return Path(path).read_text(encoding="utf-8")


def test_a_sweep_is_reported_resumed_and_joined(fclkit, small_workbook):
    first, second = (f"reports/local/experiment/digits_alpha={alpha}" for alpha in (0.1, 0.2))
    status, stderr = fclkit("run")
    assert status == 0
    assert "halfway" in stderr
    assert "Twice alpha is 0.2." in read(f"{first}/report.html")
    for saved in Path(first).iterdir():
        assert "halfway" not in read(saved)
        assert "fclkit-" not in read(saved)  # the scratch folder

    status, stderr = fclkit("run", "experiment", "alpha=0.1,0.2")
    assert (status, stderr.count("halfway")) == (0, 1)
    assert "Skipping 1 of 2" in stderr
    assert "Twice alpha is 0.4." in read(f"{second}/report.html")
    assert fclkit("run", "--force")[1].count("halfway") == 1

    assert fclkit("run", "methods=joint")[0] == 0
    assert list(json.loads(read(f"{first}/result.json"))["results"]) == ["afcl", "joint"]
    assert "<b>AFCL</b>" in read(f"{first}/report.html")


def test_a_failed_run_stops_no_other_and_never_looks_finished(fclkit, write_notebook):
    cell = """
import os, sys
from fclkit import FclkitError, workbook
workbook.save("copied", workbook.parameters(output_dir=output_dir))
if not os.path.exists("mended"):
    if how == "refuses": raise FclkitError("Too few rows. Add some.")
    if how == "raises": 1 / 0
    if how == "exits": sys.exit(0)
    if how == "dies": os._exit(1)
"""
    notebook = write_notebook("mine.ipynb", 'how = ""\noutput_dir = None', cell, "pass")
    status, stderr = fclkit("run", notebook, "how=refuses,raises,exits,dies,works", "--jobs", "2")
    assert status == 1
    assert "Traceback" not in stderr
    for message in ("\nToo few rows. Add some.\n", "ZeroDivision", "exited", "died", "4 of 5"):
        assert stderr.count(message) == 1
    root = Path("reports/local")
    assert [path.parent.name for path in root.rglob("result.json")] == ["how=works"]
    assert [path.parent.name for path in root.rglob("report.html")] == ["how=works"]
    assert "Too few rows" in read(root / "index.html")

    Path("mended").touch()
    (mine := root / "mine/how=refuses.failed/notes.txt").touch()
    assert fclkit("run", notebook, "how=refuses")[0] == 0
    assert "Too few rows" not in read(root / "index.html")
    assert mine.exists()


def test_a_keyword_of_load_that_nothing_can_read_fails_the_run(fclkit, write_notebook):
    status, stderr = fclkit("run", write_notebook("mine.ipynb", "dataset = 'imdb'"), "ignore=a")
    assert status == 1
    assert "Unknown parameter 'ignore'" in stderr


def test_the_kernel_is_this_interpreter_in_the_callers_folder(
    fclkit, write_notebook, tmp_path, monkeypatch
):
    spec = tmp_path / "jupyter/kernels/python3/kernel.json"
    spec.parent.mkdir(parents=True)
    spec.write_text('{"argv": ["no-such-python"], "display_name": ""}', encoding="utf-8")
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    cell = "import sys, pathlib\npathlib.Path('which').write_text(sys.executable, 'utf-8')"
    notebook = write_notebook("deep/My {a} α.ipynb", "x = 1", cell)
    assert fclkit("run", notebook, "--out", "{out} x")[0] == 0
    assert read("which") == sys.executable
    assert len(list(Path("{out} x").glob("*/x=1/report.html"))) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "experimnt"], "Did you mean 'experiment'"),
        (["run", "aplha=1"], "Did you mean 'alpha'"),
        (["run", str(notebooks.HOME / "07_afcl.ipynb"), "device=cuda:63"], "device=cpu"),
        (["run", "--out", "home/07_experiment.ipynb"], "is a file"),
        (["run", "--jobs", "2", "--scheduler", "x"], "Drop --jobs"),
        (["run", "--scheduler", "nonsense://127.0.0.1:1"], "No Dask scheduler"),
        (["init", "home/07_experiment.ipynb"], "is a file"),
    ],
)
def test_a_mistake_is_one_line_before_any_kernel(
    fclkit, small_workbook, monkeypatch, words, message
):
    monkeypatch.delattr(pools, "execute")
    status, stderr = fclkit(*words)
    assert (status, len(stderr.splitlines())) == (1, 1)
    assert message in stderr


def test_init_copies_the_workbook_and_keeps_edits(fclkit):
    assert fclkit("init", "mine")[0] == 0
    copies = sorted(Path("mine").iterdir())
    assert [read(copy) for copy in copies] == [*map(read, notebooks.workbook().values())] != []
    copies[0].write_text("edited", encoding="utf-8")
    assert "Kept your" in fclkit("init", "mine")[1]
    assert read(copies[0]) == "edited"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "fclkit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pandas", "papermill", "nbformat", "IPython"}

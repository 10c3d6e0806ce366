"""What must be true of reports/paper, however much of the grid it holds."""

import shutil
import subprocess

import pytest

from fclkit.reporting import collect, index
from fclkit.reporting.notebooks import COMMITTED
from fclkit.workbook import claims
from fclkit.workbook.paper import grid, overview, reproduce, stored


def test_every_result_can_be_read_and_is_in_the_index():
    runs = collect.scan(COMMITTED)
    assert runs.folders
    assert not runs.problems
    assert not index.outdated(COMMITTED), "Run `fclkit index reports/paper`."


def test_the_front_page_has_the_verdicts_of_the_claims_notebook():
    front = (COMMITTED / "README.md").read_text(encoding="utf-8")
    verdicts = claims.judge(claims.Evidence())
    for key in (key for paper in overview.PAPERS.values() for key in paper.keys):
        assert f"<sub>{key}</sub> | **{verdicts[key].verdict.capitalize()}" in front


@pytest.mark.parametrize("runs", ["nothing", "fedae/mnist*seed=42", "afcl/cifar100*5_seed=0"])
def test_a_grid_that_has_only_begun_has_a_front_page_too(tmp_path, undrawn, runs):
    for folder in COMMITTED.glob(runs):
        shutil.copytree(folder, tmp_path / folder.relative_to(COMMITTED))
    stored.mark(tmp_path)
    assert "Of 5 claims that experiments can test" in stored.index(tmp_path).read_text("utf-8")


def test_the_default_slice_of_reproduce_is_committed():
    cells = grid.select(reproduce.DEFAULT)
    assert list(stored.find(COMMITTED, cells)) == cells


def test_the_reports_stay_small():
    top = COMMITTED.parents[1]
    if not (shutil.which("git") and (top / ".git").exists()):
        pytest.skip("needs a git checkout")
    names = subprocess.check_output(["git", "ls-files", "-z", "reports"], cwd=top, text=True)
    files = [top / name for name in names.split("\0")]
    assert sum(path.stat().st_size for path in files if path.is_file()) < 25e6
    assert (COMMITTED / "README.md").stat().st_size < 500_000  # GitHub cuts off the rest

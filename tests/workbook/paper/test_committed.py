"""What must be true of reports/paper, however much of the grid it holds."""

import shutil
import subprocess

import pytest

from fclkit.reporting import collect, index
from fclkit.reporting.notebooks import COMMITTED
from fclkit.workbook.paper import grid, reproduce, stored


def test_every_result_can_be_read_and_is_in_the_index():
    runs = collect.scan(COMMITTED)
    assert runs.folders
    assert not runs.problems
    assert not index.outdated(COMMITTED), "Run `fclkit index reports/paper`."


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

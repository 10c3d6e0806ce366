"""What must be true of reports/paper, however much of the grid it holds."""

import shutil
import subprocess
from statistics import fmean

import pytest

from fclkit.fedae import published
from fclkit.reporting import collect, index
from fclkit.reporting.notebooks import COMMITTED
from fclkit.workbook import claims
from fclkit.workbook.paper import authors, grid, overview, reproduce, stored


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


def test_the_verdict_on_fusion_and_the_manual_keep_the_two_runs_of_the_authors_protocol_apart():
    remark = claims.from_results(claims.Evidence())["F4"].condition
    manual = (COMMITTED.parents[1] / "docs" / "fedae.md").read_text(encoding="utf-8")
    for settings, whose in (({}, "the supplement"), (authors.CODE_DEFAULTS, "their code")):
        tables = authors.committed(**settings)["results"]["fedae"]["task_aware"]
        means = [fmean(tables[name]) for name in published.FEDAE_TABLES]
        gain = f"{means[1] - means[0]:+.1f}"
        assert f"{gain} if we follow {whose}" in remark
        assert " | ".join([*(f"{mean:.1f}" for mean in means), gain]) in manual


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

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

import fclkit

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings, and those that are written out."""
    text = page.read_text(encoding="utf-8")
    headings = re.findall(r"^#+ (.*)", text, flags=re.MULTILINE)
    made = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return [*made, *re.findall(r'<a name="(.*?)"', text)]


@pytest.mark.skipif(os.name == "nt", reason="the loop is for a POSIX shell")
def test_the_papermill_loop_ends_in_an_index_of_its_runs(tmp_path, digits):
    (loop,) = [block for block in blocks("README.md", "sh") if "for dataset in" in block]
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    np.savez(tmp_path / "own.npz", train_x=digits.train_x, train_y=digits.train_y)
    offline = re.sub(r"for dataset in [^;]+", "for dataset in own.npz", loop)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(
        ["sh", "-ec", offline], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True
    )

    runs = fclkit.results(tmp_path / "reports").query("method == 'afcl'")
    assert sorted(runs["alpha"]) == [0.1, 1.0]
    assert runs["accuracy"].nunique() == 1
    index = (tmp_path / "reports/local/index.html").read_text(encoding="utf-8")
    assert f"{runs['accuracy'].iloc[0]:.2f}" in index


@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_the_first_example_runs(page, capsys):
    exec(blocks(page, "python")[0], {})
    assert "FedAvg (features)" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text(encoding="utf-8")):
        file, _, place = unquote(target).partition("#")
        linked = page.parent / file if file else page
        assert linked.exists(), target
        assert not place or place in anchors(linked), target

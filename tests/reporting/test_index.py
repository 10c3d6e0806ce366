import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from html import unescape
from urllib.parse import unquote

import mistune
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fclkit import FclkitError
from fclkit.reporting import figures
from fclkit.reporting.index import build_index

DRAW = figures.draw
pytestmark = pytest.mark.usefixtures("drawn")


def files(root):
    paths = [path for path in root.rglob("*") if path.is_file() and path.suffix != ".lock"]
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def pages(root, names=("index.html", "README.md")):
    """A page in HTML, and its Markdown twin as a reader sees it."""
    html, markdown = ((root / name).read_text("utf-8") for name in names)
    return html, mistune.html(markdown)


def cells(page):
    found = [
        re.sub("</?(span|b|u|strong|ins)( .*?)?>", "", cell)
        for cell in re.findall("<t[dh](?: .*?)?>(.*?)</t", page)
    ]
    return [unescape(cell) for cell in found if cell and "<img" not in cell]


def test_links_lead_to_files_and_both_pages_hold_the_same_tables(stored, tmp_path):
    stored("fedae/b", kind="fedae", dataset="cifar100")
    stored("afcl/a #1 50%").with_name("report.html").touch()
    assert build_index(tmp_path) == tmp_path / "index.html"
    inner = tmp_path / "pages"
    for folder, (html, markdown) in {
        tmp_path: pages(tmp_path),
        inner: pages(inner, ("afcl_digits.html", "afcl_digits.md")),
    }.items():
        for page in (html, markdown):
            links = re.findall('(?:href|src)="([^#].*?)"', page)
            assert len(links) > 8
            assert all((folder / unquote(link)).exists() for link in links)
        assert "report.html" in html
        assert "report.html" not in markdown
        assert "51.00" in cells(html)
        assert cells(html) == cells(markdown)


def test_runs_are_in_workbook_order_and_failures_show(stored, tmp_path, capsys):
    for notebook, name in {"aaa": "result", "start": "result", "afcl": "failure"}.items():
        record = {"format": 1, "notebook": notebook, "parameters": {}, "results": {}}
        (tmp_path / notebook).mkdir()
        (tmp_path / notebook / f"{name}.json").write_text(json.dumps(record | {"error": "No card"}))
    stored("cut").write_text("{")
    build_index(tmp_path)
    assert "cut/result.json is damaged" in capsys.readouterr().err
    for page in pages(tmp_path):
        assert re.search(r"00_start.*07_afcl.*failed<.*aaa", unescape(page), re.DOTALL)
        assert "No card" in page
        assert "cut/result.json is damaged" in page


def test_names_stay_text(stored, tmp_path):
    name = r"<script>[a](b) *x* _y_ | `z` & $1\2 ../.."
    stored("a", method=name, dataset=name)
    build_index(tmp_path)
    for page in pages(tmp_path):
        assert name in cells(page)
        assert "<script" not in page
    for path in files(tmp_path):
        assert re.fullmatch(r"((a|tables|figures|pages)/)?\w[\w.=-]+", path)


def test_missing_and_empty_folders(tmp_path):
    with pytest.raises(FclkitError, match="no folder"):
        build_index(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()
    assert "no runs here yet" in build_index(tmp_path).read_text("utf-8")


def test_same_results_same_bytes_anywhere_and_two_at_once(stored, tmp_path):
    for seed in range(3):
        stored(f"here/{seed}", seed=seed, alpha=seed % 2)
    here, there = tmp_path / "here", shutil.copytree(tmp_path / "here", tmp_path / "there")
    build_index(here)
    with ThreadPoolExecutor() as pool:
        list(pool.map(build_index, [there, there]))
    assert files(here) == files(there)


def test_a_figure_is_drawn_again_only_when_it_changes(stored, tmp_path, drawn):
    stored("a")
    build_index(tmp_path)
    stored("a", own={"retention": [None, 1]})
    build_index(tmp_path)
    assert drawn == ["Average accuracy", "Retention", "Retention"]


def test_stale_exports_go_and_the_users_files_stay(stored, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "draw", DRAW)
    for name in ("README.md", "index.html"):
        (tmp_path / name).write_text("Mine")
    run = stored("a")
    assert build_index(tmp_path).name == "index-fclkit.html"
    copies = {"tables/afcl_digits_scores.tex", "figures/afcl_digits_retention.pdf"}
    for name in copies:
        shutil.copy(tmp_path / name, (tmp_path / name).with_stem("mine"))
    (tmp_path / "tables/mine.csv").touch()
    run.unlink()
    build_index(tmp_path)
    left = files(tmp_path)
    assert left.pop("README.md") == left.pop("index.html") == b"Mine"
    mine = {"tables/mine.tex", "tables/mine.csv", "figures/mine.pdf"}
    assert set(left) == {"README-fclkit.md", "index-fclkit.html", *mine}


def test_a_users_csv_under_one_of_our_names_stays(stored, tmp_path):
    stored("a")
    (tmp_path / "tables").mkdir()
    mine = tmp_path / "tables/afcl_digits_scores.csv"
    mine.write_text("Mine")
    for _ in range(2):
        build_index(tmp_path)
    assert mine.read_text() == "Mine"


def test_a_large_sweep_has_all_its_rows_and_few_figures(stored, tmp_path, drawn):
    for alpha in range(30):
        stored(f"{alpha}", alpha=alpha)
    stored("other", dataset="mnist")
    build_index(tmp_path)
    assert len(drawn) == 2 * (6 + 1)
    assert "first 6 conditions" in (tmp_path / "pages/afcl_digits.html").read_text("utf-8")
    assert (tmp_path / "figures/afcl_mnist_retention.pdf").exists()
    assert len((tmp_path / "tables/afcl_digits_scores.csv").read_bytes().splitlines()) == 31


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


@given(st.integers(0, 999), st.sampled_from([None, "", "x", -1, 10**400, [], [[1]], {}, {"a": {}}]))
def test_no_value_in_one_file_takes_the_index_down(stored, tmp_path, at, value):
    stored("good", 77)
    path = stored("odd", seed=1, alpha=0.2)
    record = json.loads(path.read_text())
    spots = list(places(record))
    holder, key = spots[at % len(spots)]
    holder[key] = value
    path.write_text(json.dumps(record))
    assert "77.00" in build_index(tmp_path).read_text("utf-8")


def test_a_slice_stands_apart_and_is_named_in_every_export(stored, tmp_path):
    stored("whole", kind="fedae", dataset="cifar100")
    cut = {"slice": "classes=10 per_class=50"}
    stored("cut", kind="fedae", dataset="cifar100", data=cut, classes=10, per_class=50)
    build_index(tmp_path)
    exports = {name: text for name, text in files(tmp_path).items() if name.startswith("tables/")}
    assert sum("slice" in name for name in exports) == len(exports) / 2
    for name, text in exports.items():
        assert (b"classes=10" in text) == ("slice" in name)
        assert not ("slice" in name and b"(paper)" in text)
    assert "A slice: classes=10" in pages(tmp_path)[0]

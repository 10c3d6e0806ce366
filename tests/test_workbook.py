import json
from concurrent.futures import ThreadPoolExecutor
from html import unescape
from types import SimpleNamespace

import numpy as np
import papermill
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import fclkit
from fclkit import FclkitError, workbook
from fclkit.reporting.page import markdown

DEFAULTS = "alpha = 0.1\nseed = 0\n"


def after(monkeypatch, *history):
    shell = SimpleNamespace(user_ns={"In": ["", *history, "p = workbook.parameters(alpha=alpha)"]})
    monkeypatch.setattr(workbook, "get_ipython", lambda: shell)
    return workbook.parameters(alpha=0.1, seed=0)


def test_plain_papermill_stops_on_a_misspelt_name(write_notebook):
    cell = "from fclkit import workbook\np = workbook.parameters(alpha=alpha, seed=seed)"
    with pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'alpha'"):
        papermill.execute_notebook(write_notebook("a.ipynb", DEFAULTS, cell), None, {"aplha": 0.2})


@pytest.mark.parametrize(
    "history",
    [
        [DEFAULTS, "alpha = 0.3\nseed = 0"],
        [DEFAULTS, "# Parameters\naplha = 1\n", "# Parameters\nalpha = 1\n"],
        [DEFAULTS, "# Parameters\naplha = 1\n", DEFAULTS],
        [DEFAULTS, '# Parameters\nPAPERMILL_INPUT_PATH = "a"\n'],
        ["# Parameters\nalpha = 1\nmine = 2\n", "%time 1"],
        [DEFAULTS + "mine = 1", "# Parameters\nmine = 2\n"],
    ],
)
def test_rerunning_cells_by_hand_is_not_a_misspelling(monkeypatch, history):
    assert after(monkeypatch, *history).alpha == 0.1


def test_a_cell_in_between_does_not_hide_a_misspelling(monkeypatch):
    with pytest.raises(FclkitError, match="Did you mean 'seed'"):
        after(monkeypatch, DEFAULTS, "# Parameters\nsed = 1\n", "import os\nx = 1")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"device": "gpu"}, "Unknown device 'gpu'"),
        ({"device": "cuda:63"}, "device=cpu"),
        ({"backbone": "resnet-18"}, "Did you mean 'resnet18'"),
    ],
)
def test_a_wrong_device_or_backbone_stops_the_first_cell(given, message):
    with pytest.raises(FclkitError, match=message):
        workbook.parameters(**given)


def test_a_verdict_holds_no_measured_digits(capsys):
    workbook.check("gap", 1.234e-12, below=1e-9)
    assert capsys.readouterr().out == "✓ gap: below 1e-09\n"


@pytest.mark.parametrize("value", [2, 1, 0, float("nan")])
def test_a_check_can_fail(value):
    with pytest.raises(AssertionError, match="gap"):
        workbook.check("gap", value, above=0, below=1)


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1))
@example("<script>$a_b$|*c*`d`[e](http://f)\\(g\\)")
def test_a_users_words_stay_text(words):
    page = str(markdown(f"Of {workbook.text(words)}."))
    inside = page.strip().removeprefix("<p>").removesuffix("</p>")
    inside = inside.replace("<span>", "").replace("</span>", "")
    assert "<" not in inside
    assert unescape(inside) == f"Of {words}."


def save(root, method, data="f00", rows=(0, 1), network="pixels", **changed):
    values = {"dataset": "digits", "tasks": None, "methods": [method], "settings": None}
    run = SimpleNamespace(
        scenario=SimpleNamespace(
            tasks=1, train=[[np.array(rows)]], data=SimpleNamespace(fingerprint=data)
        ),
        results={method: {"environment": {"data": data}}},
        data_record={"name": "digits", "backbone": network},
    )
    workbook.save("afcl", SimpleNamespace(**values | changed, output_dir=root), run)


def stored(root):
    paths = sorted(root.glob("afcl/*/result.json"))
    return [json.loads(path.read_text(encoding="utf-8")) for path in paths]


def test_methods_saved_at_once_all_join_one_run(tmp_path):
    methods = [f"method{number}" for number in range(8)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda method: save(tmp_path, method), methods))
    (record,) = stored(tmp_path)
    assert sorted(record["results"]) == sorted(record["parameters"]["methods"]) == methods


@pytest.mark.parametrize(
    "other", [{"network": "vit"}, {"rows": (1, 0)}, {"settings": {"fedprox": {"mu": 1.0}}}]
)
def test_other_data_splits_and_settings_are_other_runs(tmp_path, other):
    save(tmp_path, "first")
    save(tmp_path, "second", **other)
    save(tmp_path, "third", **other)
    assert [list(record["results"]) for record in stored(tmp_path)] == [
        ["first"],
        ["second", "third"],
    ]


def test_a_built_in_dataset_joins_whatever_its_rounding(tmp_path):
    save(tmp_path, "first")
    save(tmp_path, "second", data="ba4", classes=None)
    (record,) = stored(tmp_path)
    assert list(record["results"]) == record["parameters"]["methods"] == ["first", "second"]


@pytest.mark.parametrize("name", ["dataset", "backbone"])
def test_a_users_file_is_known_by_its_fingerprint_whatever_its_name(tmp_path, name):
    (tmp_path / "digits").touch()
    for data in ("f00", "ba4"):
        save(tmp_path, "first", data=data, **{name: str(tmp_path / "digits")})
    assert len(stored(tmp_path)) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 99}', "Upgrade"), ('{"form', "Move or delete"), ("[]", "Move")],
)
def test_a_result_that_cannot_be_joined_is_left_alone(tmp_path, text, message):
    save(tmp_path, "first")
    (path,) = tmp_path.rglob("result.json")
    path.write_text(text, encoding="utf-8")
    with pytest.raises(FclkitError, match=message):
        save(tmp_path, "second")
    assert path.read_text(encoding="utf-8") == text


def test_a_real_run_is_stored_without_paths(tmp_path, digits):
    path = tmp_path / "mine.npz"
    path.touch()
    run = fclkit.run(fclkit.Scenario.si_blurry(digits), ["afcl"])
    p = workbook.parameters(dataset=path, tasks=None, methods=None, output_dir=tmp_path)
    workbook.save("afcl", p, run)
    (record,) = stored(tmp_path)
    assert record["parameters"] == {"dataset": "mine.npz", "tasks": 5, "methods": ["afcl"]}
    assert record["results"] == run.results
    assert tmp_path.name not in json.dumps(record)


def test_nothing_is_written_without_output_dir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workbook.save("lemma1", workbook.parameters(seed=0, output_dir=None))
    assert not list(tmp_path.iterdir())

import inspect
import json
from html import unescape
from types import SimpleNamespace

import papermill
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import fclkit
from fclkit import FclkitError, workbook
from fclkit.data.options import Options
from fclkit.reporting.page import markdown
from fclkit.reporting.parameters import DEFAULTS

CELL = "alpha = 0.1\nseed = 0\n"


def after(monkeypatch, *history):
    shell = SimpleNamespace(user_ns={"In": ["", *history, "p = workbook.parameters(alpha=alpha)"]})
    monkeypatch.setattr(workbook, "get_ipython", lambda: shell)
    return workbook.parameters(alpha=0.1, seed=0)


def test_plain_papermill_stops_on_a_misspelt_name(write_notebook):
    cell = "from fclkit import workbook\np = workbook.parameters(alpha=alpha, seed=seed)"
    with pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'alpha'"):
        papermill.execute_notebook(write_notebook("a.ipynb", CELL, cell), None, {"aplha": 0.2})


@pytest.mark.parametrize(
    "history",
    [
        [CELL, "alpha = 0.3\nseed = 0"],
        [CELL, "# Parameters\naplha = 1\n", "# Parameters\nalpha = 1\n"],
        [CELL, "# Parameters\naplha = 1\n", CELL],
        [CELL, '# Parameters\nPAPERMILL_INPUT_PATH = "a"\n'],
        ["# Parameters\nalpha = 1\nmine = 2\n", "%time 1"],
        [CELL + "mine = 1", "# Parameters\nmine = 2\n"],
    ],
)
def test_rerunning_cells_by_hand_is_not_a_misspelling(monkeypatch, history):
    assert after(monkeypatch, *history).alpha == 0.1


def test_a_cell_in_between_does_not_hide_a_misspelling(monkeypatch):
    with pytest.raises(FclkitError, match="Did you mean 'seed'"):
        after(monkeypatch, CELL, "# Parameters\nsed = 1\n", "import os\nx = 1")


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


@pytest.fixture
def pets(tmp_path):
    rows = [f"{n * n % 17},{'fm'[n % 3 % 2]},pet {n},{n % 2}" for n in range(40)]
    (tmp_path / "pets.csv").write_text("\n".join(["weight,sex,name,label", *rows]))
    return tmp_path / "pets.csv"


def test_load_reads_as_the_parameters_say(pets):
    options = {"categories": "sex", "ignore": "name", "seed": 3}
    p = workbook.parameters(dataset=pets, label=None, size="mine", **options)
    assert workbook.load(p, size=None).fingerprint == fclkit.load(pets, **options).fingerprint


def test_reading_options_are_checked_where_a_notebook_has_them_all():
    mine = {"dataset": "digits", "size": 0.5, "task": 3, "group": [1], "client": -1, "keep": True}
    assert vars(workbook.parameters(**mine)) == mine
    defaults = dict.fromkeys(Options.model_fields) | Options().model_dump(exclude={"keep"})
    p = workbook.parameters(**defaults | {"ignore": "a,b"})
    assert (p.ignore, p.keep, p.categories) == (["a", "b"], None, None)
    with pytest.raises(FclkitError, match="size"):
        workbook.parameters(**defaults | mine)


def test_an_injected_reading_option_is_used_and_stored_or_else_refused(pets, monkeypatch):
    history = ["dataset = 'digits'", '# Parameters\ncategories = "sex"\nignore = ["name"]\n']
    monkeypatch.setattr(workbook, "get_ipython", lambda: SimpleNamespace(user_ns={"In": history}))
    p = workbook.parameters(dataset=pets, output_dir=pets.parent)
    with pytest.raises(FclkitError, match=r"workbook\.load"):
        workbook.save("afcl", p)
    assert workbook.load(p).train_x.shape[1] == 3
    workbook.save("afcl", p)
    (record,) = stored(pets.parent)
    assert record["parameters"] == {
        "dataset": "pets.csv",
        "categories": ["sex"],
        "ignore": ["name"],
    }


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


def stored(root):
    paths = sorted(root.glob("afcl/*/result.json"))
    return [json.loads(path.read_text(encoding="utf-8")) for path in paths]


@pytest.mark.parametrize("name", [n for n, own in DEFAULTS.items() if "dataset" in own])
def test_every_keyword_of_load_is_a_parameter_of_a_notebook_that_takes_data(name, monkeypatch):
    keywords = inspect.signature(fclkit.load).parameters
    assert keywords.keys() <= DEFAULTS[name].keys()
    monkeypatch.setattr(fclkit, "load", lambda **given: given)
    monkeypatch.setattr(workbook, "for_experiment", lambda data: data)
    assert workbook.load(SimpleNamespace(**dict.fromkeys(keywords, 1))).keys() == keywords.keys()
    given = {"ignore": ["a"], "size": 8, "blocks": True, "per_class": 3}
    p = workbook.parameters_of(name, given | {"output_dir": None})
    assert given.items() <= workbook.load(p).items()

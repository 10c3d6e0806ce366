import json
import shutil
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
from fclkit.data.options import Options
from fclkit.reporting import notebooks, records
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


def save(root, method, data="f00", rows=(0, 1), network="pixels", columns=None, **changed):
    values = {"dataset": "digits", "tasks": None, "methods": [method], "settings": None}
    about = {"name": "digits", "slice": "", "backbone": network, "backbone_s": 0, "notes": ()}
    dataset = SimpleNamespace(fingerprint=data, columns=columns, is_named=True, **about)
    run = SimpleNamespace(
        scenario=SimpleNamespace(tasks=1, train=[[np.array(rows)]], data=dataset, notes=()),
        results={method: {"environment": {"data": data}}},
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


def test_a_later_method_joins_a_committed_run(tmp_path):
    folder = "afcl/cifar100_alpha=0.1_tasks=5_clients=5_seed=0"
    shutil.copytree(notebooks.COMMITTED / folder, tmp_path / folder)
    (old,) = stored(tmp_path)
    newer = {"methods": ["mine"], "task": None, "missing": "refuse", "preprocessing": "antialiased"}
    new = {"parameters": old["parameters"] | newer, "results": {"mine": {}}}
    records.store(tmp_path, old | new | {"data": old["data"] | {"table": False}})
    (record,) = stored(tmp_path)
    assert record["results"] == old["results"] | {"mine": {}}


def test_a_standardised_table_does_not_join_the_same_table_as_it_stood(tmp_path, pets):
    save(tmp_path, "first", dataset=str(pets))
    for method in ("second", "third"):
        save(tmp_path, method, dataset=str(pets), columns=["weight"])
    assert [len(record["results"]) for record in stored(tmp_path)] == [1, 2]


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

from pathlib import Path

import pytest

from fclkit import FclkitError
from fclkit.reporting.sweep import from_shell

PARAMETERS = """
dataset = "digits"
label = None
alpha = 0.1
tasks = None
methods = None
settings = None
tag: str | None = "a=b"  # papermill cannot read this line
sizes = [1, 2]
rate = 0.5
verbose = False
derived = 2 * rate
output_dir = None
"""


@pytest.fixture
def given(write_notebook, as_copy):
    notebook = as_copy(write_notebook("mine.ipynb", PARAMETERS), "afcl")
    return lambda *words: [job.given for job in from_shell([notebook, *words])]


def test_commas_sweep_and_brackets_make_one_list(given):
    assert given("alpha=0.1,0.2", "tasks=5,10", "methods=[afcl, joint]") == [
        {"alpha": alpha, "tasks": tasks, "methods": ["afcl", "joint"]}
        for alpha in (0.1, 0.2)
        for tasks in (5, 10)
    ]


def test_dotted_names_are_settings(given):
    assert [run["settings"] for run in given("fedprox.mu=0.1,1", "fedprox.epochs=2")] == [
        {"fedprox": {"mu": 0.1, "epochs": 2}},
        {"fedprox": {"mu": 1.0, "epochs": 2}},
    ]


@pytest.mark.parametrize(
    ("word", "values"),
    [
        ("alpha=1,1.0,1e0", [1.0]),
        ("tasks=1e1", [10]),
        ("label=007", ["007"]),
        ("label=None", [None]),
        ("label='None'", ["None"]),
        ("tag=1.50,true,Bob's", ["1.50", "true", "Bob's"]),
        ('tag="a,b",c', ["a,b", "c"]),
        ("tasks=null,3", [None, 3]),
        ("sizes=[no,1e-3,007,1:30,2001-01-01]", [["no", 0.001, "007", "1:30", "2001-01-01"]]),
        ("label=Survived?,#id,&a: b", ["Survived?", "#id", "&a: b"]),
        (r'tag="C:\new,old"', ["C:\\new,old"]),
        ("sizes=[1,[2,3]],4,[]", [[1, [2, 3]], [4], []]),
        ("rate=1e-3", [0.001]),
        ("verbose=false,True", [False, True]),
        ("derived=3", [3]),
        ('settings={"fedprox": {"mu": 1, "epochs": 2}}', [{"fedprox": {"mu": 1.0, "epochs": 2}}]),
    ],
)
def test_values_keep_their_meaning(given, word, values):
    assert [run[word.partition("=")[0]] for run in given(word)] == values


@pytest.mark.parametrize("name", ["a,b [1].csv", "2024", "x=1.csv"])
def test_a_file_that_exists_is_taken_as_typed(given, name):
    Path(name).touch()
    assert given(f"dataset={name}") == [{"dataset": name}]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["aplha=0.2"], "Did you mean 'alpha'"),
        (["alpha=0.1,-1"], "alpha must be"),
        (["alpha=0.1,"], "an empty value"),
        (["alpha="], "an empty value"),
        (["alpha=1", "alpha=2"], "twice"),
        (["methods=[afcl,"], "unmatched bracket"),
        (["sizes=[&a 1]"], "odd text"),
        (["sizes={a:1}"], "an empty value"),
        (["fedprox.nu=1"], "Unknown fedprox setting"),
        (["methods=afcl", "fedprox.mu=1"], "Add it to methods"),
        (["settings=3", "fedprox.mu=1"], "cannot be added"),
        (["rate=fast"], "rate must be a valid number"),
        (["verbose=maybe"], "verbose must be"),
        (["output_dir=x"], "--out x"),
        (["alpha", "0.2"], "name=value"),
        (["other.ipynb"], "There is no notebook"),
        ([__file__], "not a Jupyter notebook"),
        ([f"{name}=" + ",".join(map(str, range(1, 200))) for name in ("alpha", "rate")], "39,601"),
    ],
)
def test_mistakes_are_named(given, words, message):
    with pytest.raises(FclkitError, match=message):
        given(*words)


@pytest.mark.parametrize(
    ("word", "values"),
    [
        ("categories=sex,ward", [["sex", "ward"]]),
        ("categories=[sex,ward]", [["sex", "ward"]]),
        ("ignore=none,[a],[b,c]", [None, ["a"], ["b", "c"]]),
        ('keep=007,1.50,"a,b"', [["007", "1.50", "a,b"]]),
        ("keep=007", [["007"]]),
        ("ignore=[]", [None]),
        ("encoding=1251", ["1251"]),
        ("size=32,64", [32, 64]),
        ("missing=refuse,indicate", ["refuse", "indicate"]),
    ],
)
def test_a_notebook_that_loads_takes_reading_options_undeclared(write_notebook, word, values):
    notebook = write_notebook("a.ipynb", PARAMETERS, "workbook.load(workbook.parameters())")
    assert [job.given[word.partition("=")[0]] for job in from_shell([notebook, word])] == values
    with pytest.raises(FclkitError, match="size must"):
        from_shell([notebook, "size=0.5"])


def test_a_users_notebook_keeps_its_own_meaning_of_those_names(write_notebook):
    defaults = 'dataset = "digits"\nsize = 0.5\nkeep = 1\ntask = 0'
    notebook = write_notebook("a.ipynb", defaults, "workbook.parameters()")
    given = [job.given for job in from_shell([notebook, "size=0.1", "keep=1,2", "task=3"])]
    assert given == [{"size": 0.1, "keep": keep, "task": 3} for keep in (1, 2)]
    with pytest.raises(FclkitError, match="Unknown parameter 'ignore'"):
        from_shell([write_notebook("b.ipynb", "size = 1"), "ignore=a"])


def test_a_name_goes_to_the_notebooks_that_have_it(write_notebook):
    notebooks = [write_notebook("a.ipynb", "x = 1"), write_notebook("b.ipynb", "y = 1")]
    assert [str(job) for job in from_shell([*notebooks, "x=2,3"])] == ["a x=2", "a x=3", "b"]


@pytest.mark.parametrize(
    "cell", ["# no workbook here, just model.parameters()", 'print("workbook.parameters_of(")']
)
def test_our_rules_leave_a_users_notebook_alone_whatever_its_words(write_notebook, cell):
    notebook = write_notebook("07_afcl.ipynb", 'alpha = 1\ndataset = "imdb"', cell)
    assert from_shell([notebook, "alpha=0"])[0].parameters == {"alpha": 0, "dataset": "imdb"}


def test_a_users_notebook_takes_what_the_workbook_takes(write_notebook):
    cell = "gamma = 1.0\ntasks = 5\nlabel = 'y'\nignore = None\nsettings = None"
    words = ["gamma=auto", "tasks=none", "label=none", "ignore=a,1", "fedprox.mu=1"]
    (job,) = from_shell([write_notebook("a.ipynb", cell), *words])
    assert list(job.given.values()) == ["auto", None, None, ["a", "1"], {"fedprox": {"mu": 1}}]


def test_a_copy_runs_as_saved_and_takes_what_its_cell_does_not_show(write_notebook, as_copy):
    notebook = as_copy(write_notebook("a.ipynb", "blurry = 0\noutput_dir = None"), "afcl")
    (job,) = from_shell([notebook, "disjoint=0.2", "missing=indicate", "per_class=9"])
    assert job.given == {"disjoint": 0.2, "missing": "indicate", "per_class": 9}
    assert (job.parameters["blurry"], job.parameters["alpha"]) == (0, 0.1)


def test_namesakes_cannot_overwrite_each_other(write_notebook):
    with pytest.raises(FclkitError, match="Rename one"):
        from_shell([write_notebook("a/n.ipynb", "x = 1"), write_notebook("b/n.ipynb", "x = 2")])


@pytest.mark.parametrize(("text", "orders"), [("[2,0,1]", [[2, 0, 1]]), ("none,7", [None, 7])])
def test_a_class_order_is_a_list_a_number_or_none(text, orders):
    assert [
        job.given["class_order"] for job in from_shell(["bench", f"class_order={text}"])
    ] == orders

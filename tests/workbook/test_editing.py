"""Edit, save and run all cells, as in JupyterLab: in a copy of the project, on one live kernel."""

import os
import re
import shutil
import sys
from types import SimpleNamespace

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

from fclkit.reporting import notebooks

# What each notebook's "Try it" suggests: lines of the parameters cell, or (old, new) for code.
TRY_IT = {
    "start": ["seed = 1"],
    "lemma1": ["gamma = 100"],
    "lemma2": [("exact([[-1]])", 'exact([["-999/1000"]])'), ("assert ", "_ = ")],
    "lemma3": ["clients = 40"],
    "theorem1": ["gamma = 100"],
    "theorem2": [("splits = {", "splits = {'bright': [np.array_split(F.sum(1).argsort(), 20)],")],
    "partitions": ["clients = 100", "tasks = 10"],
    "afcl": ['methods = ["afcl", "fedavg"]', "blurry = 0"],
    "fedae": ["public = 10", "ablations = False"],
    "your_data": [("si_blurry(data, seed=p.seed)", 'si_blurry(data, partition="iid")')],
    "beyond": [("R = float(", "R = 1024 * float(")],
    "speed": [("plots.style()", "import torch; torch.set_num_threads(1)")],
    "published": ['precision = "bfloat16"'],
    "bench": ["alpha = 0.05"],
    "privacy": ["clients = 40"],
    "shifts": [("usual = run_both(", 'fclkit.run(by_domain(), "fecam")\nusual = run_both(')],
}
# Every method still runs, but only briefly, since nbval trains them in full.
BRIEFLY = dict.fromkeys(["afcl", "fedae", "bench"], ("rounds = 1", "epochs = 1", "trials = 0"))
BRIEFLY["shifts"] = ("seed = 1", ('budget="full"', "budget=(1, 1)"))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    top, copy = notebooks.HOME.parent, tmp_path_factory.mktemp("project")
    for name in ("fclkit", "notebooks", "reports/paper"):
        shutil.copytree(top / name, copy / name, ignore=shutil.ignore_patterns("*.png", "*.pdf"))
    return copy


@pytest.fixture(scope="module")
def execute(project):
    """Runs one cell, and returns what it showed and the error that it raised."""

    class Manager(KernelManager):
        kernel_spec = KernelSpec(
            argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        )

    own = dict.fromkeys(["PYTHONPATH", "FCLKIT_CACHE", "FCLKIT_STATE"], str(project))
    manager = Manager()
    manager.start_kernel(cwd=project / "notebooks", env=os.environ | own | {"MPLBACKEND": "agg"})
    client = manager.client()
    client.wait_for_ready(timeout=300)

    def run(source):
        messages = []
        reply = client.execute_interactive(source, stop_on_error=False, output_hook=messages.append)
        shown = [m["content"] for m in messages if m["content"].get("name") != "stderr"]
        data = [{"text": m["text"]} if "text" in m else m.get("data", {}) for m in shown]
        text = "".join(next(iter(each.values()), "") for each in data)
        return SimpleNamespace(text=text, error=reply["content"].get("evalue"))

    run("%xmode Minimal")  # tracebacks are slow to make
    # nbval does the drawing.
    run("import matplotlib.pyplot as plt, fclkit; plt.show = lambda c=plt.close: c('all')")
    assert run("print(fclkit.__file__)").text.startswith(str(project))
    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def lab(project, execute):
    def path(name):
        return project / "notebooks" / notebooks.workbook()[name].name

    def save(name, *edits):
        """The committed notebook with these edits. A parameter's line is replaced, or added."""
        notebook = nbformat.read(notebooks.workbook()[name], 4)
        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        for edit in edits:
            if isinstance(edit, str):
                others = re.sub(rf"(?m)^{edit.split()[0]} = .*\n", "", code[0].source)
                code[0].source = f"{edit}\n{others}"
            else:
                cell = next(cell for cell in code if edit[0] in cell.source)
                cell.source = cell.source.replace(*edit)
        nbformat.write(notebook, path(name))

    def run_all(name, skipping=None):
        """After an error, JupyterLab skips the cells that are queued by then, and runs the rest."""
        code = [cell for cell in nbformat.read(path(name), 4).cells if cell.cell_type == "code"]
        ran = [execute(cell.source) for number, cell in enumerate(code) if number != skipping]
        errors = [cell.error for cell in ran if cell.error]
        return SimpleNamespace(text="".join(cell.text for cell in ran), errors=errors)

    execute("%reset -f")
    return SimpleNamespace(save=save, run_all=run_all)


def verdicts_and_plan(lab, execute):
    execute("%reset -f")
    claims = lab.run_all("claims")
    command = "['paper', '--dry-run', '--stale', '--out', '../reports/paper']"
    plan = execute(f"from fclkit import cli; cli.app({command}, standalone_mode=False)")
    assert (claims.errors, plan.error) == ([], None)
    return claims.text, plan.text


def test_each_notebook_runs_as_its_try_it_says_and_no_verdict_moves(lab, execute):
    assert TRY_IT.keys() == notebooks.workbook().keys() - {"claims"}
    before, shown = verdicts_and_plan(lab, execute), {}
    for name, edits in TRY_IT.items():
        execute("%reset -f")
        lab.save(name, *edits, *BRIEFLY.get(name, ()))
        ran = shown[name] = lab.run_all(name)
        assert not ran.errors, name
        advice = nbformat.read(notebooks.workbook()[name], 4).cells[-1].source
        assert all(f"`{edit}`" in advice for edit in edits if isinstance(edit, str))
    assert "FedAvg" in shown["afcl"].text.rpartition("The pooled accuracy of the others")[2]
    assert "FedProx" not in shown["afcl"].text
    assert "γ = 100" in shown["theorem1"].text
    assert verdicts_and_plan(lab, execute) == before
    assert "**holds**" in before[0]


@pytest.mark.parametrize("edit", ["tasks = (3", ("if anywhere", "\nclasses = 3\nbits = oops")])
def test_a_broken_parameters_cell_shows_no_result_and_runs_once_it_is_mended(lab, edit):
    lab.save("start")
    assert "92." in (first := lab.run_all("start")).text
    lab.save("start", edit)
    assert "92." not in lab.run_all("start", skipping=1).text
    broken = lab.run_all("start")
    assert "has not just run to its end" in broken.errors[1]
    assert "92." not in broken.text
    lab.run_all("start", skipping=1)
    lab.save("start")
    assert lab.run_all("start") == first


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("afcl", "alpha = -2", "alpha must be greater than 0"),
        ("afcl", "aplha = 2", "Did you mean 'alpha'"),
        ("afcl", "tasks = 50", "tasks"),  # which only the data can refuse
        ("start", "alpha = 2", "Unknown parameter 'alpha'"),  # which only other notebooks take
        ("your_data", 'dataset = "missing.csv"', "missing.csv"),
    ],
)
def test_no_result_is_shown_for_parameters_that_were_refused(lab, name, edit, message):
    few = ['methods = ["afcl"]'] if name == "afcl" else []
    lab.save(name, *few)
    assert "92." in lab.run_all(name).text
    lab.save(name, *few, edit)
    refused = lab.run_all(name)
    assert message in refused.errors[0]
    assert "92." not in refused.text


def test_a_deleted_line_is_forgotten_and_the_users_own_variables_stay(lab, execute):
    lab.save("start", "classes = 3", "mine = 1")
    lab.run_all("start")
    execute("earlier = p.classes")
    lab.save("start", "mine = 1")
    lab.run_all("start")
    assert execute("print(earlier, p.classes, mine)").text == "3 None 1\n"


def test_the_keywords_that_a_message_names_work_in_the_first_notebook(lab, project):
    rows = [f"{n * n % 17 or ''},{'fm'[n % 3 % 2]},{n % 2}" for n in range(80)]
    (project / "notebooks" / "pets.csv").write_text("\n".join(["weight,sex,label", *rows]))
    lab.save("start", 'dataset = "pets.csv"')
    assert "categories=['sex'], missing='indicate'" in lab.run_all("start").errors[0]
    lab.save("start", 'dataset = "pets.csv"', "categories = ['sex']", "missing = 'indicate'")
    mended = lab.run_all("start")
    assert not mended.errors
    assert "d = 4 features" in mended.text

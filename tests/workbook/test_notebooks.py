"""What nbval cannot see. It compares nothing in a cell that was never run, for one."""

import inspect
import re
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest

from fclkit.data.options import Options
from fclkit.reporting import notebooks, page, records
from fclkit.reporting.parameters import DEFAULTS
from fclkit.scenario.clients import ClientOptions
from fclkit.workbook.lessons import bench, experiments, fedae, probes, theory
from fclkit.workbook.paper import authors

HELPERS = {
    "Problem(p": theory,
    "bench.scenario(p)": bench,
    "Experiment(p)": fedae,
    "probes.": probes,
    "authors.chosen(p)": authors,
    "experiments.": experiments,
}


@pytest.fixture(params=notebooks.workbook())
def name(request):
    return request.param


@pytest.fixture
def notebook(name):
    return nbformat.reads(notebooks.find(name).text, as_version=4)


@pytest.fixture
def code(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_it_is_committed_fully_executed(name, notebook, code):
    nbformat.validate(notebook)
    assert notebook.metadata.fclkit.notebook == name
    assert notebook.metadata.kernelspec.name == "python3"
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    for cell in code:
        assert not {"nbval-skip", "injected-parameters"} & set(cell.metadata.get("tags", []))
        for output in cell.outputs:
            assert output.output_type != "error"
            assert output.get("name") != "stderr"


def test_its_parameters_are_literals_that_papermill_can_read(name, code):
    (cell,) = [cell for cell in code if "parameters" in cell.metadata.get("tags", [])]
    defaults = notebooks.assignments(cell.source)
    lines = [line for line in cell.source.splitlines() if line and not line.startswith("#")]
    assert [line.split(" = ")[0] for line in lines] == list(defaults)
    assert all(line.count("=") == 1 for line in lines)
    assert ... not in defaults.values()
    assert len(lines) <= 16
    assert defaults.popitem() == ("output_dir", None)
    assert defaults.items() <= DEFAULTS[name].items()


def test_each_parameter_is_checked_at_once_and_then_used(name, code):
    at = ["parameters" in cell.metadata.get("tags", []) for cell in code].index(True)
    assert f'workbook.parameters_of("{name}", globals())' in code[at + 1].source
    rest = "\n".join(cell.source for cell in code[at + 1 :])
    for call, module in HELPERS.items():  # in an order that follows one to the next
        rest += inspect.getsource(module) if call in rest else ""
    used = {"output_dir", *re.findall(r'(?:\bp\.|getattr\(p, ")(\w+)', rest)}
    if re.search(r"workbook\.load(\(|, )p", rest):
        used |= {"dataset", "seed", "classes", "per_class", "blocks", *Options.model_fields}
    if "in ClientOptions.model_fields" in rest:
        used |= ClientOptions.model_fields.keys()
    assert DEFAULTS[name].keys() <= used
    assert re.search(rf'workbook\.save\("{name}", p\b', rest)


def test_its_cells_are_short_and_those_that_compose_a_finding_start_collapsed(code):
    for cell in code:
        is_collapsed = cell.metadata.get("jupyter", {}).get("source_hidden")
        assert is_collapsed or len(cell.source.splitlines()) <= 25, cell.source
        assert is_collapsed or "workbook.finding" not in cell.source


def test_its_links_lead_to_a_notebook_or_a_heading(name, notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    prose = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"]
    prose += [output.get("data", {}).get("text/markdown", "") for output in outputs]
    html = page.render(notebook, records.new(name, {}), {})
    neighbours = {path.name for path in notebooks.workbook().values()}
    for target in re.findall(r"\]\(([^)]+)\)", "\n".join(prose)):
        assert target in neighbours or f'id="{target[1:]}"' in html, target


def test_it_names_no_path_of_the_machine_that_ran_it(name):
    text = re.sub(r'"image/png": "[^"]*"', "", notebooks.find(name).text)
    top = re.escape(Path(__file__).resolve().parts[1])
    assert not re.findall(
        rf"(?<![\w.])/(?:{top}|home|Users|root|tmp|var)/.*|\b[A-Z]:\\\\\w.*", text
    )
    assert "site-packages" not in text


def test_all_its_equations_become_mathml(name, notebook):
    html = page.render(notebook, records.new(name, {}), {})
    assert 'class="latex"' not in html
    for equation in re.findall(r"<math.*?</math>", html, flags=re.DOTALL):
        assert not re.findall(r"\\[a-zA-Z]+|>&<", equation)
        for tag, parts in {"msup": 2, "msub": 2, "mfrac": 2, "msubsup": 3}.items():
            for element in ElementTree.fromstring(equation).iterfind(f".//{{*}}{tag}"):
                assert len(element) == parts, equation

"""Finding a notebook, and reading its parameters without starting a kernel."""

import ast
import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fclkit._utils.files import atomic
from fclkit._utils.progress import note
from fclkit.errors import FclkitError, unknown

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds these inside the package; a checkout keeps them beside it.
_TOP = PACKAGE if (PACKAGE / "notebooks").is_dir() else PACKAGE.parent
HOME = _TOP / "notebooks"
COMMITTED = _TOP / "reports" / "paper"


@dataclass(frozen=True)
class Notebook:
    name: str
    text: str  # the whole file
    defaults: dict[str, Any]  # `...` stands for a default that is not a literal
    original: str | None = None  # which of our notebooks it is, or is a copy of
    bundled: bool = False  # it was asked for by its name, and not by a path


def workbook() -> dict[str, Path]:
    """Our notebooks in reading order, by their names without the number."""
    return {path.stem[3:]: path for path in sorted(HOME.glob("[0-9][0-9]_*.ipynb"))}


def find(name: str) -> Notebook:
    """Read one of our notebooks by its name, or a user's by its path."""
    ours = workbook()
    numbered = {path.stem: short for short, path in ours.items()}
    short = numbered.get(name, name)
    if short in ours:
        return replace(_read(ours[short], short), bundled=True)
    path = Path(name).expanduser()
    if path.is_file():
        return _read(path, numbered.get(path.stem, path.stem))
    if path.suffix == ".ipynb" or len(path.parts) > 1:
        raise FclkitError(f"There is no notebook {path}. Check the path.")
    raise FclkitError(
        f"{unknown('notebook', name, ours)} Or give the path of an .ipynb file. "
        "A parameter is written name=value, without spaces."
    )


def unedited(name: str) -> Notebook:
    """One of ours with the library's defaults in its parameters cell, whatever was saved there."""
    from fclkit.reporting.parameters import DEFAULTS

    defaults = DEFAULTS[name] | {"output_dir": None}
    content, cell = _open(workbook()[name])
    cell["source"] = "\n".join(f"{key} = {value!r}" for key, value in defaults.items())
    return Notebook(name, json.dumps(content), defaults, name, bundled=True)


def _read(path: Path, name: str) -> Notebook:
    from fclkit.reporting.parameters import DEFAULTS  # pydantic is slow for `fclkit --help`

    content, cell = _open(path)
    try:
        defaults = assignments("".join(cell.get("source", "")))
    except SyntaxError as error:
        raise FclkitError(
            f"Line {error.lineno} of the parameters cell in {path} is not plain Python. "
            "Keep only `name = value` lines there."
        ) from error
    match content.get("metadata"):
        case {"fclkit": {"notebook": str(original)}} if original in DEFAULTS:
            return Notebook(name, json.dumps(content), DEFAULTS[original] | defaults, original)
    return Notebook(name, json.dumps(content), defaults)


def _open(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The notebook's JSON, and its parameters cell, which is empty if it has none."""
    try:
        content = json.loads(path.read_bytes())
        code = [cell for cell in content["cells"] if cell["cell_type"] == "code"]
        tagged = [cell for cell in code if "parameters" in cell["metadata"].get("tags", [])]
    except (ValueError, KeyError, TypeError) as error:
        raise FclkitError(
            f"{path} is not a Jupyter notebook ({error!r}). Save it from JupyterLab as .ipynb."
        ) from error
    if len(tagged) > 1:
        raise FclkitError(f"{path} has {len(tagged)} cells tagged `parameters`. Keep one.")
    return content, tagged[0] if tagged else {}


def assignments(source: str) -> dict[str, Any]:
    """The names that a cell assigns, each with its literal value or with `...`."""
    values = {}
    for statement in ast.parse(source).body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                try:
                    values[name] = ast.literal_eval(value or "...")
                except (ValueError, TypeError):
                    values[name] = ...
    return values


def copy_workbook(folder: Path) -> None:
    """Copy our notebooks into `folder`. One that is already there may hold edits, and stays."""
    for path in workbook().values():
        target = folder / path.name
        if not target.exists():
            with atomic(target) as scratch:
                shutil.copyfile(path, scratch)
        elif target.read_bytes() != path.read_bytes():
            note(f"Kept your {target}. Delete it to get a fresh copy.")

"""Finding a notebook, and reading its parameters without starting a kernel."""

import ast
import json
import re
import shutil
from dataclasses import dataclass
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
    ours: bool
    follows_rules: bool = False  # it calls workbook.parameters, so that `alpha` means ours
    loads: bool = False  # it calls workbook.load, so that it takes every reading option


def workbook() -> dict[str, Path]:
    """Our notebooks in reading order, by their names without the number."""
    return {path.stem[3:]: path for path in sorted(HOME.glob("[0-9][0-9]_*.ipynb"))}


def find(name: str) -> Notebook:
    """One of ours by name, or the user's by path."""
    ours = workbook()
    numbered = {path.stem: short for short, path in ours.items()}
    short = numbered.get(name, name)
    if short in ours:
        return _read(ours[short], short, ours=True)
    path = Path(name).expanduser()
    if path.is_file():
        return _read(path, numbered.get(path.stem, path.stem), ours=False)
    if path.suffix == ".ipynb" or len(path.parts) > 1:
        raise FclkitError(f"There is no notebook {path}. Check the path.")
    raise FclkitError(
        f"{unknown('notebook', name, ours)} Or give the path of an .ipynb file. "
        "A parameter is written name=value, without spaces."
    )


def _read(path: Path, name: str, ours: bool) -> Notebook:
    try:
        text = path.read_text(encoding="utf-8-sig")
        code = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
        source = "\n".join("".join(cell["source"]) for cell in code)
        tagged = [cell for cell in code if "parameters" in cell["metadata"].get("tags", [])]
    except (ValueError, KeyError, TypeError) as error:
        raise FclkitError(
            f"{path} is not a Jupyter notebook ({error!r}). Save it from JupyterLab as .ipynb."
        ) from error
    if len(tagged) > 1:
        raise FclkitError(f"{path} has {len(tagged)} cells tagged `parameters`. Keep one.")
    try:
        defaults = assignments("".join(tagged[0]["source"])) if tagged else {}
    except SyntaxError as error:
        raise FclkitError(
            f"Line {error.lineno} of the parameters cell in {path} is not plain Python. "
            "Keep only `name = value` lines there."
        ) from error
    follows_rules = "workbook" in source and bool(re.search(r"parameters(_of)?\(", source))
    loads = follows_rules and "dataset" in defaults and "workbook.load" in source
    return Notebook(name, text, defaults, ours, follows_rules, loads)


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

"""Which cells of the grid a folder holds, and its index."""

import json
import math
from collections.abc import Hashable, Iterable, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

import pandas as pd

from fclkit._utils.files import StrPath, atomic
from fclkit._utils.progress import note
from fclkit.data.backbones.checkpoints import RESNET18
from fclkit.data.names import ON_PIXELS, named_source
from fclkit.reporting import collect, naming, notebooks, records
from fclkit.reporting.index import build_index
from fclkit.reporting.parameters import DEFAULTS
from fclkit.workbook.paper import grid
from fclkit.workbook.paper.grid import Cell, grouped

MARK = "grid.json"  # in a folder that is meant to hold the grid
ROUNDS = 5  # a task, in every experiment

Found = dict[Cell, pd.DataFrame]  # a cell's rows of the runs' frame: one for each task


def find(root: Path, cells: Iterable[Cell], any_settings: bool = False) -> Found:
    """The cells that have a result under `root`. As in the index, the first folder counts."""
    frame = collect.scan(root).frame if root.is_dir() else pd.DataFrame()
    return _in_frame(frame, cells, any_settings)


def evidence(folder: StrPath | None = None) -> Found:
    """The results that a verdict may rest on: by default the committed ones."""
    frame, _, problems = collect.scan(collect.existing(str(folder or notebooks.COMMITTED)))
    for problem in problems:
        note(f"Left out: {problem}")
    whole = [not any(n.startswith("This copy of") for n in each) for each in frame.get("notes", [])]
    return _in_frame(frame[whole], grid.cells())


def _in_frame(frame: pd.DataFrame, cells: Iterable[Cell], any_settings: bool = False) -> Found:
    """The rows that fill each cell.

    A cell is an identity, with parameters in place of the split, which only the labels can give.
    """
    if frame.empty:
        return {}
    rows = frame.groupby(["run", "method"]).indices
    held: dict[Hashable, Any] = {}
    for run in collect.last_task(frame).itertuples():
        settings = run.identity.settings
        if (
            run.notebook in grid.SEEDS
            and not run.from_file
            and (any_settings or settings.keys() <= {"model"})
        ):
            usual = pd.isna(run.epochs) or run.budget == "full"
            budget = None if usual else (run.rounds, run.epochs)
            key = _conditions(run.notebook, run.given), run.method, settings.get("model"), budget
            held.setdefault((*key, run.identity.data), rows[run.run, run.method])
    found = {}
    for cell in cells:
        budget = (ROUNDS, cell.epochs) if cell.epochs else None
        key = _conditions(cell.experiment, cell.parameters), cell.method, cell.model, budget
        if (at := held.get((*key, _source(cell)))) is not None:
            found[cell] = frame.iloc[at]
    return found


def _source(cell: Cell) -> str:
    usual = "pixels" if cell.dataset in ON_PIXELS else RESNET18
    return named_source(cell.dataset, cell.backbone or usual)


def _conditions(experiment: str, given: Mapping[str, Any]) -> Hashable:
    values = DEFAULTS[experiment] | dict(given)
    values = naming.conditions({"notebook": experiment}, values | {"tasks": values["tasks"] or 5})
    return experiment, frozenset(naming.words(values).items())


def planned(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """The grid in a few rows: methods share one if they are equally far."""
    done = _in_frame(frame, grid.cells())

    def progress(cells: list[Cell]) -> tuple[int | None, int, int]:
        return cells[0].epochs, sum(cell in done for cell in cells), len(cells)

    rows = []
    parts = grouped(grid.cells(), attrgetter("experiment", "dataset", "part"))
    for (experiment, dataset, part), cells in parts.items():
        by_progress = grouped(grouped(cells, attrgetter("method")).values(), progress)
        for (epochs, count, total), methods in by_progress.items():
            words = f"experiment={experiment} dataset={dataset} part={part}"
            if len(by_progress) > 1:
                words += f" methods={','.join(its[0].method for its in methods)}"
            labels = ", ".join(its[0].label for its in methods)
            labels += f"; at {epochs} local epochs" if epochs else ""
            rows.append(
                {
                    "stem": f"{experiment}_{dataset}",  # of its section in the index
                    "experiment": experiment,
                    "dataset": dataset,
                    "methods": labels + ("" if part == "features" else "; needs a GPU"),
                    "done": count,
                    "total": total,
                    "command": f"fclkit paper {words} --download",
                }
            )
    return rows


def mark(root: Path) -> None:
    if not (root / MARK).exists():
        purpose = "The index of this folder lists what `fclkit paper` has yet to run."
        records.write(root / MARK, {"format": records.FORMAT, "purpose": purpose})


def index(folder: Path) -> Path:
    """Build the index of any folder, with the state of the grid if it is meant to hold that."""
    root = collect.existing(folder)
    return build_index(root, planned) if (root / MARK).exists() else build_index(root)


def keep_notebook(folder: Path) -> None:
    """Copy a run's report to where git does not ignore it, unless the one there shows more."""
    record, report = records.read(folder / records.RESULT), folder / "report.ipynb"
    kept = folder.parent / f"{record['parameters']['dataset']}.ipynb"
    own = record["notebook"]
    if not kept.exists() or _breadth(report, own) >= _breadth(kept, own):
        with atomic(kept) as scratch:
            scratch.write_bytes(report.read_bytes())


def _breadth(path: Path, own: str) -> tuple[bool, float]:
    """Whether a report shows the paper's own method, and how many methods it was given."""
    notebook = json.loads(path.read_bytes())
    for cell in [] if "papermill" in notebook["metadata"] else notebook["cells"]:
        if "injected-parameters" in cell["metadata"].get("tags", []):
            methods = notebooks.assignments("".join(cell["source"])).get("methods") or [own]
            return own in methods, len(methods)
    return True, math.inf  # it is no report but the user's own notebook, and stays

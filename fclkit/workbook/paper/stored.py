"""Which cells of the grid a folder holds, and its index."""

from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from fclkit._utils.files import StrPath
from fclkit._utils.progress import note
from fclkit.data.backbones.checkpoints import RESNET18
from fclkit.data.names import ON_PIXELS, named_source
from fclkit.reporting import collect, naming, notebooks, records
from fclkit.reporting.index import build_index
from fclkit.reporting.parameters import DEFAULTS
from fclkit.workbook.paper import grid
from fclkit.workbook.paper.grid import Cell

MARK = "grid.json"  # in a folder that is meant to hold the grid
ROUNDS = 5  # a task, in every experiment

Found = dict[Cell, pd.DataFrame]  # a cell's rows of the runs' frame: one for each task


def find(root: Path, cells: Iterable[Cell], any_settings: bool = False) -> Found:
    """The cells that have a result under `root`. As in the index, the first folder counts."""
    frame = collect.scan(root).frame if root.is_dir() else pd.DataFrame()
    return _in_frame(frame, cells, any_settings)


def evidence(folder: StrPath | None = None) -> Found:
    """The results that a verdict may rest on: by default the committed ones."""
    return _in_frame(on_whole_data(read(folder)), grid.cells())


def read(folder: StrPath | None = None) -> pd.DataFrame:
    frame, _, problems = collect.scan(collect.existing(str(folder or notebooks.COMMITTED)))
    for problem in problems:
        note(f"Left out: {problem}")
    return frame


def on_whole_data(frame: pd.DataFrame) -> pd.DataFrame:
    whole = [not any(n.startswith("This copy of") for n in each) for each in frame.get("notes", [])]
    return frame[whole]


def _in_frame(frame: pd.DataFrame, cells: Iterable[Cell], any_settings: bool = False) -> Found:
    return {cell: frame.iloc[at] for cell, at in places(frame, cells, any_settings).items()}


def places(
    frame: pd.DataFrame, cells: Iterable[Cell], any_settings: bool = False
) -> dict[Cell, slice]:
    """Where the rows stand that fill each cell.

    A cell is an identity, with parameters in place of the split, which only the labels can give.
    """
    if frame.empty:
        return {}
    held: dict[Hashable, slice] = {}
    conditions: dict[Any, Hashable] = {}  # the methods of a run, or of a split, share theirs
    for run in collect.last_task(frame.reset_index(drop=True)).itertuples():
        settings = run.identity.settings
        if (
            run.notebook in grid.SEEDS
            and not run.from_file
            and (any_settings or settings.keys() <= {"model"})
        ):
            if run.run not in conditions:
                conditions[run.run] = _conditions(run.notebook, run.given)
            usual = pd.isna(run.epochs) or run.budget == "full"
            budget = None if usual else (run.rounds, run.epochs)
            key = conditions[run.run], run.method, settings.get("model"), budget, run.identity.data
            held.setdefault(key, slice(run.Index + 1 - run.tasks, run.Index + 1))
    found = {}
    for cell in cells:
        if (split := (cell.experiment, *cell.parameters.items())) not in conditions:
            conditions[split] = _conditions(cell.experiment, cell.parameters)
        budget = (ROUNDS, cell.epochs) if cell.epochs else None
        if (key := (conditions[split], cell.method, cell.model, budget, _source(cell))) in held:
            found[cell] = held[key]
    return found


def _source(cell: Cell) -> str:
    usual = "pixels" if cell.dataset in ON_PIXELS else RESNET18
    return named_source(cell.dataset, cell.backbone or usual)


def _conditions(experiment: str, given: Mapping[str, Any]) -> Hashable:
    values = DEFAULTS[experiment] | dict(given)
    values = naming.conditions({"notebook": experiment}, values | {"tasks": values["tasks"] or 5})
    return experiment, frozenset(naming.words(values).items())


def mark(root: Path) -> None:
    if not (root / MARK).exists():
        purpose = "The index of this folder lists what `fclkit paper` has yet to run."
        records.write(root / MARK, {"format": records.FORMAT, "purpose": purpose})


def index(folder: Path) -> Path:
    """Build the index of any folder, with the verdicts if it is meant to hold the grid."""
    root = collect.existing(folder)
    if not (root / MARK).exists():
        return build_index(root)
    from fclkit.workbook.paper.overview import overview  # which reads this module

    return build_index(root, overview)

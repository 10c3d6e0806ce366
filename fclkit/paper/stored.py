"""Which cells of the grid a folder holds, and its index."""

import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from fclkit._utils.files import StrPath, atomic
from fclkit._utils.progress import note
from fclkit.paper import grid
from fclkit.paper.grid import Cell
from fclkit.reporting import collect, notebooks, records
from fclkit.reporting.averaging import grouped
from fclkit.reporting.collect import Entry
from fclkit.reporting.index import Planned, build_index

MARK = "grid.json"  # in a folder that is meant to hold the grid
ROUNDS = 5  # a task, in both experiments
TITLES = {"afcl": "AFCL", "fedae": "FedAE"}


def find(root: Path, cells: Iterable[Cell]) -> dict[Cell, Entry]:
    """The cells that have a result under `root`. As in the index, the first folder counts."""
    runs = collect.scan(root)[0] if root.is_dir() else []
    return _match([entry for run in runs for entry in run.entries], cells)


def evidence(folder: StrPath | None = None) -> dict[Cell, Entry]:
    """The results that a verdict may rest on: by default the committed ones."""
    runs, problems = collect.scan(collect.existing(str(folder or notebooks.COMMITTED)))
    for problem in problems:
        note(f"Left out: {problem}")
    entries = [entry for run in runs for entry in run.entries]
    whole = [e for e in entries if not any(n.startswith("This copy of") for n in e.notes)]
    return _match(whole, grid.cells())


def _match(entries: Sequence[Entry], cells: Iterable[Cell]) -> dict[Cell, Entry]:
    held = {}
    for entry in reversed(entries):
        if entry.notebook in TITLES and not entry.from_file and not _changed(entry):
            usual = entry.epochs is None or entry.budget == "full"
            budget = None if usual else (entry.rounds, entry.epochs)
            method = entry.method, entry.given.get("model"), budget
            held[_key(entry.notebook, entry.given, method)] = entry
    found = {}
    for cell in cells:
        method = cell.method, cell.model, (ROUNDS, cell.epochs) if cell.epochs else None
        if (key := _key(cell.experiment, cell.parameters, method)) in held:
            found[cell] = held[key]
    return found


def _changed(entry: Entry) -> bool:
    """Whether the user gave the method a setting of their own."""
    asked = (entry.given.get("settings") or {}).get(entry.method, {})
    return any(entry.sources.get(name) == "yours" for name in asked)


def _key(experiment: str, given: Mapping[str, Any], method: Hashable) -> Hashable:
    values = {**_defaults(experiment), **given}
    values["tasks"] = values["tasks"] or 5
    conditions = collect.conditions(experiment, values)
    return experiment, frozenset(records.flat(conditions).items()), method


@cache
def _defaults(experiment: str) -> dict[str, Any]:
    return notebooks.find(experiment).defaults


def planned(root: Path) -> list[Planned]:
    """The grid in a few rows: methods share one if they are equally far."""
    cells = grid.cells()
    done = find(root, cells)
    rows = []
    for (experiment, dataset), its in grouped(cells, lambda c: (c.experiment, c.dataset)).items():
        progress = [
            (alike[0], sum(cell in done for cell in alike), len(alike))
            for alike in grouped(its, lambda cell: cell.label).values()
        ]
        for (part, epochs, count, total), row in grouped(
            progress, lambda each: (each[0].part, each[0].epochs, *each[1:])
        ).items():
            words = f"experiment={experiment} dataset={dataset} part={part}"
            if len(row) < sum(cell.part == part for cell, *_ in progress):
                words += f" methods={','.join(cell.method for cell, *_ in row)}"
            methods = ", ".join(cell.label for cell, *_ in row)
            methods += f"; at {epochs} local epochs" if epochs else ""
            methods += "" if part == "features" else "; needs a GPU"
            command = f"fclkit paper {words} --download"
            rows.append(Planned(experiment, dataset, methods, count, total, command))
    return rows


def mark(root: Path) -> None:
    if not (root / MARK).exists():
        purpose = "The index of this folder lists what `fclkit paper` has yet to run."
        records.write(root / MARK, {"format": records.FORMAT, "purpose": purpose})


def index(folder: Path) -> Path:
    """Build the index of any folder, with the state of the grid if it is meant to hold that."""
    root = collect.existing(folder)
    return build_index(root, planned(root) if (root / MARK).exists() else [])


def keep_notebooks(root: Path, found: Mapping[Cell, Entry]) -> None:
    """Copy one report of each experiment and dataset to where git does not ignore it.

    A report shows only the methods of its own run. The one that shows most is kept.
    """
    for (experiment, dataset), cells in grouped(found, lambda c: (c.experiment, c.dataset)).items():
        kept = root / experiment / f"{dataset}.ipynb"
        reports = [root / found[cell].folder / "report.ipynb" for cell in cells]
        texts = [path.read_bytes() for path in dict.fromkeys([*reports, kept]) if path.is_file()]
        if texts:
            best = max(texts, key=lambda text: _breadth(text, experiment))
            if not kept.is_file() or kept.read_bytes() != best:
                with atomic(kept) as scratch:
                    scratch.write_bytes(best)


def _breadth(notebook: bytes, own: str) -> tuple[bool, int]:
    """Whether a report shows the paper's own method, and how many methods it was given."""
    for cell in json.loads(notebook)["cells"]:
        if "injected-parameters" in cell["metadata"].get("tags", []):
            methods = notebooks.assignments("".join(cell["source"])).get("methods") or [own]
            return own in methods, len(methods)
    return False, 0

"""`fclkit reproduce`: recompute some cells from nothing, and set them beside the committed ones."""

import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fclkit.data import downloads
from fclkit.errors import FclkitError
from fclkit.paper import grid, running, stored
from fclkit.paper.grid import Cell
from fclkit.reporting import collect, index, sweep
from fclkit.reporting.averaging import grouped
from fclkit.reporting.collect import Entry
from fclkit.reporting.runner import run_all

DEFAULT = ("dataset=mnist", "seed=42", "part=features", "methods=afcl,ncm,lda,fedavg")

# In points. docs/reproducing.md gives the reasons.
EXACT, ON_FEATURES, TRAINED = 0.02, 0.5, 3.0

RATIOS = ("retention", "krs", "krt")
HEADLINE = "accuracy"


class Figure(NamedTuple):
    name: str
    yours: float
    ours: float
    tolerance: float

    @property
    def difference(self) -> float:
        """Two undefined values agree. One alone is infinitely far."""
        undefined = math.isnan(self.yours) + math.isnan(self.ours)
        return (self.yours - self.ours, math.inf, 0.0)[undefined]

    @property
    def agrees(self) -> bool:
        return abs(self.difference) <= self.tolerance


def reproduce(words: list[str], committed: Path, root: Path, size: int = 1) -> bool:
    """Print the comparison of the cells that `words` choose, and return whether all agree."""
    committed = collect.existing(committed)
    if root.resolve().is_relative_to(committed.resolve()):
        raise FclkitError(f"The new results would land among those in {committed}. Change --out.")
    cells = grid.select(words or DEFAULT)
    ours = stored.find(committed, cells)
    lacking = [cell for cell in cells if cell not in ours]
    if not ours or (lacking and not words):
        raise FclkitError(
            f"{committed} has no result of {lacking[0].method} for {lacking[0]}. Its README.md "
            "lists what there is to reproduce, and `fclkit paper` runs what is missing."
        )
    if lacking:
        print(f"Leaving out {len(lacking)} of {len(cells)} results, which are not committed.")
    # This covers the results that are not recomputed too, and needs no training.
    if tables := index.outdated(committed):
        print(
            f"The results in {committed} do not give its {', '.join(tables)}. One of the two has "
            f"been altered; after a change that you meant, run `fclkit index {committed}`."
        )

    yours = _recompute(list(ours), root, size)
    agreeing = 0
    for split, its in grouped(ours, str).items():
        rows = []
        for cell in its:
            figures = compare(yours[cell], ours[cell]) if cell in yours else []
            agreeing += bool(figures) and all(figure.agrees for figure in figures)
            rows += [_row(cell, figure) for figure in _telling(figures)]
        print(f"\n{split}")
        print(pd.DataFrame(rows).to_string(index=False) if rows else "The run failed.")
    print(f"\n{agreeing} of {len(ours)} results agree with those in {committed}.")
    if tables:
        print("But its tables and its results disagree: see above.")
    return agreeing == len(ours) and not tables


def _recompute(cells: list[Cell], root: Path, size: int) -> dict[Cell, Entry]:
    found: dict[Cell, Entry] = {}
    for dataset, its in grouped(cells, lambda cell: cell.dataset).items():
        folders: list[Path] = []
        jobs = [job for words in running.commands(its) for job in sweep.plan(words)]
        with _empty_cache(dataset):
            run_all(jobs, root, size, force=True, on_stored=folders.append)
        for folder in folders:  # and no other: `root` may hold the same cell from before
            found |= stored.find(folder, its)
    return found


@contextmanager
def _empty_cache(dataset: str) -> Iterator[None]:
    """Kernels find the dataset, or keep its download, but no features and no results."""
    before = {name: os.environ.get(name) for name in ("FCLKIT_DATA", "FCLKIT_CACHE")}
    data = running.data_root(dataset) or downloads.roots()[0]
    with tempfile.TemporaryDirectory(prefix="fclkit-") as cache:
        os.environ.update(FCLKIT_DATA=str(data), FCLKIT_CACHE=cache)
        try:
            yield
        finally:
            for name, value in before.items():
                if value is None:
                    del os.environ[name]
                else:
                    os.environ[name] = value


def compare(yours: Entry, ours: Entry) -> list[Figure]:
    """Every accuracy and ratio of a closed-form method, and the mean accuracies of another."""
    trained = yours.epochs is not None
    tolerance = EXACT if yours.parameters["backbone"] == "pixels" else ON_FEATURES
    tolerance = TRAINED if trained else tolerance
    new, old = _figures(yours, trained), _figures(ours, trained)
    return [Figure(n, new.get(n, math.nan), old.get(n, math.nan), tolerance) for n in new | old]


def _figures(entry: Entry, trained: bool) -> dict[str, float]:
    lists: dict[str, Any] = {name: entry.curves[name] for name in collect.CURVES[entry.kind]}
    if "accuracy_matrix" in entry.result:
        rows = enumerate(entry.result["accuracy_matrix"], 1)
        lists |= {f"accuracy_matrix[{i}]": np.array(row[:i], float) for i, row in rows}
    found = {HEADLINE: float(entry.totals["accuracy"])}
    for name, values in lists.items():
        if not trained:
            unit, scale = (" in %", 100) if name.endswith(("krs", "krt")) else ("", 1)
            found |= {f"{name}[{j}]{unit}": scale * value for j, value in enumerate(values, 1)}
        elif not name.endswith(RATIOS):  # a ratio to a forgotten task's accuracy is all noise
            found[f"mean {name}"] = float(np.mean(values))
    return found


def _telling(figures: list[Figure]) -> list[Figure]:
    """Pooled accuracy, and whichever other figure is furthest from ours."""
    if not figures:
        return []
    return [figures[0], max(figures[1:], key=lambda figure: abs(figure.difference))]


def _row(cell: Cell, figure: Figure) -> dict[str, str]:
    first = figure.name == HEADLINE
    return {
        "method": cell.label if first else "",
        "figure": "pooled accuracy" if first else f"furthest: {figure.name}",
        "yours": f"{figure.yours:.2f}",
        "ours": f"{figure.ours:.2f}",
        "difference": f"{figure.difference:+.2f}",
        "tolerance": f"{figure.tolerance:.2f}",
        "": "agrees" if figure.agrees else "DIFFERS",
    }

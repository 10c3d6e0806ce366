"""`fclkit reproduce`: recompute some cells from nothing, and set them beside the committed ones."""

import os
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from fclkit import metrics
from fclkit.data import downloads
from fclkit.errors import FclkitError
from fclkit.reporting import collect, index
from fclkit.reporting.runner import run_all
from fclkit.workbook.paper import grid, running, stored
from fclkit.workbook.paper.grid import grouped

DEFAULT = ("dataset=mnist", "seed=42", "part=features", "methods=afcl,ncm,lda,fedavg-paper")

# In points. docs/reproducing.md gives the reasons.
EXACT, ON_FEATURES, TRAINED = 0.02, 0.5, 3.0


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
    if old := {cell.method for cell, rows in ours.items() if running.is_stale(cell, rows.iloc[-1])}:
        print(
            f"These methods have changed since their results were stored: {', '.join(sorted(old))}."
        )
    # This covers the results that are not recomputed too, and needs no training.
    if tables := index.outdated(committed):
        print(
            f"The results in {committed} do not give its {', '.join(tables)}. One of the two has "
            f"been altered; after a change that you meant, run `fclkit index {committed}`."
        )

    yours = _recompute(ours, root, size)
    agreeing = 0
    for split, its in grouped(ours).items():
        rows = []
        for cell in filter(yours.__contains__, its):
            figures = _compare(yours[cell].iloc[-1], ours[cell].iloc[-1])
            agreeing += figures.agrees.all()
            furthest = figures.difference.iloc[1:].abs().nlargest(1).index
            rows.append(_row(cell.label, "pooled accuracy", figures.iloc[0]))
            rows += [_row("", f"furthest: {name}", figures.loc[name]) for name in furthest]
        print(f"\n{split}")
        print(pd.DataFrame(rows).to_string(index=False) if rows else "The run failed.")
    print(f"\n{agreeing} of {len(ours)} results agree with those in {committed}.")
    if tables:
        print("But its tables and its results disagree: see above.")
    return agreeing == len(ours) and not tables


def _recompute(ours: stored.Found, root: Path, size: int) -> stored.Found:
    found: stored.Found = {}
    folders: list[Path] = []
    for dataset, its in grouped(ours, lambda cell: cell.dataset).items():
        folders.clear()
        jobs = running.jobs(its, like=ours)
        # Kernels find the dataset, or keep its download, but no features and no results.
        data = running.data_root(dataset) or downloads.roots()[0]
        with (
            tempfile.TemporaryDirectory(prefix="fclkit-") as cache,
            patch.dict(os.environ, FCLKIT_DATA=str(data), FCLKIT_CACHE=cache),
        ):
            run_all(jobs, root, size, force=True, on_stored=lambda at, _: folders.append(at))
        for folder in folders:  # and no other: `root` may hold the same cell from before
            found |= stored.find(folder, its, any_settings=True)
    return found


def _compare(yours: Any, ours: Any) -> pd.DataFrame:
    """A row for each figure, pooled accuracy first."""
    trained = pd.notna(yours.epochs)
    tolerance = TRAINED if trained else EXACT if yours.backbone == "pixels" else ON_FEATURES
    # A metric that is newer than our result has nothing to be set against.
    known = [m for m in metrics.named(ours.evaluation).metrics if m.read(ours.result) is not None]
    known = [m for m in known if m.shape != "by class"]  # one row there is a whole point
    runs = {"yours": yours.result, "ours": ours.result}
    figures = pd.DataFrame({who: _figures(known, result, trained) for who, result in runs.items()})
    # Two undefined values agree. One alone is infinitely far.
    difference = (figures.yours - figures.ours).fillna(np.inf).mask(figures.isna().all(axis=1), 0)
    agrees = difference.abs() <= tolerance
    return figures.assign(difference=difference, tolerance=tolerance, agrees=agrees)


def _figures(
    known: list[metrics.Metric], result: dict[str, Any], trained: bool
) -> dict[str, float]:
    """Every value of a closed-form method, and the mean accuracies of another."""
    found = {}
    for metric in sorted(known, key=lambda metric: metric.name != "accuracy"):
        factor, unit = (100, " in %") if metric.no_loss == 1 else (1, "")
        values = np.array(metric.read(result), float) * factor
        if not trained or metric.shape == "number":
            for at, value in np.ndenumerate(values):
                place = "".join(f"[{i + 1}]" for i in at)
                found[metric.name + place + unit] = value
        # A ratio to a forgotten task's accuracy is all noise.
        elif metric.shape == "curve" and not metric.no_loss:
            found[f"mean {metric.name}"] = values.mean()
    return found


def _row(method: str, name: str, figure: pd.Series) -> dict[str, str]:
    return {
        "method": method,
        "figure": name,
        "yours": f"{figure.yours:.2f}",
        "ours": f"{figure.ours:.2f}",
        "difference": f"{figure.difference:+.2f}",
        "tolerance": f"{figure.tolerance:.2f}",
        "": "agrees" if figure.agrees else "DIFFERS",
    }

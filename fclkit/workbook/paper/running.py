"""`fclkit paper`: run the cells of the grid that have no result yet."""

import shlex
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from fclkit import catalog
from fclkit._utils import devices
from fclkit.data import downloads, named
from fclkit.reporting import naming, notebooks
from fclkit.reporting.runner import run_all
from fclkit.reporting.sweep import NotebookJob, plan
from fclkit.workbook.paper import stored
from fclkit.workbook.paper.grid import Cell, grouped


def run(
    cells: list[Cell],
    root: Path,
    *,
    dry_run: bool = False,
    stale: bool = False,
    download: bool = False,
    size: int = 1,
) -> int:
    """Run those of the `cells` that `root` lacks, and return how many runs failed."""
    done = stored.find(root, cells)
    old = {cell: rows.iloc[-1] for cell, rows in done.items() if is_stale(cell, rows.iloc[-1])}
    print(f"{len(done)} of {len(cells)} results are in {root}.")
    if old and not stale:
        print(f"{len(old)} are stale, as their method has a newer version. --stale reruns them:")
        for split, its in grouped(old).items():
            print(f"  {split}: {', '.join(cell.method for cell in its)}")

    wanted = [cell for cell in cells if cell not in done or (stale and cell in old)]
    by_obstacle = _by_obstacle(wanted, download)
    ready = by_obstacle.pop(None, [])
    for obstacle, its in by_obstacle.items():
        print(f"Not run: {len(its)} results. {obstacle}")
    runs = jobs(cell for cell in ready if cell not in old)
    runs += _reruns({cell: old[cell] for cell in ready if cell in old})

    if dry_run:
        print(f"To do: {len(ready)} results in {len(runs)} runs.")
        for job in runs:
            print(f"  {shlex.join(['fclkit', 'run', *job.words, '--out', str(root)])}")
        return 0

    stored.mark(root)
    return run_all(runs, root, size, force=True)


def jobs(cells: Iterable[Cell], like: stored.Found | None = None) -> list[NotebookJob]:
    """A run for each split. The methods of one split share a kernel.

    If they are to be `like` stored results, they take the settings that were chosen for those.
    """
    runs = []
    for its in grouped(cells).values():
        given = its[0].parameters | {"methods": [cell.method for cell in its]}
        if like:
            chosen = {cell.method: _chosen(like[cell].iloc[-1]) for cell in its}
            given |= {"trials": 0, "settings": {name: own for name, own in chosen.items() if own}}
        runs.append((its[0].experiment, given))
    return _plan(runs)


def _chosen(run: Any) -> dict[str, Any]:
    return {name: value for name, value in run.settings.items() if run.sources[name] == "tuned"}


def _reruns(old: Mapping[Cell, Any]) -> list[NotebookJob]:
    """With a run's own parameters, the new results take the place of the old ones."""
    runs = []
    for cells in grouped(old, lambda cell: old[cell].run).values():
        given = naming.other_than(old[cells[0]].defaults, old[cells[0]].given)
        methods = dict.fromkeys([*(cell.method for cell in cells), *given.get("settings", {})])
        runs.append((cells[0].experiment, given | {"methods": list(methods)}))
    return _plan(runs)


def _plan(runs: Iterable[tuple[str, dict[str, Any]]]) -> list[NotebookJob]:
    notebook = cache(notebooks.unedited)
    return plan([(notebook(name), {k: [v] for k, v in given.items()}) for name, given in runs])


def is_stale(cell: Cell, run: Any) -> bool:
    return run.identity.code != str(catalog.builtins(cell.model)[cell.method].version)


def _by_obstacle(cells: list[Cell], download: bool) -> dict[str | None, list[Cell]]:
    names = dict.fromkeys(cell.dataset for cell in cells)
    missing = [] if download else [name for name in names if data_root(name) is None]

    def obstacle(cell: Cell) -> str | None:
        if cell.part != "features" and devices.resolve("auto").type != "cuda":
            return f"part={cell.part} needs a CUDA card."
        if cell.dataset in missing:
            return (
                f"The dataset {cell.dataset} is missing. Put it under FCLKIT_DATA "
                f"(now {downloads.roots()[0]}), or add --download."
            )
        return None

    return grouped(cells, obstacle)


def data_root(dataset: str) -> Path | None:
    """The place from which the dataset can be loaded without a download."""
    files = named.OFFICIAL[dataset].downloads if dataset in named.OFFICIAL else ()
    for root in downloads.roots():
        forms = [(one.file, one.unpacks_to or one.file.with_suffix("")) for one in files]
        official = all(any((root / form).exists() for form in either) for either in forms)
        if official or any(path.name != "raw" for path in (root / dataset).glob("*/")):
            return root
    return None

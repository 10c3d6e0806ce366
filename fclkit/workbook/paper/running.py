"""`fclkit paper`: run the cells of the grid that have no result yet."""

import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from fclkit import catalog
from fclkit._utils.progress import note
from fclkit.data import downloads, named
from fclkit.errors import FclkitError
from fclkit.reporting import identity, sweep
from fclkit.reporting.runner import run_all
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
    """Bring `root` closer to holding `cells`, and return how many runs failed."""
    done = stored.find(root, cells)
    old = {cell: rows.iloc[-1] for cell, rows in done.items() if _is_stale(cell, rows.iloc[-1])}
    print(f"{len(done)} of {len(cells)} results are in {root}.")
    if old and not stale:
        print(f"{len(old)} are stale, by their version or tuning. --stale reruns them:")
        for split, its in grouped(old).items():
            print(f"  {split}: {', '.join(cell.method for cell in its)}")

    wanted = [cell for cell in cells if cell not in done or (stale and cell in old)]
    by_obstacle = _by_obstacle(wanted, download)
    ready = by_obstacle.pop(None, [])
    for obstacle, its in by_obstacle.items():
        print(f"Not run: {len(its)} results. {obstacle}")
    again = _reruns({cell: old[cell] for cell in ready if cell in old})
    runs = commands([cell for cell in ready if cell not in old]) + again
    untuned = _tunings(filter(_needs_tuning, ready))

    if dry_run:
        print(f"To do: {len(ready)} results in {len(runs)} runs.")
        for words in untuned:
            print(f"  python -m fclkit.tuning {' '.join(words)}")
        for words in runs:
            print(f"  {shlex.join(['fclkit', 'run', *words, '--out', str(root)])}")
        return 0

    def keep(folder: Path, methods: list[str]) -> None:
        stored.keep_notebook(folder)

    jobs = [job for words in runs for job in sweep.plan(words)]
    stored.mark(root)
    for words in untuned:
        note(f"Tuning the baselines on held-out training rows of {words[0]}, once.")
        if subprocess.run([sys.executable, "-m", "fclkit.tuning", *words]).returncode:
            raise FclkitError(f"Tuning on {words[0]} failed. Mend that, or choose other methods.")
    return run_all(jobs, root, size, force=True, on_stored=keep) if jobs else 0


def commands(cells: Iterable[Cell]) -> list[list[str]]:
    """The arguments of `fclkit run` for each split. Methods on one split share a kernel."""
    return [
        _words(its[0].experiment, its[0].parameters | {"methods": [cell.method for cell in its]})
        for its in grouped(cells).values()
    ]


def _reruns(old: Mapping[Cell, Any]) -> list[list[str]]:
    """With a run's own parameters, the new results take the place of the old ones."""
    runs = []
    for cells in grouped(old, lambda cell: old[cell].run).values():
        given = identity.other_than(identity.USUAL, old[cells[0]].given)
        methods = dict.fromkeys([*(cell.method for cell in cells), *given.get("settings", {})])
        runs.append(_words(cells[0].experiment, given | {"methods": list(methods)}))
    return runs


def _words(experiment: str, given: Mapping[str, Any]) -> list[str]:
    return [experiment, *(f"{name}={word}" for name, word in identity.words(given).items())]


def _is_stale(cell: Cell, run: Any) -> bool:
    version = catalog.builtins(cell.model)[cell.method].version
    tuned = catalog.tuned_settings(cell.dataset, cell.experiment, cell.method)
    retuned = not cell.model and not tuned.items() <= run.settings.items()
    return run.version != str(version) or retuned


def _needs_tuning(cell: Cell) -> bool:
    tuned = catalog.tuned_settings(cell.dataset, cell.experiment, cell.method)
    return not (tuned or cell.model) and bool(catalog.candidates(cell.method))


def _tunings(cells: Iterable[Cell]) -> list[list[str]]:
    """The arguments of `fclkit.tuning`, at the budget at which the cells run."""
    return [
        [
            dataset,
            f"--scenario={experiment}",
            f"--methods={','.join(dict.fromkeys(cell.method for cell in its))}",
            *([f"--epochs={epochs}"] if epochs else []),
        ]
        for (dataset, experiment, epochs), its in grouped(
            cells, lambda cell: (cell.dataset, cell.experiment, cell.epochs)
        ).items()
    ]


def _by_obstacle(cells: list[Cell], download: bool) -> dict[str | None, list[Cell]]:
    names = dict.fromkeys(cell.dataset for cell in cells)
    missing = [] if download else [name for name in names if data_root(name) is None]

    def obstacle(cell: Cell) -> str | None:
        if cell.dataset in missing:
            return (
                f"The dataset {cell.dataset} is missing. Put it under FCLKIT_DATA "
                f"(now {downloads.roots()[0]}), or add --download."
            )
        if cell.part != "features" and not torch.cuda.is_available():
            return f"part={cell.part} needs a CUDA card."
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

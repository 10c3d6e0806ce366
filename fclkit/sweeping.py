"""`fclkit.sweep` and `fclkit.tables`: `fclkit run` and `fclkit index` from Python."""

import inspect
import io
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from fclkit._utils.checks import check
from fclkit._utils.files import StrPath
from fclkit._utils.progress import note
from fclkit.errors import FclkitError
from fclkit.reporting import collect, notebooks, records, runner
from fclkit.reporting.parameters import COLUMN_LISTS, Folder
from fclkit.reporting.sweep import plan
from fclkit.workbook.paper import stored

MODULE = """import pickle, sys
sys.path += [place for place in {path!r} if place not in sys.path]
{name} = pickle.loads({pickled!r})
"""


def sweep(notebook: StrPath, out: StrPath | None = None, **parameters: Any) -> pd.DataFrame:
    """Run a notebook once for each setting, as `fclkit run` does, and return the results.

    Parameters
    ----------
    notebook : str or path
        One of ours by its name, such as "bench", or yours by its path.
    out : str or path, default="reports/local"
        Where the reports and their index go, with its tables as CSV and LaTeX.
    **parameters
        The notebook's. A list sweeps, and several lists multiply. `methods` and the lists of a
        table's columns are one value, and a list of lists sweeps them. Any other list, such as
        a `class_order` of labels, goes inside a list. `methods` may hold your own classes.
        A method's setting is swept as `**{"fedprox.mu": [0.1, 1]}`.

    Returns
    -------
    DataFrame
        `fclkit.results` of these runs alone.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     results = sweep("bench", folder, methods=["afcl", "ncm"], alpha=[0.5])
    >>> results[["method", "alpha"]]
      method  alpha
    0   afcl    0.5
    1    ncm    0.5
    """
    if "output_dir" in parameters:
        raise FclkitError("Give the folder as out=, in place of output_dir=.")
    root = Path(check("out", "reports/local" if out is None else out, Folder))
    ran: dict[str, set[str]] = {}

    def on_stored(folder: Path, methods: list[str]) -> None:
        ran.setdefault(folder.relative_to(root).as_posix(), set()).update(methods)

    with tempfile.TemporaryDirectory(prefix="fclkit-") as scratch:
        classes: dict[str, type] = {}

        @cache
        def as_file(method: type) -> str:
            classes[spec := _as_file(method, scratch)] = method
            return spec

        axes = {name: _axis(name, _plain(value, as_file)) for name, value in parameters.items()}
        jobs = plan([(notebooks.find(os.fspath(notebook)), axes)])
        failed = runner.run_all(jobs, root, on_stored=on_stored, classes=classes)
    note(f"The index is {stored.index(root)}")
    if failed:
        raise FclkitError(
            f"{failed} of {len(jobs)} runs failed, for the reasons above. The others are kept in "
            f"{root}, and the same call picks up what is left."
        )
    frame = collect.scan(root).frame
    return collect.tidy(frame[[row.method in ran.get(row.run, ()) for row in frame.itertuples()]])


def tables(runs: Any, out: StrPath = "reports/local") -> Path:
    """Store what `fclkit.run` returned, and write the index with its tables and figures.

    Parameters
    ----------
    runs : Run or list of Run
        Those whose scenarios differ only in the seed, or in a saved split, are averaged.
    out : str or path, default="reports/local"
        The folder. Runs that are already there stand in the tables too.

    Returns
    -------
    Path
        The index's page. The tables are beside it in `tables/`, as CSV and as LaTeX.

    Examples
    --------
    >>> import tempfile
    >>> import fclkit
    >>> run = fclkit.run(fclkit.Scenario.si_blurry(fclkit.load("digits")), ["afcl", "ncm"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     (fclkit.tables(run, folder).parent / "tables/afcl_digits_scores.tex").exists()
    True
    """
    root = Path(check("out", out, Folder))
    for record in collect.records_of(runs):
        records.store(root, record)
    return stored.index(root)


def _axis(name: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        return [value]
    is_one = name in ("methods", *COLUMN_LISTS) and not any(isinstance(v, list) for v in value)
    if not (value or is_one):
        raise FclkitError(f"{name} is an empty list, so nothing would run. Give it a value.")
    return [value] if is_one else value


def _plain(value: Any, as_file: Callable[[type], str]) -> Any:
    """What papermill can write into a cell. A class becomes a file that the kernel imports."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(each, as_file) for each in value]
    if isinstance(value, dict):
        return {key: _plain(each, as_file) for key, each in value.items()}
    if inspect.isclass(value):
        return as_file(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, str | int | float | None):
        raise FclkitError(
            f"A {type(value).__name__} cannot be handed to a notebook. Give data by its name or "
            "path, and a method as its class, with its arguments in `settings`."
        )
    return value


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Code that names both `torch` and `.classes` drags in `torch.classes`, an odd module.
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            return import_module, (value.__name__,)
        return super().reducer_override(value)


def _as_file(method: type, scratch: str) -> str:
    name, pickled = method.__name__, io.BytesIO()
    try:
        _Pickler(pickled).dump(method)
    except Exception as error:
        raise FclkitError(
            f"{name} cannot be sent to another process: {error}. Put it in a file, and name it "
            f"as my_file.py:{name}."
        ) from error
    path = Path(tempfile.mkdtemp(dir=scratch), f"{name}.py")
    source = MODULE.format(path=sys.path, name=name, pickled=pickled.getvalue())
    path.write_text(source, encoding="utf-8")
    return f"{path}:{name}"

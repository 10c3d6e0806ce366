"""Every run under a folder, read and checked: for the index, and as one DataFrame."""

import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fclkit._utils.files import StrPath
from fclkit.errors import FclkitError
from fclkit.metrics import LABEL_SPACES, TABLES
from fclkit.reporting import records

TOTALS = ("accuracy", "runtime_s", "bytes_sent", "bytes_stored")
CURVES = {
    "afcl": ("average_accuracy", "retention"),
    "fedae": (
        "global_accuracy",
        *(f"{space}.{name}" for space in LABEL_SPACES for name in (*TABLES, "krs", "krt")),
    ),
}
# These only choose what runs, or are requests whose outcome each result records for itself.
NOT_CONDITIONS = ("methods", "ablations", "settings", "budget", "device")
OUR_REQUESTS = ("rounds", "epochs", "model")  # in a user's notebook, these may mean anything


class Entry:
    """One method in one run. Building it checks all that the tables will read."""

    def __init__(self, folder: str, record: records.Record, method: str) -> None:
        result, given, data = record["results"][method], record["parameters"], record["data"] or {}
        self.folder, self.notebook, self.method = folder, str(record["notebook"]), method
        self.label, self.sends, self.keeps = (
            str(result[key] or "") for key in ("label", "sends", "keeps")
        )
        self.parameters = conditions(self.notebook, given)
        self.parameters |= {
            "dataset": str(given.get("dataset") or data["name"]),
            "backbone": str(data["backbone"]),
            "fingerprint": str(data["fingerprint"]),
        }
        self.result, self.given, self.from_file = result, given, bool(data.get("from_file"))
        self.slice = str(data.get("slice") or "")
        self.data_key = str(records.data_key(record))
        self.split, self.notes = str(data["split"]), [str(note) for note in data["notes"]]

        self.settings = dict(result["settings"])
        self.sources = {name: str(result["setting_sources"][name]) for name in self.settings}
        self.budget, self.rounds, self.epochs = (
            result["budget"][key] for key in ("name", "rounds", "epochs")
        )
        self.device, self.hardware, self.threads = (
            result["environment"][key] for key in ("device", "hardware", "threads")
        )
        self.code = str(result["environment"].get("code"))
        self.file = str(result["environment"].get("file") or "")

        self.kind = "afcl" if "average_accuracy" in result else "fedae"
        self.totals = dict(zip(TOTALS, _numbers([result[name] for name in TOTALS]), strict=True))
        self.curves = {}
        for name in (*CURVES[self.kind], "cumulative_runtime_s"):
            space, _, key = name.rpartition(".")
            self.curves[name] = _numbers((result[space] if space else result)[key])
        (self.tasks,) = {len(curve) for curve in self.curves.values()}


def conditions(notebook: str, given: Mapping[str, Any]) -> dict[str, Any]:
    dropped = NOT_CONDITIONS + (OUR_REQUESTS if notebook in CURVES else ())
    return {name: value for name, value in given.items() if name not in dropped}


def _numbers(values: list[float | None]) -> np.ndarray:
    numbers = np.array(values, float)
    if numbers.ndim != 1 or not len(numbers) or np.isinf(numbers).any():
        raise ValueError("not a list of numbers")
    return numbers


@dataclass
class Stored:
    """A run's folder, named from the root."""

    folder: str
    notebook: str
    entries: list[Entry] = field(default_factory=list)
    error: str | None = None  # why it failed


def existing(folder: StrPath) -> Path:
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise FclkitError(
            f"There is no folder {root}. Name the one that holds your runs, such as reports/local."
        )
    return root


def scan(root: Path) -> tuple[list[Stored], list[str]]:
    """The runs under `root`, and a sentence about each file that could not be used."""
    runs, problems = [], []

    def short(path: StrPath) -> str:
        return Path(path).relative_to(root).as_posix()

    def closed(error: OSError) -> None:
        problems.append(f"{short(error.filename)} cannot be opened. Check its permissions.")

    for folder, inner, files in os.walk(root, onerror=closed):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        for name in sorted({records.RESULT, records.FAILURE}.intersection(files)):
            path = Path(folder, name)
            try:
                runs.append(_read(path, short(folder)))
            except Exception as error:  # whatever one file holds, the others still count
                newer = isinstance(error, FclkitError) and error.__cause__ is None
                problems.append(
                    str(error).replace(str(path), short(path))
                    if newer
                    else f"{short(path)} is damaged, or is not fclkit's. Delete it and run again."
                )
    return runs, problems


def _read(path: Path, folder: str) -> Stored:
    if path.name == records.FAILURE:
        failure = json.loads(path.read_text(encoding="utf-8"))
        return Stored(folder, str(failure["notebook"]), error=str(failure["error"]))
    record = records.read(path)
    entries = [Entry(folder, record, method) for method in record["results"]]
    return Stored(folder, str(record["notebook"]), entries)


def results(folder: StrPath, *, by_task: bool = False) -> pd.DataFrame:
    """Every run under `folder`, at any depth: a row for each run and method.

    Metrics are those after the last task. With `by_task`, each task has its own row.
    A warning names each failed run, and each file that cannot be read.
    """
    runs, problems = scan(existing(folder))
    problems += [f"{run.folder} failed: {run.error}" for run in runs if run.error is not None]
    for problem in problems:
        warnings.warn(f"Left out: {problem}", stacklevel=2)
    rows = [row for run in runs for entry in run.entries for row in _rows(entry, by_task)]
    if not rows:
        return pd.DataFrame(columns=["run", "notebook", "method", "label"])
    # Part by part, so that the metrics of all kinds of run stand together.
    return pd.concat([pd.DataFrame(part) for part in zip(*rows, strict=True)], axis=1)


def _rows(entry: Entry, by_task: bool) -> list[tuple[dict[str, Any], ...]]:
    names = {"run": entry.folder, "notebook": entry.notebook}
    names |= {"method": entry.method, "label": entry.label}
    training = {
        name: getattr(entry, name)
        for name in ("budget", "rounds", "epochs", "device", "hardware", "threads")
    }
    training["settings"] = " ".join(f"{k}={v}" for k, v in sorted(entry.settings.items()))
    taken = {*names, *training, *TOTALS, *CURVES["afcl"], *CURVES["fedae"], *entry.curves, "task"}
    parameters = {f"parameters.{k}" if k in taken else k: v for k, v in entry.parameters.items()}
    settings = {f"{entry.method}.{name}": value for name, value in entry.settings.items()}
    if by_task:
        metrics = [
            {"task": task + 1} | {name: curve[task] for name, curve in entry.curves.items()}
            for task in range(entry.tasks)
        ]
    else:
        metrics = [entry.totals | {name: entry.curves[name][-1] for name in CURVES[entry.kind]}]
    return [(names, parameters, numbers, training, settings) for numbers in metrics]

"""Every run under a folder, read and checked into one tidy DataFrame."""

import math
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pydantic import FiniteFloat, TypeAdapter

from fclkit import metrics
from fclkit._utils.files import StrPath
from fclkit.errors import FclkitError
from fclkit.reporting import identity, records

NAMES = ["run", "notebook", "method", "label"]
COSTS = ["runtime_s", "bytes_sent", "bytes_received", "bytes_stored"]
TRAINING = ["budget", "rounds", "epochs", "device", "hardware", "threads", "settings"]

_CURVE = TypeAdapter(list[FiniteFloat | None], config={"strict": True})


class RunFolder(NamedTuple):
    folder: str  # from the root
    notebook: str
    error: str | None = None  # why it failed


class Runs(NamedTuple):
    frame: pd.DataFrame  # a row for each run, method and task; `_rows` names the columns
    folders: list[RunFolder]  # also those that failed, or that hold no experiment
    problems: list[str]  # a sentence about each file that could not be used


def results(folder: StrPath, *, by_task: bool = False) -> pd.DataFrame:
    """Read every run under a folder, at any depth.

    Nothing is averaged. A warning names each failed run, and each file that cannot be read.

    Parameters
    ----------
    folder : str or path
        Where `fclkit run` or `workbook.save` stored the runs.
    by_task : bool
        Give each task its own row, in place of the metrics after the last task.

    Returns
    -------
    DataFrame
        A row for each run and method: its names, the run's parameters, the metrics, how it was
        trained, and its settings. A metric that a result lacks is NaN.

    Examples
    --------
    >>> import tempfile
    >>> import fclkit
    >>> from fclkit import workbook
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     p = workbook.parameters(dataset="digits", seed=0, output_dir=folder)
    ...     scenario = fclkit.Scenario.si_blurry(workbook.load(p), tasks=2)
    ...     workbook.save("mine", p, fclkit.run(scenario, "afcl"))
    ...     curves = fclkit.results(folder, by_task=True)
    >>> curves[["run", "method", "task"]]
                      run method  task
    0  mine/digits_seed=0   afcl     1
    1  mine/digits_seed=0   afcl     2
    """
    frame, folders, problems = scan(existing(folder))
    problems += [f"{run.folder} failed: {run.error}" for run in folders if run.error is not None]
    for problem in problems:
        warnings.warn(f"Left out: {problem}", stacklevel=2)
    return tidy(frame, by_task)


def tidy(frame: pd.DataFrame, by_task: bool = False) -> pd.DataFrame:
    """The columns that users see, of some rows of `scan`'s frame."""
    if frame.empty:
        return pd.DataFrame(columns=NAMES)
    frame = (frame if by_task else last_task(frame)).reset_index(drop=True)

    every = [name for each in metrics.EVALUATIONS.values() for name in measures(each)]
    taken = {name: f"parameters.{name}" for name in (*NAMES, *TRAINING, *every, "task")}
    parameters = pd.DataFrame(list(frame.parameters)).rename(columns=taken)
    parameters = parameters.fillna(identity.IMPLIED)  # which older results do not state
    in_words = frame.settings.map(lambda its: " ".join(f"{k}={its[k]}" for k in sorted(its)))
    settings = pd.DataFrame(
        {f"{run.method}.{name}": value for name, value in run.settings.items()}
        for run in frame.itertuples()
    )
    measured = frame[_shown(frame, by_task)]
    training = frame[TRAINING].assign(settings=in_words)
    return pd.concat([frame[NAMES], parameters, measured, training, settings], axis=1)


def _shown(frame: pd.DataFrame, by_task: bool) -> list[str]:
    used = {m.name: m for name in frame.evaluation.unique() for m in metrics.named(name).metrics}
    numbers = [name for name, metric in used.items() if metric.shape == "number"]
    curves = [name for name, metric in used.items() if metric.shape == "curve"]
    return ["task", *curves, "cumulative_runtime_s"] if by_task else [*numbers, *COSTS, *curves]


def last_task(frame: pd.DataFrame) -> pd.DataFrame:
    """A row for each run and method."""
    return frame[frame.task == frame.tasks]


def measures(evaluation: metrics.Evaluation) -> list[str]:
    """The columns that hold numbers. One that is not by task has its value in the last row."""
    own = [metric.name for metric in evaluation.metrics if metric.fits_a_cell]
    return [*own, *COSTS, "cumulative_runtime_s"]


def existing(folder: StrPath) -> Path:
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise FclkitError(
            f"There is no folder {root}. Name the one that holds your runs, such as reports/local."
        )
    return root


def scan(root: Path) -> Runs:
    """The runs under `root`, by the names of their folders."""
    rows, folders, problems = [], [], []

    def short(path: StrPath) -> str:
        return Path(path).relative_to(root).as_posix()

    def closed(error: OSError) -> None:
        problems.append(f"{short(error.filename)} cannot be opened. Check its permissions.")

    for folder, inner, files in os.walk(root, onerror=closed):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        for name in sorted({records.RESULT, records.FAILURE}.intersection(files)):
            path = Path(folder, name)
            try:
                if name == records.FAILURE:
                    failure = records.FailureFile.model_validate_json(path.read_bytes())
                    folders.append(RunFolder(short(folder), failure.notebook, failure.error))
                    continue
                record = records.read(path)
                rows += [row for m in record["results"] for row in _rows(short(folder), record, m)]
                folders.append(RunFolder(short(folder), record["notebook"]))
            except FclkitError as error:
                problems.append(f"{short(path)}: {error}".replace(f": {path}", ""))
            except Exception:  # whatever one file holds, the others still count
                problems.append(f"{short(path)} {records.DAMAGED}")
    return Runs(pd.DataFrame(rows), folders, problems)


def _rows(folder: str, record: records.Record, method: str) -> list[dict[str, Any]]:
    stored, given = record["results"][method], record["parameters"]
    data, result = records.Data(**record["data"]), records.Result(**stored)
    evaluation, budget = metrics.evaluation_of(stored), result.budget
    dataset, tasks = str(given.get("dataset") or data.name), len(result.cumulative_runtime_s)
    used = {"dataset": dataset, "backbone": data.backbone, "fingerprint": data.fingerprint}
    shared = {
        "run": folder,
        "notebook": record["notebook"],
        "method": method,
        "evaluation": evaluation.name,
        "given": given,
        "parameters": identity.conditions(record["notebook"], given) | used,
        "dataset": dataset,
        "data": identity.data_key(record),
        "by_authors": given.get("protocol") == "authors",
        "validation": given.get("evaluate") == "validation",
        "seed": str(given.get("seed")),
        "tasks": tasks,
        **data.model_dump(include={"backbone", "split", "slice", "from_file", "notes", "rows"}),
        **result.model_dump(include={"label", "sends", "keeps", "settings"}),
        "sources": {name: result.setting_sources[name] for name in result.settings},
        "budget": budget.name,
        "rounds": budget.rounds,
        "epochs": budget.epochs,
        "schedule": _schedule(budget, given),
        **result.environment.model_dump(),
        "result": stored,
    }
    values = result.model_dump(include={*COSTS, "cumulative_runtime_s"})
    values |= {m.name: m.read(stored) for m in evaluation.metrics if m.fits_a_cell}
    rows = [shared | {"task": task + 1} for task in range(tasks)]
    for name, value in values.items():
        curve = value if isinstance(value, list) else [None] * (tasks - 1) + [value]
        for row, number in zip(rows, _CURVE.validate_python(curve), strict=True):
            row[name] = math.nan if number is None else number
    return rows


def _schedule(budget: records.Budget, given: dict[str, Any]) -> str:
    if budget.epochs is not None:
        return f"{budget.name} {budget.rounds} × {budget.epochs}"
    # Rounds matter to a one-shot method only when they decide who is drawn.
    everyone = given.get("participation", 1) == 1
    return "one shot" if everyone else f"one shot, {budget.rounds} draws"

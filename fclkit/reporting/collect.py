"""Every run under a folder, read and checked into one tidy DataFrame."""

import math
import os
import warnings
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pydantic import FiniteFloat, TypeAdapter

from fclkit import metrics
from fclkit._utils.digests import digest
from fclkit._utils.files import StrPath
from fclkit.errors import FclkitError
from fclkit.experiment.identity import Identity, read_right
from fclkit.reporting import naming, records, reduced, roster

NAMES = ["run", "notebook", "method", "label"]
COSTS = ["runtime_s", "bytes_sent", "bytes_received", "bytes_stored"]
TRAINING = ["budget", "rounds", "epochs", "device", "hardware", "threads", "settings"]
# A result's identity, and its test rows, as `fclkit.compare` reads them.
PAIRING = ["source", "split_hash", "variant", "test_set", "class_rows", "right"]

_IDENTITY = TypeAdapter(Identity)
_CURVE = TypeAdapter(list[FiniteFloat | None], config={"strict": True})


class RunFolder(NamedTuple):
    folder: str  # from the root
    notebook: str
    title: str  # its parameters in words
    error: str | None = None  # why it failed


class Runs(NamedTuple):
    frame: pd.DataFrame  # a row for each run, method and task; `_rows` names the columns
    folders: list[RunFolder]  # also those that failed, or that hold no experiment
    problems: list[str]  # a sentence about each file that could not be used


def results(folder: Any, *, by_task: bool = False) -> pd.DataFrame:
    """Read every run under a folder, at any depth, or what `fclkit.run` returned.

    Nothing is averaged. A warning names each failed run, and each file that cannot be read.

    Parameters
    ----------
    folder : str, path, Run or list of Run
        Where `fclkit run` or `workbook.save` stored the runs, or the runs themselves.
    by_task : bool
        Give each task its own row, in place of the metrics after the last task.

    Returns
    -------
    DataFrame
        A row for each run and method: its names, the run's parameters, the metrics, how it was
        trained, its settings, and its identity. A metric that a result lacks is NaN.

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
    if not isinstance(folder, str | os.PathLike):
        rows = (_rows(f"run {at}", record) for at, record in enumerate(records_of(folder), 1))
        return tidy(_frame(chain.from_iterable(rows)), by_task)
    frame, folders, problems = scan(existing(folder))
    problems += [f"{run.folder} failed: {run.error}" for run in folders if run.error is not None]
    for problem in problems:
        warnings.warn(f"Left out: {problem}", stacklevel=2)
    return tidy(frame, by_task)


def records_of(runs: Any) -> list[records.RunRecord]:
    from fclkit.experiment.outcome import Run  # and so torch

    runs = list(runs) if isinstance(runs, Iterable) else [runs]
    if not runs or not all(isinstance(run, Run) for run in runs):
        raise FclkitError(
            "Give what fclkit.run returned, a list of such runs, or the DataFrame or the folder "
            "of a sweep."
        )
    return [records.of_run(run) for run in runs]


def parameters(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Each row's conditions. One that only other rows state has its default."""
    names = dict.fromkeys(name for own in frame.parameters for name in own)
    return [
        {name: own.get(name, defaults.get(name)) for name in names}
        for own, defaults in zip(frame.parameters, frame.defaults, strict=True)
    ]


def tidy(frame: pd.DataFrame, by_task: bool = False) -> pd.DataFrame:
    """The columns that users see, of some rows of `scan`'s frame."""
    if frame.empty:
        return pd.DataFrame(columns=NAMES)
    frame = (frame if by_task else last_task(frame)).reset_index(drop=True)

    every = [name for each in metrics.EVALUATIONS.values() for name in measures(each)]
    ours = (*NAMES, *TRAINING, *PAIRING, *every, "task")
    given = pd.DataFrame(parameters(frame)).rename(columns={k: f"parameters.{k}" for k in ours})
    given["fingerprint"] = frame.fingerprint
    in_words = frame.settings.map(lambda its: " ".join(f"{k}={its[k]}" for k in sorted(its)))
    settings = pd.DataFrame(
        {f"{run.method}.{name}": value for name, value in run.settings.items()}
        for run in frame.itertuples()
    )
    measured = frame[_shown(frame, by_task)]
    training = frame[TRAINING].assign(settings=in_words)
    pairing = frame[PAIRING].assign(variant=frame.variant + ", " + frame.effort)
    return pd.concat([frame[NAMES], given, measured, training, settings, pairing], axis=1)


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
                    record = dict(records.FailureFile.model_validate_json(path.read_bytes()))
                else:
                    record = records.read(path) | {"error": None}
                    rows += _rows(short(folder), record)
                yours = ".py:" in str(record["parameters"].get("methods"))
                title = " ".join(naming.title(record, methods=yours or not record.get("results")))
                folders.append(RunFolder(short(folder), record["notebook"], title, record["error"]))
            except FclkitError as error:
                problems.append(f"{short(path)}: {error}".replace(f": {path}", ""))
            except Exception:  # whatever one file holds, the others still count
                problems.append(f"{short(path)} {records.DAMAGED}")
    return Runs(_frame(rows), folders, problems)


def _frame(rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """Two folds of sorted data can have the same row numbers. Their test rows tell them apart."""
    frame = pd.DataFrame(rows)
    if len(frame):
        known = frame.test_set.where(frame.test_set != "")
        are_folds = known.groupby([frame.source, frame.split_hash]).transform("nunique") > 1
        own = [digest(both)[:16] for both in frame.split_hash + frame.test_set]
        frame["split_hash"] = frame.split_hash.mask(are_folds, own)
    return frame


def _rows(folder: str, record: records.RunRecord) -> list[dict[str, Any]]:
    return [row for method in record["results"] for row in _method_rows(folder, record, method)]


def _method_rows(folder: str, record: records.RunRecord, method: str) -> list[dict[str, Any]]:
    stored, given = record["results"][method], record["parameters"]
    data, result = records.Data(**record["data"]), records.Result(**stored)
    identity = _IDENTITY.validate_python(stored["identity"])
    evaluation, budget = metrics.named(stored["evaluation"]), result.budget
    dataset, tasks = str(given.get("dataset") or data.name), len(result.cumulative_runtime_s)
    used = {"dataset": dataset, "backbone": data.backbone, "tasks": tasks}
    used["seed"] = given.get("seed", identity.seed)
    if (participation := identity.budget["participation"]) != 1:
        used["participation"] = participation
    # Rounds matter to a one-shot method only when they decide who is drawn.
    effort = f"rounds={budget.rounds}, epochs={budget.epochs}"
    schedule = f"{budget.name} {budget.rounds} × {budget.epochs}"
    if reduced.short_extractor(data.backbone):
        schedule = schedule.replace("full", "reduced")
    if budget.epochs is None:
        effort = "" if participation == 1 else f"rounds={budget.rounds}"
        schedule = "one shot" if participation == 1 else f"one shot, {budget.rounds} draws"
    shared = {
        "run": folder,
        "notebook": record["notebook"],
        "method": method,
        "evaluation": evaluation.name,
        "given": given,
        "defaults": naming.defaults(record),
        "parameters": naming.conditions(record, given) | used,
        "dataset": dataset,
        "identity": identity,
        "source": identity.data,
        "split": str(given.get("split") or ""),
        "split_hash": identity.split,
        "variant": _variant(identity, result, given.get("gamma")),
        "by_authors": given.get("protocol") == "authors",
        "validation": given.get("evaluate") == "validation",
        "seed": str(used["seed"]),
        "tasks": tasks,
        **data.model_dump(exclude={"name"}),
        **result.model_dump(
            include={"label", "sends", "keeps", "settings", "never_predicted", *PAIRING}
        ),
        "sources": {name: result.setting_sources[name] for name in result.settings},
        "budget": budget.name,
        "rounds": budget.rounds,
        "epochs": budget.epochs,
        "effort": effort,
        "schedule": schedule,
        **result.environment.model_dump(),
        "result": stored,
    }
    if result.right is not None:
        read_right(stored)  # a damaged one is better named now
    values = result.model_dump(include={*COSTS, "cumulative_runtime_s"})
    values |= {m.name: m.read(stored) for m in evaluation.metrics if m.fits_a_cell}
    rows = [shared | {"task": task + 1} for task in range(tasks)]
    for name, value in values.items():
        curve = value if isinstance(value, list) else [None] * (tasks - 1) + [value]
        for row, number in zip(rows, _CURVE.validate_python(curve), strict=True):
            row[name] = math.nan if number is None else number
    return rows


def _variant(identity: Identity, result: records.Result, gamma: Any) -> str:
    """The settings and code of a result in words, as in "mu=0.1, version 2".

    The condition names the run's `gamma`, so a built-in method names only one that differs from it.
    """
    settings = {k: "None" if value is None else value for k, value in identity.settings.items()}
    code = [f"code {identity.code[:6]}"]
    if identity.method in roster.METHODS:
        code = [f"version {identity.code}"]
        if gamma is not None:
            own = result.settings.get("gamma")
            settings["gamma"] = None if own == gamma else own
    elif result.environment.file:
        code.insert(0, f"from {result.environment.file}")
    words = [f"{name}={word}" for name, word in sorted(naming.words(settings).items())]
    return ", ".join([*words, *code])

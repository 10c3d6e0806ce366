"""What the notebooks share: checked parameters, computed prose, checks and result.json."""

import hashlib
from collections.abc import Collection
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from IPython import get_ipython
from IPython.display import display

from fclkit._utils.escaping import markdown_text as text
from fclkit.data.backbones.checkpoints import check_backbone
from fclkit.errors import unknown
from fclkit.reporting import records
from fclkit.reporting.inputs import check_devices
from fclkit.reporting.notebooks import assignments
from fclkit.reporting.parameters import check as check_parameters

__all__ = ["check", "finding", "parameters", "save", "say", "text"]


def parameters(**given: Any) -> SimpleNamespace:
    """The notebook's parameters in their normal form, or a refusal of a wrong name or value."""
    shell = get_ipython()
    if shell is not None:
        _refuse_misspelt(shell.user_ns.get("In", []), given)
    values = check_parameters(given)
    check_backbone(values.get("backbone", "auto"))
    check_devices([values.get("device")])
    return SimpleNamespace(**values)


def _refuse_misspelt(history: list[str], given: Collection[str]) -> None:
    """papermill injects any name after the parameters cell, and only warns of an unknown one."""
    cells = [cell for cell in history if _assigned(cell)]
    while cells and not cells[-1].startswith("# Parameters\n"):
        if set(_assigned(cells.pop())) & set(given):
            return  # the parameters were set by hand since
    if len(cells) < 2:
        return
    known = {*given, *(name for cell in cells[:-1] for name in _assigned(cell))}
    for name in _assigned(cells[-1]):
        if name not in known and not name.startswith("PAPERMILL_"):
            raise unknown("parameter", name, given)


def _assigned(cell: str) -> list[str]:
    try:
        return list(assignments(cell))
    except SyntaxError:
        return []


def say(markdown: str) -> None:
    """Show computed prose."""
    display({"text/markdown": markdown}, raw=True)


def finding(markdown: str) -> None:
    """Show computed prose, which the HTML report also lifts to its top."""
    display({"text/markdown": markdown}, raw=True, metadata={"fclkit": {"finding": True}})


def check(what: str, value: Any, *, below: float | None = None, above: float | None = None) -> None:
    """Assert a strict bound. The verdict leaves out the value, whose last digits vary."""
    if below is None and above is None:
        raise TypeError("check needs a bound: below= or above=.")
    value = float(value)
    limits = {"above": above, "below": below}
    bounds = " and ".join(f"{side} {at:g}" for side, at in limits.items() if at is not None)
    if not ((below is None or value < below) and (above is None or value > above)):
        raise AssertionError(f"{what}: {value:g} is not {bounds}")
    print(f"✓ {what}: {bounds}")


def save(notebook: str, p: SimpleNamespace, run: Any = None, *, measured: Any = None) -> None:
    """If `p.output_dir` is set, write result.json under it, beside the methods already there.

    `measured` is a dictionary of further figures, in plain JSON.
    """
    if getattr(p, "output_dir", None) is None:
        return
    record = records.new(notebook, vars(p))
    if run is not None:
        stored = record["parameters"]
        if "tasks" in stored:
            stored["tasks"] = run.scenario.tasks
        if "methods" in stored:
            stored["methods"] = stored["methods"] or list(run.results)
        data = _data_record(run) | {"from_file": bool(records.user_files(vars(p)))}
        record |= {"data": data, "results": run.results}
    if measured is not None:
        record["measured"] = measured
    records.store(Path(p.output_dir), record)


def _data_record(run: Any) -> dict[str, Any]:
    # A table's own client and task columns change the split, but not the fingerprint.
    split = hashlib.sha256()
    for task in run.scenario.train:
        for rows in task:
            split.update(rows.astype("<i8").tobytes() + b"client")
        split.update(b"task")
    identity = {"fingerprint": run.scenario.data.fingerprint, "split": split.hexdigest()[:16]}
    return {**run.data_record, **identity}

"""What the notebooks share: checked parameters, their data, computed prose, checks, result.json.

Examples
--------
>>> import fclkit
>>> from fclkit import workbook
>>> p = workbook.parameters(dataset="digits", seed=0, output_dir=None)
>>> run = fclkit.run(fclkit.Scenario.si_blurry(workbook.load(p), seed=p.seed), "afcl")
>>> workbook.check("accuracy", run.results["afcl"]["accuracy"], above=80)
✓ accuracy: above 80
>>> workbook.save("mine", p, run)
"""

import hashlib
from collections.abc import Collection, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from IPython import get_ipython
from IPython.display import display
from pandas import DataFrame
from pandas.util import hash_pandas_object

import fclkit
from fclkit._utils.escaping import markdown_text as text
from fclkit.data.backbones.checkpoints import check_backbone
from fclkit.errors import FclkitError, unknown
from fclkit.reporting import records
from fclkit.reporting.inputs import check_devices
from fclkit.reporting.notebooks import assignments, find
from fclkit.reporting.parameters import OUR_TYPES, READING, TYPES
from fclkit.reporting.parameters import check as check_parameters
from fclkit.workbook.saving import save

if TYPE_CHECKING:
    from fclkit.data.dataset import Dataset

__all__ = ["check", "finding", "load", "parameters", "save", "say", "text"]


class Parameters(SimpleNamespace):
    # The reading options that were injected undeclared, until `load` has used them.
    __slots__ = ("_unused",)


def parameters(**given: Any) -> SimpleNamespace:
    """Check a notebook's parameters, and refuse a wrong name or value.

    Parameters
    ----------
    **given
        Each parameter by its name. A name that fclkit does not know passes through. With
        `dataset` among them, papermill may also inject the reading options of `fclkit.load`.

    Returns
    -------
    SimpleNamespace
        The values in their normal form.

    Examples
    --------
    >>> p = parameters(alpha="1e-3", overlap="false", mine=[1, 2])
    >>> p.alpha, p.overlap, p.mine
    (0.001, False, [1, 2])
    """
    undeclared = _undeclared(given)
    for name in undeclared:
        if name not in READING or "dataset" not in given:
            raise unknown("parameter", name, given)
    # A notebook that has only some of these names may mean something else by them.
    reading = READING if READING.keys() <= given.keys() else {k: READING[k] for k in undeclared}
    values = check_parameters(given | undeclared, reading | TYPES)
    check_backbone(values.get("backbone", "auto"))
    check_devices([values.get("device")])
    p = Parameters(**values)
    p._unused = list(undeclared)
    return p


def parameters_of(notebook: str, scope: Mapping[str, Any], **further: Any) -> SimpleNamespace:
    """`parameters` for one of our notebooks: each name of its parameters cell, from `scope`.

    If you add a parameter to your copy of the notebook, pass it as a keyword.
    """
    own = {name: scope[name] for name in find(notebook).defaults if name in scope}
    own |= check_parameters({k: v for k, v in own.items() if k in OUR_TYPES}, OUR_TYPES)
    return parameters(**own | further)


def _undeclared(given: Collection[str]) -> dict[str, Any]:
    """papermill injects any name after the parameters cell, and only warns of an unknown one."""
    scope = shell.user_ns if (shell := get_ipython()) else {}
    cells = [cell for cell in scope.get("In", []) if _assigned(cell)]
    while cells and not cells[-1].startswith("# Parameters\n"):
        if set(_assigned(cells.pop())) & set(given):
            return {}  # the parameters were set by hand since
    if len(cells) < 2:
        return {}
    known = {*given, *(name for cell in cells[:-1] for name in _assigned(cell))}
    injected = assignments(cells[-1]).items()
    return {k: v for k, v in injected if k not in known and not k.startswith("PAPERMILL_")}


def _assigned(cell: str) -> list[str]:
    try:
        return list(assignments(cell))
    except SyntaxError:
        return []


def load(p: SimpleNamespace, **further: Any) -> "Dataset":
    """Load `p.dataset` as the parameters say.

    Parameters
    ----------
    p : SimpleNamespace
        From `parameters`. Its reading options, `seed`, `classes` and `per_class` are used, as far
        as it has them.
    **further
        Keywords of `fclkit.load`, which take the place of those of `p`.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> len(load(parameters(dataset="digits", classes=3)).classes)
    3
    """
    names = ("dataset", *READING, "seed", "classes", "per_class")
    chosen = {name: value for name in names if (value := getattr(p, name, None)) is not None}
    if isinstance(p, Parameters):
        p._unused = []
    return fclkit.load(**chosen | further)


def say(markdown: str) -> None:
    """Show computed prose. Put a user's words through `text` first."""
    display({"text/markdown": markdown}, raw=True)


def finding(markdown: str) -> None:
    """Show computed prose, which the HTML report also lifts to its top."""
    display({"text/markdown": markdown}, raw=True, metadata={"fclkit": {"finding": True}})


def check(what: str, value: Any, *, below: float | None = None, above: float | None = None) -> None:
    """Assert a strict bound, and print a verdict without the value, whose last digits vary.

    Parameters
    ----------
    what : str
        What is measured.
    value : float
    below, above : float, optional
        The bounds; at least one.

    Examples
    --------
    >>> check("gap", 3e-12, below=1e-9)
    ✓ gap: below 1e-09
    """
    if below is None and above is None:
        raise TypeError("check needs a bound: below= or above=.")
    value = float(value)
    limits = {"above": above, "below": below}
    bounds = " and ".join(f"{side} {at:g}" for side, at in limits.items() if at is not None)
    if not ((below is None or value < below) and (above is None or value > above)):
        raise AssertionError(f"{what}: {value:g} is not {bounds}")
    print(f"✓ {what}: {bounds}")

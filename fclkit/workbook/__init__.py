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

import re
from collections.abc import Collection
from difflib import get_close_matches
from types import FunctionType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from IPython import get_ipython
from IPython.display import display

import fclkit
from fclkit._utils.escaping import markdown_text as text
from fclkit.data.backbones.checkpoints import check_backbone
from fclkit.data.screening import for_experiment
from fclkit.errors import FclkitError, unknown
from fclkit.reporting.inputs import check_devices
from fclkit.reporting.notebooks import assignments
from fclkit.reporting.parameters import DEFAULTS, KNOWN, READING, TYPES, types_of
from fclkit.reporting.parameters import check as check_parameters
from fclkit.workbook.saving import save

if TYPE_CHECKING:
    from fclkit.data.dataset import Dataset

__all__ = ["check", "finding", "load", "parameters", "save", "say", "text"]


class Parameters(SimpleNamespace):
    __slots__ = (
        "_before",  # the variables that were there before this run began
        "_made",  # those that the run made, once it has reached `save`
        "_scope",
        "_unused",  # the reading options that were injected undeclared, until `load` has used them
    )

    def finish(self) -> None:
        """Refuse an option that nothing has read, and note which variables belong to this run."""
        if self._unused:
            raise FclkitError(
                f"This notebook has no parameter {self._unused[0]}. Drop it, or read the data with "
                "workbook.load(p), which takes it."
            )
        self._made: set[str] = self._made or self._scope.keys() - self._before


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
    p = _checked(given | undeclared, reading | TYPES, scope={})
    p._unused = list(undeclared)
    return p


def parameters_of(notebook: str, scope: dict[str, Any]) -> SimpleNamespace:
    """Begin a run of one of our notebooks: move its parameters from `scope` into the result.

    Those that are not set take their defaults. The variables of the last run are dropped, so that
    no cell can show an old result after this one, or a later one, has refused its input.
    """
    shell = get_ipython()
    if kernel := getattr(shell, "kernel", None):
        # After an error, "Run All" skips only the cells that have reached the kernel by then.
        kernel.stop_on_error_timeout = 1.0
        shell.events.register("post_run_cell", _after_cell)
    defaults = DEFAULTS[notebook] | {"output_dir": None}
    given = {name: scope.pop(name) for name in defaults if name in scope}
    cell = next((names for names in map(_assigned, _history()[::-1]) if "output_dir" in names), [])
    _forget_run(scope, but=cell)
    if "output_dir" not in given or not getattr(shell, "last_execution_succeeded", True):
        raise FclkitError(
            "The parameters cell has not just run to its end. Mend it if it shows an error, keep "
            "its line that sets output_dir, and run it and all cells below it."
        )
    for name in _undeclared(defaults):
        raise unknown("parameter", name, defaults)
    # The cell may also hold variables of the user's own, unless they would pass for parameters.
    parameter_names = {*KNOWN, "methods", "settings"}
    for name in cell:
        if name not in defaults and (
            name in parameter_names or get_close_matches(name, defaults, cutoff=0.8)
        ):
            error = unknown("parameter", name, defaults)
            raise FclkitError(f"{error} If it is a variable of your own, rename it.")
    return _checked(defaults | given, types_of(notebook), scope)


def _after_cell(result: Any) -> None:
    """If the parameters cell fails, "Run All" may skip the set-up and yet run some later cells."""
    if result and not result.success and re.search(r"(?m)^output_dir *=", result.info.raw_cell):
        scope = get_ipython().user_ns
        _forget_run(scope)
        for name in _assigned(result.info.raw_cell):
            scope.pop(name, None)


def _forget_run(scope: dict[str, Any], but: Collection[str] = ()) -> None:
    if isinstance(last := scope.pop("p", None), Parameters):
        for name in (last._made or scope.keys() - last._before) - {*but}:
            # IPython's own variables, imports and definitions hold no result.
            if not (
                name[0] == "_" or isinstance(scope.get(name), ModuleType | FunctionType | type)
            ):
                scope.pop(name, None)


def _checked(given: dict[str, Any], types: dict[str, Any], scope: dict[str, Any]) -> Parameters:
    values = check_parameters(given, types)
    check_backbone(values.get("backbone", "auto"))
    check_devices([values.get("device")])
    p = Parameters(**values)
    p._scope, p._before, p._made, p._unused = scope, set(scope), set(), []
    return p


def _history() -> list[str]:
    """The cells that this kernel has run."""
    return shell.user_ns.get("In", []) if (shell := get_ipython()) else []


def _undeclared(given: Collection[str]) -> dict[str, Any]:
    """papermill injects any name after the parameters cell, and only warns of an unknown one."""
    cells = [cell for cell in _history() if _assigned(cell)]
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
    names = ("dataset", *READING, "seed", "classes", "per_class", "blocks")
    chosen = {name: value for name in names if (value := getattr(p, name, None)) is not None}
    if isinstance(p, Parameters):
        p._unused = []
    return for_experiment(fclkit.load(**chosen | further))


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

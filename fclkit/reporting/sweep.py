"""The planner: from each parameter's values to a list of checked runs."""

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fclkit._utils import checks
from fclkit.errors import FclkitError, unknown
from fclkit.reporting import arguments, naming, notebooks, parameters, records
from fclkit.reporting.notebooks import Notebook

MAX_RUNS = 10_000

Axes = Mapping[str, list[Any]]  # the values of each parameter


@dataclass(frozen=True)
class NotebookJob:
    """One run of one notebook."""

    notebook: Notebook
    given: dict[str, Any]  # what is injected
    parameters: dict[str, Any]  # the same, with the notebook's defaults

    @property
    def words(self) -> list[str]:
        """As `fclkit run` takes it."""
        given = naming.words(records.without_paths(self.given))
        return [self.notebook.name, *(f"{name}={word}" for name, word in given.items())]

    def __str__(self) -> str:
        return " ".join(self.words)

    def value(self, name: str) -> Any:
        """A parameter of one of our notebooks. A user's may mean something else by its name."""
        return self.parameters.get(name) if self.notebook.original else None


def plan(sweeps: Sequence[tuple[Notebook, Axes]]) -> list[NotebookJob]:
    """A run of each notebook for each combination of its values."""
    for notebook, axes in sweeps:
        _refuse_unknown(axes, [notebook])
    count = sum(math.prod(map(len, axes.values())) for _, axes in sweeps)
    if count > MAX_RUNS:
        raise FclkitError(
            f"This sweep has {count:,} runs, past the limit of {MAX_RUNS:,}: at about 1 MiB a run, "
            f"its reports would need {count // 1024:,} GiB. Sweep fewer values at a time."
        )
    jobs = [
        _job(notebook, dict(zip(axes, values, strict=True)))
        for notebook, axes in sweeps
        for values in itertools.product(*axes.values())
    ]
    return list({(job.notebook.name, repr(job.given)): job for job in jobs}.values())


def from_shell(words: Sequence[str]) -> list[NotebookJob]:
    """The runs that `fclkit run WORDS` asks for. A name goes to each notebook that takes it."""
    names, texts = arguments.sort(words)
    if "output_dir" in texts:
        raise FclkitError(f"With `fclkit run`, give output_dir as --out {texts['output_dir']}.")
    chosen = [notebooks.find(name) for name in names or notebooks.workbook()]
    for first, second in itertools.combinations(chosen, 2):
        if first.name == second.name and first.text != second.text:
            raise FclkitError(
                f"Two notebooks are called {first.name}, and would share their reports. Rename one."
            )
    _refuse_unknown(texts, chosen)

    def axes(notebook: Notebook) -> Axes:
        own = [name for name in texts if _target(name) in _takes(notebook)]
        return {name: _values(notebook, name, texts[name]) for name in own}

    return plan([(notebook, axes(notebook)) for notebook in chosen])


def _types(notebook: Notebook) -> dict[str, Any]:
    """In a user's notebook with a `dataset`, we know only the keywords of `load` that it lacks."""
    if notebook.original:
        return parameters.types_of(notebook.original)
    reading = parameters.READING if "dataset" in notebook.defaults else {}
    return {name: kind for name, kind in reading.items() if name not in notebook.defaults}


def _takes(notebook: Notebook) -> list[str]:
    return [name for name in notebook.defaults | _types(notebook) if name != "output_dir"]


def _target(name: str) -> str:
    """The notebook's parameter that a name sets: `fedprox.mu` goes into `settings`."""
    return "settings" if "." in name else name


def _refuse_unknown(given: Mapping[str, Any], chosen: list[Notebook]) -> None:
    known = {name: None for notebook in chosen for name in _takes(notebook)}
    for name in given:
        if not known:
            raise FclkitError(
                f"{chosen[0].name} has no parameters. Set {name} in a cell tagged `parameters`."
            )
        if _target(name) not in known:
            raise unknown("parameter", name, known)


def _job(notebook: Notebook, chosen: dict[str, Any]) -> NotebookJob:
    values = {name: value for name, value in notebook.defaults.items() if value is not ...}
    values.pop("output_dir", None)
    given = {name: value for name, value in chosen.items() if "." not in name}
    for name, value in chosen.items():
        if "." in name:
            method, _, setting = name.rpartition(".")
            settings = (values | given).get("settings") or {}
            if not isinstance(settings, dict) or not isinstance(settings.get(method, {}), dict):
                raise FclkitError(f"{name} cannot be added to settings={settings!r}. Drop either.")
            own = settings.get(method, {}) | {setting: value}
            given["settings"] = settings | {method: own}
    values |= given
    types = _types(notebook)
    known = {name: value for name, value in values.items() if notebook.original or name in types}
    values |= parameters.check(known, types)
    return NotebookJob(notebook, {name: values[name] for name in given}, values)


def _values(notebook: Notebook, name: str, text: str) -> list[Any]:
    """`text` as the kind of values that the parameter's type, or else its default, calls for."""
    default, typed = notebook.defaults.get(name), name in _types(notebook)
    if name in parameters.COLUMN_LISTS and (typed or isinstance(default, list | tuple | None)):
        columns = arguments.values(name, text, arguments.as_text)
        is_one = None not in columns and not any(isinstance(each, list) for each in columns)
        return [columns] if is_one else columns
    if name in parameters.TEXTS if typed else isinstance(default, str):
        if os.path.exists(text):  # noqa: PTH110
            return [text]
        return arguments.values(name, text, arguments.as_text if name in parameters.KNOWN else str)
    is_file = os.path.exists(text) and isinstance(arguments.as_value(text), str)  # noqa: PTH110
    found = [text] if is_file else arguments.values(name, text)
    return found if typed else [_like(default, name, value) for value in found]


def _like(default: Any, name: str, value: Any) -> Any:
    if isinstance(default, bool):
        return checks.check(name, value, bool)
    if isinstance(default, int | float) and type(value) not in (int, float):
        # Such as gamma=auto and tasks=none, which `workbook.parameters` takes.
        return checks.check(name, value, parameters.TYPES.get(name, float))
    if isinstance(default, list | tuple) and not isinstance(value, list | None):
        return [value]
    return value

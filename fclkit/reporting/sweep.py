"""From the words of a command line, or from values, to a list of checked runs."""

import ast
import itertools
import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fclkit._utils import checks
from fclkit.errors import FclkitError, unknown
from fclkit.reporting import identity, notebooks, parameters, records
from fclkit.reporting.notebooks import Notebook

MAX_RUNS = 10_000
WORDS = {"none": None, "null": None, "true": True, "false": False}


@dataclass(frozen=True)
class NotebookJob:
    """One run of one notebook."""

    notebook: Notebook
    given: dict[str, Any]  # what is injected
    parameters: dict[str, Any]  # the same, with the notebook's defaults

    def __str__(self) -> str:
        given = identity.words(records.without_paths(self.given))
        return " ".join([self.notebook.name, *(f"{name}={word}" for name, word in given.items())])

    def value(self, name: str) -> Any:
        """A parameter, if the notebook has it and means by it what we do."""
        return self.parameters.get(name) if self.notebook.follows_rules else None


def plan(arguments: Sequence[str]) -> list[NotebookJob]:
    """Every run that `fclkit run ARGUMENTS` asks for. A name goes to each notebook that has it."""
    names, axes = _sort(arguments)
    chosen = [notebooks.find(name) for name in names or notebooks.workbook()]
    _refuse_namesakes(chosen)
    _refuse_unknown(axes, chosen)
    grids = [
        {
            name: [_value(notebook, name, word) for word in _sweep(notebook, name, text)]
            for name, text in axes.items()
            if _target(name) in _takes(notebook)
        }
        for notebook in chosen
    ]
    return _jobs(chosen, grids)


def plan_values(name: str, axes: dict[str, list[Any]]) -> list[NotebookJob]:
    """The same for one notebook, from each parameter's values."""
    if "output_dir" in axes:
        raise FclkitError("Give the folder as out=, in place of output_dir=.")
    chosen = [notebooks.find(name)]
    _refuse_unknown(axes, chosen)
    return _jobs(chosen, [axes])


def _jobs(chosen: list[Notebook], grids: list[dict[str, list[Any]]]) -> list[NotebookJob]:
    count = sum(math.prod(map(len, grid.values())) for grid in grids)
    if count > MAX_RUNS:
        raise FclkitError(
            f"This sweep has {count:,} runs, past the limit of {MAX_RUNS:,}: at about 1 MiB a run, "
            f"its reports would need {count // 1024:,} GiB. Sweep fewer values at a time."
        )
    jobs = [
        _job(notebook, dict(zip(grid, values, strict=True)))
        for notebook, grid in zip(chosen, grids, strict=True)
        for values in itertools.product(*grid.values())
    ]
    return list({(job.notebook.name, repr(job.given)): job for job in jobs}.values())


def _sort(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    names, axes = [], {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not equals or (argument.endswith(".ipynb") and os.path.isfile(argument)):  # noqa: PTH113
            names.append(argument)
        elif name in axes:
            raise FclkitError(f"{name} is given twice. To sweep, write {name}=a,b.")
        elif name == "output_dir":
            raise FclkitError(f"With `fclkit run`, write --out {text} in place of {argument}.")
        else:
            axes[name] = text
    return names, axes


def _takes(notebook: Notebook) -> list[str]:
    return [*notebook.defaults, *(parameters.READING if notebook.loads else ())]


def _types(notebook: Notebook) -> dict[str, Any]:
    if not notebook.follows_rules:
        return {}
    ours = parameters.OUR_TYPES if "workbook.parameters_of(" in notebook.text else {}
    return (parameters.READING if notebook.loads else {}) | parameters.TYPES | ours


def _sweep(notebook: Notebook, name: str, text: str) -> list[str]:
    """A word for each run."""
    if os.path.exists(text):  # noqa: PTH110
        return [text]
    words = _split(name, text)
    lists = any(word.startswith("[") for word in words)
    if notebook.loads and name in parameters.COLUMN_LISTS and len(words) > 1 and not lists:
        return [f"[{text}]"]
    return words


def _split(name: str, text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    words, depth, quote = [""], 0, ""
    for character in text:
        if quote:
            quote = "" if character == quote else quote
        elif character in "'\"" and words[-1].rstrip()[-1:] in ("", "[", "{", ",", ":"):
            quote = character
        elif character == "," and depth == 0:
            words.append("")
            continue
        else:
            depth += (character in "[{") - (character in "]}")
        words[-1] += character
    words = [word.strip() for word in words]
    if depth or quote or not all(words):
        fault = "an unmatched bracket or quote" if depth or quote else "an empty value"
        raise FclkitError(
            f"{name}={text} has {fault}. Write {name}=a,b to sweep and '{name}=[a,b]' for one "
            "list, without spaces."
        )
    return words


def _target(name: str) -> str:
    """The notebook's parameter that a name sets: `fedprox.mu` goes into `settings`."""
    return "settings" if "." in name else name


def _refuse_namesakes(chosen: list[Notebook]) -> None:
    for first, second in itertools.combinations(chosen, 2):
        if first.name == second.name and first.text != second.text:
            raise FclkitError(
                f"Two notebooks are called {first.name}, and would share their reports. Rename one."
            )


def _refuse_unknown(axes: dict[str, Any], chosen: list[Notebook]) -> None:
    known = {name: None for notebook in chosen for name in _takes(notebook)}
    known.pop("output_dir", None)
    for name in axes:
        if not known:
            raise FclkitError(
                f"{chosen[0].name} has no parameters. Set {name} in a cell tagged `parameters`."
            )
        if _target(name) not in known:
            raise unknown("parameter", name, known)


def _job(notebook: Notebook, chosen: dict[str, Any]) -> NotebookJob:
    given = {name: value for name, value in chosen.items() if "." not in name}
    for name, value in chosen.items():
        if "." in name:
            method, _, setting = name.rpartition(".")
            settings = given.get("settings", notebook.defaults["settings"]) or {}
            if not isinstance(settings, dict) or not isinstance(settings.get(method, {}), dict):
                raise FclkitError(f"{name} cannot be added to settings={settings!r}. Drop either.")
            own = settings.get(method, {}) | {setting: value}
            given["settings"] = settings | {method: own}
    values = {name: value for name, value in notebook.defaults.items() if value is not ...} | given
    values.pop("output_dir", None)
    if notebook.follows_rules:
        values = parameters.check(values, _types(notebook))
    return NotebookJob(notebook, {name: values[name] for name in given}, values)


def _value(notebook: Notebook, name: str, word: str) -> Any:
    """`word` as the kind of value that the parameter's type, or else its default, calls for."""
    default, value = notebook.defaults.get(name), _literal(name, word)
    if name in _types(notebook):
        if name in parameters.COLUMN_LISTS and value not in (None, []):
            items = _split(name, word[1:-1]) if isinstance(value, list) else [word]
            return [_text(name, item) for item in items]
        as_typed = name in parameters.TEXTS and isinstance(value, int | float)  # such as 007
        return word if as_typed else value
    if isinstance(default, str):
        return _text(name, word)
    if isinstance(default, bool):
        return checks.check(name, word, bool)
    if isinstance(default, int | float) and type(value) not in (int, float):
        raise FclkitError(f"{name} must be a number, like its default {default}, not {word!r}.")
    if isinstance(default, list | tuple) and not isinstance(value, list | None):
        return [value]
    return value


def _text(name: str, word: str) -> str:
    return value if isinstance(value := _literal(name, word), str) else word


def _literal(name: str, word: str) -> Any:
    if word[0] == "[" and word[-1] == "]":
        inside = word[1:-1].strip()
        return [_literal(name, item) for item in _split(name, inside)] if inside else []
    if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"":
        return word[1:-1]
    if word.lower() in WORDS:
        return WORDS[word.lower()]
    for parse in (int, float, _dictionary):
        try:
            return parse(word)
        except (ValueError, SyntaxError, TypeError):
            pass
    return word


def _dictionary(word: str) -> dict[str, Any]:
    value = ast.literal_eval(word) if word[0] == "{" else None
    if not isinstance(value, dict):
        raise ValueError(word)
    return json.loads(json.dumps(value))  # papermill would turn a tuple into text

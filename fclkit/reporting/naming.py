"""A run's parameters in words, for people and for file names. `Identity` tells results apart."""

import re
from collections.abc import Mapping
from typing import Any

from fclkit._utils.digests import digest
from fclkit.reporting.parameters import DEFAULTS, READING_DEFAULTS

LONGEST_NAME = 100

# Parameters are named in this order, and then by the alphabet.
LEADING = ("dataset", "alpha", "tasks", "clients", "seed")
# A run's name has these even at their defaults.
ALWAYS = (*LEADING, "class_order")
# These only choose what runs, or are requests whose outcome each result records for itself.
REQUESTS = ("methods", "ablations", "settings", "budget", "device")
# So are these, in our notebooks. A user's notebook may mean other things by them.
OUR_REQUESTS = ("rounds", "epochs", "trials", "model", "ladder", "blocks")


def words(parameters: Mapping[str, Any]) -> dict[str, str]:
    """Each value that is set, as the command line writes it: `settings` becomes `fedprox.mu`."""
    found: dict[str, str] = {}
    for name, value in parameters.items():
        if isinstance(value, dict):
            inner = words(dict(sorted(value.items())))
            found |= {k if name == "settings" else f"{name}.{k}": v for k, v in inner.items()}
        elif value is not None:
            found[name] = _word(value)
    return found


def _word(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ",".join(map(_word, value)) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def in_order(parameters: Mapping[str, Any]) -> dict[str, Any]:
    names = (*LEADING, *sorted(parameters))
    return {name: parameters[name] for name in names if name in parameters}


def other_than(usual: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that are set to other than their `usual` values, and the `ALWAYS` ones."""
    given = {name: value for name, value in in_order(parameters).items() if value is not None}
    return {k: v for k, v in given.items() if k in ALWAYS or v != usual.get(k)}


def defaults(record: Mapping[str, Any]) -> dict[str, Any]:
    """What a parameter was in this run, if the run is older than the parameter."""
    return DEFAULTS.get(record.get("copy_of") or record["notebook"], READING_DEFAULTS)


def conditions(record: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `parameters` that hold for every method of the run."""
    ours = (record.get("copy_of") or record["notebook"]) in DEFAULTS
    requests = (*REQUESTS, *OUR_REQUESTS) if ours else REQUESTS
    return {name: value for name, value in parameters.items() if name not in requests}


def title(record: Mapping[str, Any], methods: bool) -> list[str]:
    """The words that name a run, as in `cifar100 alpha=0.1 seed=0`."""
    given = record["parameters"] if methods else record["parameters"] | {"methods": None}
    shown = words(other_than(defaults(record), given))
    named = [word if name == "dataset" else f"{name}={word}" for name, word in shown.items()]
    return named or ["default"]


def safe_name(*parts: str) -> str:
    """The parts joined by _, as a name that any file system keeps apart from other names.

    If that needs a change, a hash is added. A part that does not fit is left out whole, since
    half a number would read as another number.
    """
    kept: list[str] = []
    for part in parts:
        if len("_".join([*kept, part.lower()])) <= LONGEST_NAME:
            kept.append(part.lower())
    name = re.sub(r"[^a-z0-9_=.,+-]+", "-", "_".join(kept)).strip(".-")
    name = re.sub(r"^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", r"_\1", name)
    return name if name and name == "_".join(parts) else f"{name}_{digest(parts)[:6]}"

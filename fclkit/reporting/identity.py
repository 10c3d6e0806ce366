"""What makes two runs the same: for a folder's name, for joining, averaging and the grid alike."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from fclkit._utils.digests import digest
from fclkit.data.names import NAMES
from fclkit.reporting import notebooks

LONGEST_NAME = 80

# Parameters are named in this order, and then by the alphabet.
LEADING = ("dataset", "alpha", "tasks", "clients", "seed")
# The first results were stored without these, so at their defaults they count as not set.
IMPLIED = {
    "missing": "refuse",
    "preprocessing": "antialiased",
    "precision": "float32",
    "protocol": "ours",
}
# A folder's name leaves these out.
USUAL = IMPLIED | {
    "backbone": "auto",
    "blurry": 0.1,
    "budget": "auto",
    "device": "auto",
    "disjoint": 0.5,
    "evaluate": "test",
    "floor": 0.2,
    "gamma": 1.0,
    "ladder": 1,
    "overlap": True,
    "participation": 1.0,
    "partition": "dirichlet",
}
# These only choose what runs, or are requests whose outcome each result records for itself.
REQUESTS = ("methods", "ablations", "settings", "budget", "device")
OUR_REQUESTS = ("rounds", "epochs", "model", "ladder")  # a user's notebook may mean others

_our_notebooks = cache(notebooks.workbook)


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


def other_than(usual: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that are set, and not to their `usual` values, in the order of naming."""
    ordered = {name: parameters.get(name) for name in (*LEADING, *sorted(parameters))}
    return {k: v for k, v in ordered.items() if v is not None and v != usual.get(k)}


def conditions(notebook: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that hold for every method of a run."""
    requests = REQUESTS + (OUR_REQUESTS if notebook in _our_notebooks() else ())
    return {name: value for name, value in parameters.items() if name not in requests}


def data_key(record: Mapping[str, Any]) -> str | None:
    """What tells one run's data from another's.

    Features differ in their last bits from one processor to the next, and so do their fingerprints.
    A built-in dataset is therefore known by its name and backbone, unless a user's file took part.
    """
    data, name = record.get("data") or {}, record["parameters"].get("dataset")
    if name in NAMES and "backbone" in data and not data.get("from_file"):
        return digest([name, data["backbone"]])
    # The first results on a table were of its columns as they stood, under the same fingerprint.
    return digest([data["fingerprint"], "table"]) if data.get("table") else data.get("fingerprint")


def folder_name(parameters: Mapping[str, Any], joinable: bool = True) -> str:
    """Short, readable and valid on Windows. If `joinable`, it leaves out the methods."""
    shown = words(other_than(USUAL, {**parameters, "methods": None} if joinable else parameters))
    parts = [word if name == "dataset" else f"{name}={word}" for name, word in shown.items()]
    return safe_name("_".join(parts) or "default")


def suffix(held: Mapping[str, Any], record: Mapping[str, Any]) -> str:
    """What ends the folder's name of `record`, where the plain name is that of the run `held`."""
    theirs, ours = ([data_key(r), (r.get("data") or {}).get("split")] for r in (held, record))
    return "" if ours == theirs else f"_{digest(ours)[:8]}"


def safe_name(text: str) -> str:
    """`text` if any file system keeps it apart from other names, else a likeness and a hash."""
    name = re.sub(r"[^a-z0-9_=.,+-]+", "-", text.lower())[:LONGEST_NAME].strip(".-")
    name = re.sub(r"^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", r"_\1", name)
    return name if name and name == text else f"{name}_{digest(text)[:6]}"

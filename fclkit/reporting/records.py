"""Where a run lives and what its result.json holds."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

from fclkit.errors import FclkitError
from fclkit.files import atomic, locked

FORMAT = 1
RESULT = "result.json"
FAILURE = "failure.json"
LONGEST_NAME = 80

Record = dict[str, Any]

# A folder's name starts with these, and leaves out a parameter that has its usual value.
LEADING = ("dataset", "alpha", "tasks", "clients", "seed")
USUAL = {
    "backbone": "auto",
    "blurry": 0.1,
    "budget": "auto",
    "device": "auto",
    "disjoint": 0.5,
    "evaluate": "test",
    "floor": 0.2,
    "gamma": 1.0,
    "overlap": True,
    "participation": 1.0,
    "partition": "dirichlet",
}


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def without_paths(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters as they are stored: plain JSON, with each file known by its name alone."""
    stored = {name: value for name, value in parameters.items() if name != "output_dir"}
    for name in ("dataset", "backbone"):
        if isinstance(stored.get(name), str) and os.path.exists(stored[name]):  # noqa: PTH110
            stored[name] = Path(stored[name]).absolute().name
    if stored.get("methods"):
        stored["methods"] = [_method_name(method) for method in stored["methods"]]
    return json.loads(json.dumps(stored, default=_plain))


def _method_name(method: Any) -> str:
    if isinstance(method, str):
        return PureWindowsPath(method).name if "/" in method or "\\" in method else method
    return getattr(method, "__name__", type(method).__name__)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def folder_name(parameters: Mapping[str, Any]) -> str:
    """Short, readable and valid on Windows. Runs share it only if they differ in methods alone."""
    shown = {name: parameters.get(name) for name in (*LEADING, *sorted(parameters))}
    for method, settings in sorted((shown.pop("settings", None) or {}).items()):
        shown |= {f"{method}.{name}": settings[name] for name in sorted(settings)}
    words = [
        str(value) if name == "dataset" else f"{name}={_word(value)}"
        for name, value in shown.items()
        if name != "methods" and value is not None and value != USUAL.get(name)
    ]
    return safe_name("_".join(words) or "default")


def _word(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ",".join(map(_word, value)) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def safe_name(text: str) -> str:
    """`text` if any file system keeps it apart from other names, else a likeness and a hash."""
    name = re.sub(r"[^a-z0-9_=.,+-]+", "-", text.lower())[:LONGEST_NAME].strip(".-")
    name = re.sub(r"^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", r"_\1", name)
    return name if name == text else f"{name}_{digest(text)[:6]}"


def read(path: Path) -> Record:
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        if record["format"] > FORMAT:
            raise FclkitError(f"{path} was written by a newer fclkit. Upgrade fclkit to use it.")
        return {**record, "parameters": {**record["parameters"]}, "results": {**record["results"]}}
    except FclkitError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FclkitError(
            f"{path} cannot be read as a result ({error!r}). Move or delete it, then run again."
        ) from error


def write(path: Path, record: Record) -> None:
    with atomic(path) as scratch:
        text = json.dumps(record, indent=1, ensure_ascii=False, default=_plain)
        scratch.write_text(text + "\n", encoding="utf-8", newline="\n")


@contextmanager
def joining(root: Path, record: Record) -> Iterator[tuple[Path, Record]]:
    """Yield the run's folder and `record` with the methods already there; then store that.

    Other data under the same name gets a folder of its own.
    """
    home = root / safe_name(record["notebook"])
    name = folder_name(record["parameters"])
    with locked(home / "runs"):
        folder = home / name
        if _holds_other_data(folder, record):
            folder = home / f"{name}_{digest(_data_identity(record))[:8]}"
        if (folder / RESULT).exists():
            record = _merged(read(folder / RESULT), record)
        yield folder, record
        write(folder / RESULT, record)


def _data_identity(record: Record) -> list[str | None]:
    data = record.get("data") or {}
    return [data.get("fingerprint"), data.get("split")]


def _holds_other_data(folder: Path, record: Record) -> bool:
    path = folder / RESULT
    return path.exists() and _data_identity(read(path)) != _data_identity(record)


def _merged(old: Record, new: Record) -> Record:
    parameters = dict(new["parameters"])
    if "methods" in parameters:
        both = [*(old["parameters"].get("methods") or []), *(parameters["methods"] or [])]
        parameters["methods"] = list(dict.fromkeys(both)) or None
    return {**new, "parameters": parameters, "results": old["results"] | new["results"]}

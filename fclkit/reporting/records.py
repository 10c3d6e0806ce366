"""Where a run lives and what its result.json holds."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fclkit._utils.digests import digest
from fclkit._utils.files import atomic, locked
from fclkit.data.names import NAMES
from fclkit.errors import FclkitError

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


def new(notebook: str, parameters: Mapping[str, Any]) -> Record:
    """The record of a run, as yet without results."""
    data = None
    if found := user_files(parameters).get("dataset"):  # two files may have one name
        data = {"fingerprint": digest(os.path.realpath(found[1]))}
    stored = without_paths(parameters)
    return {
        "format": FORMAT,
        "notebook": notebook,
        "parameters": stored,
        "data": data,
        "results": {},
    }


def user_files(parameters: Mapping[str, Any]) -> dict[str, tuple[str, Path]]:
    """The parameters that name files: what precedes the path, and the path in full."""
    found = {}
    for name in ("dataset", "backbone", "results"):
        value = parameters.get(name)
        if isinstance(value, str) and value not in (*NAMES, "auto", "pixels", "resnet18"):
            model = re.match(r"[\w.]{2,}:", value) if name == "backbone" else None  # NAME:PATH
            prefix = model[0] if model else ""
            path = os.path.abspath(Path(value.removeprefix(prefix)).expanduser())  # noqa: PTH100
            if os.path.exists(path):  # noqa: PTH110
                found[name] = prefix, Path(path)
    return found


def without_paths(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters as they are stored: plain JSON, with each file known by its name alone."""
    stored = {name: value for name, value in parameters.items() if name != "output_dir"}
    stored |= {name: prefix + path.name for name, (prefix, path) in user_files(stored).items()}
    if isinstance(stored.get("methods"), list):
        stored["methods"] = [_method_name(method) for method in stored["methods"]]
    return json.loads(json.dumps(stored, default=_plain, skipkeys=True))


def _method_name(method: Any) -> str:
    if isinstance(method, str):
        return re.split(r"[/\\]", method)[-1] if ".py:" in method else method
    return getattr(method, "__name__", type(method).__name__)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def flat(parameters: Mapping[str, Any]) -> dict[str, str]:
    """Each value that is set, as the command line writes it: `settings` becomes `fedprox.mu`."""
    words: dict[str, str] = {}
    for name, value in parameters.items():
        if isinstance(value, dict):
            inner = flat(dict(sorted(value.items())))
            words |= {k if name == "settings" else f"{name}.{k}": v for k, v in inner.items()}
        elif value is not None:
            words[name] = _word(value)
    return words


def folder_name(parameters: Mapping[str, Any], joinable: bool = True) -> str:
    """Short, readable and valid on Windows. If `joinable`, it leaves out the methods."""
    shown = {
        name: parameters.get(name)
        for name in (*LEADING, *sorted(parameters))
        if not (joinable and name == "methods") and parameters.get(name) != USUAL.get(name)
    }
    words = [word if name == "dataset" else f"{name}={word}" for name, word in flat(shown).items()]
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
    return name if name and name == text else f"{name}_{digest(text)[:6]}"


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
        scratch.write_text(text + "\n", encoding="utf-8", errors="replace", newline="\n")


@contextmanager
def joining(root: Path, record: Record) -> Iterator[tuple[Path, Record]]:
    """Yield the run's folder and `record` with the methods already there; then store that.

    Other data under the same name gets a folder of its own.
    """
    home = root / safe_name(record["notebook"])
    name = folder_name(record["parameters"], joinable=bool(record["results"]))
    with locked(home / "runs"):
        folder = home / name
        if _holds_other_data(folder, record):
            folder = home / f"{name}_{digest(_data_identity(record))[:8]}"
        if (folder / RESULT).exists():
            record = _merged(read(folder / RESULT), record)
        yield folder, record
        write(folder / RESULT, record)


def store(root: Path, record: Record) -> Path:
    with joining(root, record) as (folder, _):
        return folder


def data_key(record: Record) -> str | None:
    """What tells one run's data from another's.

    Features differ in their last bits from one processor to the next, and so do their fingerprints.
    A built-in dataset is therefore known by its name and backbone, unless a user's file took part.
    """
    data, name = record.get("data") or {}, record["parameters"].get("dataset")
    if name in NAMES and "backbone" in data and not data.get("from_file"):
        return digest([name, data["backbone"]])
    return data.get("fingerprint")


def _data_identity(record: Record) -> list[str | None]:
    return [data_key(record), (record.get("data") or {}).get("split")]


def _holds_other_data(folder: Path, record: Record) -> bool:
    path = folder / RESULT
    return path.exists() and _data_identity(read(path)) != _data_identity(record)


def _merged(old: Record, new: Record) -> Record:
    parameters = dict(new["parameters"])
    if "methods" in parameters and old["results"]:
        both = [*(old["parameters"].get("methods") or []), *(parameters["methods"] or [])]
        parameters["methods"] = list(dict.fromkeys(both)) or None
    return {**new, "parameters": parameters, "results": old["results"] | new["results"]}

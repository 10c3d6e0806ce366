"""What result.json holds, and how it is read and written."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

from fclkit._utils.digests import digest
from fclkit._utils.files import atomic, locked
from fclkit.data.names import NAMES
from fclkit.errors import FclkitError
from fclkit.reporting import identity

FORMAT = 1
RESULT = "result.json"
FAILURE = "failure.json"
DAMAGED = "is damaged, or is not fclkit's. Move or delete it, then run again."

Record = dict[str, Any]  # a whole file, as JSON has it
Text = Annotated[str, BeforeValidator(lambda value: str(value or ""))]  # None is none


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class FailureFile(_Strict):
    notebook: str
    error: str


class ResultFile(_Strict):
    format: int
    notebook: str
    parameters: dict[str, Any]
    data: dict[str, Any] | None = None
    results: dict[str, dict[str, Any]]


class Data(_Strict):
    """The `data` of a run that has results."""

    name: str = ""
    backbone: str
    fingerprint: str
    split: str
    notes: list[str]
    slice: str = ""
    from_file: bool = False
    table: bool = False
    rows: str = ""


class Budget(_Strict):
    name: str
    rounds: int
    epochs: int | None


class Environment(_Strict):
    device: str
    hardware: str
    threads: int
    version: Text = "1"  # of the method. The first results were stored without one.
    code: Text = ""  # the hash of a user's method
    file: Text = ""


class Result(_Strict):
    """One method's entry in `results`, apart from the metrics of its evaluation."""

    label: str
    sends: Text
    keeps: Text
    runtime_s: float
    cumulative_runtime_s: list[float]
    bytes_sent: float
    bytes_received: float | None = None
    bytes_stored: float | None
    budget: Budget
    settings: dict[str, Any]
    setting_sources: dict[str, Literal["paper", "tuned", "ours", "yours"]]
    environment: Environment


def new(notebook: str, parameters: Mapping[str, Any]) -> Record:
    """The record of a run, as yet without results."""
    data = None
    if found := user_files(parameters).get("dataset"):  # two files may have one name
        data = {"fingerprint": digest(os.path.realpath(found[1]))}
    stored = without_paths(parameters)
    return dict(
        ResultFile(format=FORMAT, notebook=notebook, parameters=stored, data=data, results={})
    )


def user_files(parameters: Mapping[str, Any]) -> dict[str, tuple[str, Path]]:
    """The parameters that name files: what precedes the path, and the path in full."""
    found = {}
    for name in ("dataset", "backbone", "results", "split"):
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


def read(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
        if record["format"] <= FORMAT:
            return record | dict(ResultFile.model_validate(record))
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise FclkitError(f"{path} {DAMAGED}") from error
    raise FclkitError(f"{path} was written by a newer fclkit. Upgrade fclkit to use it.")


def write(path: Path, record: Record) -> None:
    with atomic(path) as scratch:
        text = json.dumps(record, indent=1, ensure_ascii=False, default=_plain)
        scratch.write_text(text + "\n", encoding="utf-8", errors="replace", newline="\n")


@contextmanager
def joining(root: Path, record: Record) -> Iterator[tuple[Path, Record]]:
    """Yield the run's folder and `record` with the methods already there; then store that."""
    home = root / identity.safe_name(record["notebook"])
    name = identity.folder_name(record["parameters"], joinable=bool(record["results"]))
    with locked(home / "runs"):
        if (home / name / RESULT).exists():
            name += identity.suffix(read(home / name / RESULT), record)
        if (home / name / RESULT).exists():
            record = _merged(read(home / name / RESULT), record)
        yield home / name, record
        write(home / name / RESULT, record)


def store(root: Path, record: Record) -> Path:
    with joining(root, record) as (folder, _):
        return folder


def _merged(old: Record, new: Record) -> Record:
    parameters = dict(new["parameters"])
    if "methods" in parameters and old["results"]:
        both = [*(old["parameters"].get("methods") or []), *(parameters["methods"] or [])]
        parameters["methods"] = list(dict.fromkeys(both)) or None
    return {**new, "parameters": parameters, "results": old["results"] | new["results"]}

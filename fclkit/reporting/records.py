"""What result.json holds, and how it is read and written."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

from fclkit._utils.digests import digest
from fclkit._utils.files import atomic, locked
from fclkit.data.names import NAMES
from fclkit.errors import FclkitError
from fclkit.experiment.identity import Identity
from fclkit.reporting import migration, naming

if TYPE_CHECKING:
    from fclkit.experiment.outcome import Run

FORMAT = 2
RESULT = "result.json"
FAILURE = "failure.json"
DAMAGED = "is damaged, or is not fclkit's. Move or delete it, then run again."

RunRecord = dict[str, Any]  # a whole file, as JSON has it
Text = Annotated[str, BeforeValidator(lambda value: str(value or ""))]  # None becomes ""


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class FailureFile(_Strict):
    notebook: str
    parameters: dict[str, Any] = {}
    error: str


class ResultFile(_Strict):
    format: int
    notebook: str
    copy_of: str | None = None
    parameters: dict[str, Any]
    data: dict[str, Any] | None = None
    results: dict[str, dict[str, Any]]


class Data(_Strict):
    """The `data` of a run that has results."""

    name: str = ""
    backbone: str
    fingerprint: str
    notes: list[str]
    slice: str = ""
    from_file: bool = False


class Budget(_Strict):
    name: str
    rounds: int
    epochs: int | None


class Environment(_Strict):
    device: str
    hardware: str
    threads: int
    file: Text = ""  # of a user's method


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
    right: str | None = None  # see `identity.rows_right`
    class_rows: list[int] = []
    test_set: str = ""
    never_predicted: list[str] = []


def new(notebook: str, parameters: Mapping[str, Any], run: "Run | None" = None) -> RunRecord:
    """The record of a notebook's run, with the results of `run` if there is one."""
    stored, files = without_paths(parameters), user_files(parameters)
    record = {"format": FORMAT, "notebook": notebook, "parameters": stored}
    if run is None:  # there is no identity to tell two files of one name apart
        paths = [os.path.realpath(path) for _, path in files.values()]
        return record | {"data": {"place": digest(paths)} if paths else None, "results": {}}
    if "tasks" in stored:
        stored["tasks"] = run.scenario.tasks
    if "methods" in stored:
        stored["methods"] = stored["methods"] or list(run.results)
    data = run.scenario.data
    about = {
        "name": data.name,
        **({"slice": data.slice} if data.slice else {}),
        "backbone": data.backbone,
        "backbone_s": data.backbone_s,
        "notes": [*data.notes, *run.scenario.notes],
        "fingerprint": next(iter(run.results.values()))["environment"]["data"],
        "table": data.columns is not None,
        "from_file": bool(files),
    }
    return record | {"data": about, "results": run.results}


def of_run(run: "Run") -> RunRecord:
    """The record of a run that no notebook made. Its scenario supplies the parameters."""
    scenario, identity = run.scenario, next(iter(run.results.values()))["identity"]
    parameters = {
        "dataset": scenario.data.name,
        "tasks": scenario.tasks,
        "clients": scenario.clients,
    }
    parameters |= {"seed": identity["seed"], "participation": identity["budget"]["participation"]}
    parameters |= scenario.parameters
    if not scenario.parameters or scenario.seed != identity["seed"]:  # they do not give the split
        parameters["split"] = scenario.fingerprint[:8]
    return new(scenario.evaluation.name, parameters, run)


def user_files(parameters: Mapping[str, Any]) -> dict[str, tuple[str, Path]]:
    """The parameters that name files: what precedes the path, and the path in full."""
    found = {}
    for name in ("dataset", "backbone", "features", "results", "split"):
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


def read(path: Path) -> RunRecord:
    try:
        record = json.loads(path.read_bytes())
        if record["format"] <= FORMAT:
            record |= ResultFile.model_validate(record).model_dump(include={"data"})
            return migration.upgrade(record) if record["format"] == 1 else record
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FclkitError(f"{path} {DAMAGED}") from error
    raise FclkitError(f"{path} was written by a newer fclkit. Upgrade fclkit to use it.")


def write(path: Path, record: RunRecord) -> None:
    with atomic(path) as scratch:
        text = json.dumps(record, indent=1, ensure_ascii=False, default=_plain)
        scratch.write_text(text + "\n", encoding="utf-8", errors="replace", newline="\n")


@contextmanager
def joining(root: Path, record: RunRecord) -> Iterator[tuple[Path, RunRecord]]:
    """Yield the run's folder and `record` with the methods already there; then store that.

    The folder is named after the parameters, and numbered if that name holds another run.
    """
    home = root / naming.safe_name(record["notebook"])
    name = naming.safe_name(*naming.title(record, methods=not record["results"]))
    with locked(home / "runs"):
        for number in count(1):
            folder = home / (name if number == 1 else f"{name}_run{number}")
            if not (folder / RESULT).exists():
                break
            if _may_join(held := read(folder / RESULT), record):
                record = _merged(held, record)
                break
        yield folder, record
        write(folder / RESULT, record)


def _may_join(held: RunRecord, new: RunRecord) -> bool:
    """Whether both are on the same data, split and seed, and joining them would lose no result."""
    if not (held["results"] and new["results"]):
        return held["data"] == new["data"]
    try:
        old, now = (
            {m: Identity(**r["identity"]) for m, r in each["results"].items()}
            for each in (held, new)
        )
    except (KeyError, TypeError):  # a damaged result stays as it is, and the index names it
        return False
    draws = {(each.data, each.split, each.seed) for each in (*old.values(), *now.values())}
    tested = {r.get("test_set") for each in (held, new) for r in each["results"].values()} - {None}
    is_alike = len(draws) == 1 and len(tested) <= 1
    return is_alike and all(_replaces(now[name], old[name]) for name in now.keys() & old)


def _replaces(new: Identity, old: Identity) -> bool:
    """Whether `new` is the same run again. A built-in method may be at another version."""
    from fclkit.catalog import METHODS  # and so torch

    code = new.code if old.method in METHODS else old.code
    return replace(old, exact=new.exact, code=code) == new


def store(root: Path, record: RunRecord) -> Path:
    with joining(root, record) as (folder, _):
        return folder


def _merged(old: RunRecord, new: RunRecord) -> RunRecord:
    parameters = dict(new["parameters"])
    if "methods" in parameters and old["results"]:
        both = [*(old["parameters"].get("methods") or []), *(parameters["methods"] or [])]
        parameters["methods"] = list(dict.fromkeys(both)) or None
    return {**new, "parameters": parameters, "results": old["results"] | new["results"]}

"""A scenario as a JSON file. Format 2 added "notes" and "relabelled" to format 1."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, ValidationError

from fclkit._utils.digests import sha256
from fclkit._utils.files import StrPath, atomic
from fclkit.data.dataset import Dataset
from fclkit.data.screening import require_sound
from fclkit.errors import FclkitError

if TYPE_CHECKING:
    from fclkit.scenario import Scenario

FORMAT = 2


class Contents(BaseModel):
    """Only "train" is required, so that another framework's split is quickly written."""

    dataset: Any = None
    labels: str | None = None  # a digest of the data's labels
    seed: Any = 0
    evaluation: Any = None
    notes: tuple[str, ...] = ()
    train: list[Any]
    test: list[Any] | None = None
    relabelled: list[tuple[int, bool | int | float | str]] = []


def write(scenario: "Scenario", path: StrPath) -> None:
    record = {
        "format": FORMAT,
        "dataset": scenario.data.name,
        "labels": digest([scenario.data.train_y, scenario.data.test_y]),
        "seed": scenario.seed,
        "evaluation": scenario.evaluation.name,
        "notes": scenario.notes,
        "train": scenario.train,
        "test": scenario.test,
        "relabelled": sorted(scenario.relabelled.items()),
    }
    with atomic(path) as scratch:
        scratch.write_text(_to_json(record), encoding="utf-8")


def read(cls: type["Scenario"], path: StrPath, data: Dataset) -> "Scenario":
    require_sound(data)
    saved = _contents(path)
    if saved.labels is not None and saved.labels not in _label_digests(data):
        raise FclkitError(
            f"{path} indexes the rows of {saved.dataset}, and those of {data.name} "
            "have other labels or another order. Load the data that it was saved with."
        )
    classes = set(data.train_y.tolist())
    for row, label in saved.relabelled:
        if not 0 <= row < len(data.train_y) or label not in classes:
            raise FclkitError(
                f"{path} gives row {row} the label {label!r}, but {data.name} has no such "
                'training row or class. Mend that pair in "relabelled".'
            )
    scenario = cls.from_indices(data, saved.train, saved.test, saved.seed, saved.evaluation)
    return replace(scenario, notes=saved.notes, relabelled=dict(saved.relabelled))


def _contents(path: StrPath) -> Contents:
    try:
        record = dict(json.loads(Path(path).read_bytes()))
        if record.get("format", FORMAT) in (1, FORMAT):
            return Contents.model_validate(record)
    except (OSError, ValueError, TypeError, RecursionError) as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            cause = f'check its "{error.errors()[0]["loc"][0]}"'
        raise FclkitError(
            f"{path} is not a scenario ({cause}). Give a JSON object whose "
            '"train" holds rows by task and client.'
        ) from None
    raise FclkitError(f"{path} has format {record['format']}. Upgrade fclkit to read it.")


def _label_digests(data: Dataset) -> tuple[str, str]:
    """Today's, and that of fclkit 0.1, which kept a table's label 1.0 as text."""
    labels = [data.train_y, data.test_y]
    return digest(labels), digest([np.char.add(y.astype(str), ".0") for y in labels])


def _to_json(value: Any) -> str:
    return json.dumps(value, default=lambda array: array.tolist(), separators=(",", ":"))


def digest(value: Any) -> str:
    """The hash of `value` as compact JSON. Stored files rest on this very form."""
    return sha256([_to_json(value).encode()]).hex()

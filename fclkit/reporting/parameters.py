"""One table of what each parameter may be, for the command line and the notebooks alike.

Free of torch, so that a wrong value is refused at once.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fclkit._utils import rules
from fclkit.catalog import (
    MODEL,
    check_methods,
    check_model,
    check_settings,
    lacks_images,
    on_images,
)
from fclkit.data.names import NAMES, check_dataset
from fclkit.errors import FclkitError


@dataclass(frozen=True)
class Text:
    def check(self, name: str, value: Any) -> str:
        # `papermill -p label 7` passes a number.
        if isinstance(value, bool) or not isinstance(value, str | int | os.PathLike) or value == "":
            raise FclkitError(f"{name} must be one name or path, not {value!r}.")
        return str(value)


@dataclass(frozen=True)
class Folder:
    def check(self, name: str, value: Any) -> str:
        path = Path(Text().check(name, value)).expanduser()
        for place in (path, *path.parents):
            if os.path.isfile(place):  # noqa: PTH113 (Path.is_file raises on an overlong name)
                raise FclkitError(f"{name} must be a folder, but {place} is a file.")
        return str(path)


RULES: dict[str, rules.Rule] = {
    "ablations": rules.Flag(),
    "alpha": rules.ALPHA,
    "backbone": Text(),
    "blurry": rules.SHARE,
    "budget": rules.BUDGET,
    "classes": rules.COUNT,
    "clients": rules.CLIENTS,
    "dataset": Text(),
    "device": Text(),
    "disjoint": rules.SHARE,
    "epochs": rules.COUNT,
    "evaluate": rules.Choice(("test", "validation")),
    "floor": rules.SHARE,
    "gamma": rules.GAMMA,
    "label": Text(),
    "model": MODEL,
    "output_dir": Folder(),
    "overlap": rules.Flag(),
    "participation": rules.PARTICIPATION,
    "partition": rules.PARTITION,
    "per_class": rules.COUNT,
    "per_task": rules.COUNT,
    "public": rules.Number(0, whole=True),
    "rounds": rules.COUNT,
    "seed": rules.SEED,
    "tasks": rules.TASKS,
}
# Here None means "choose for me".
OPTIONAL = {
    "ablations",
    "classes",
    "epochs",
    "label",
    "model",
    "output_dir",
    "per_class",
    "per_task",
    "public",
    "rounds",
    "tasks",
}


def check(given: Mapping[str, Any]) -> dict[str, Any]:
    """The values in their normal form. A name that has no rule passes through."""
    values = dict(given)
    for name, value in given.items():
        if name in RULES and not (value is None and name in OPTIONAL):
            values[name] = RULES[name].check(name, value)
    if {"floor", "clients"} <= values.keys():
        rules.check_floor(values["floor"], values["clients"])
    if "dataset" in values:
        values["dataset"] = check_dataset(values["dataset"])
    if values.get("methods") is not None:
        values["methods"] = check_methods(values["methods"])
    methods = values.get("methods")
    model = check_model(values.get("model"), methods)
    if values.get("settings") is not None:
        values["settings"] = check_settings(values["settings"], methods, model)
    dataset = values.get("dataset", NAMES[0])
    needy = on_images(methods, model) if methods else [f"model={model}"] * bool(model)
    if needy and dataset not in NAMES and Path(dataset).is_file():
        raise lacks_images(needy[0], Path(dataset).name)
    return values

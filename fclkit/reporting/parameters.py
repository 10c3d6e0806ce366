"""Each parameter's type and default, for the command line and the notebooks alike."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator
from pydantic_core import to_jsonable_python

from fclkit._utils import checks
from fclkit._utils.checks import Count, Share
from fclkit.data.names import check_dataset
from fclkit.data.options import Name, Options
from fclkit.errors import FclkitError
from fclkit.scenario.clients import ClientOptions
from fclkit.scenario.private import check_floor


def _folder(name: str) -> str:
    path = Path(name).expanduser()
    for place in (path, *path.parents):
        if os.path.isfile(place):  # noqa: PTH113 (Path.is_file raises on an overlong name)
            raise FclkitError(f"{path} cannot be a folder, as {place} is a file. Name another.")
    return str(path)


def _file(name: str) -> str:
    if not os.path.isfile(path := Path(name).expanduser()):  # noqa: PTH113
        raise FclkitError(f"There is no file {name}. Check the path.")
    return str(path)


Folder = Annotated[Name, AfterValidator(_folder)]
Order = checks.Seed | list[int | float | str] | None

# None, where it is allowed, means "choose for me". The catalog checks `methods` and `settings`.
TYPES: dict[str, Any] = {
    "ablations": bool | None,
    "alpha": checks.Positive,
    "backbone": Name,
    "blurry": Share,
    "budget": Literal["auto", "quick", "full"],
    "classes": Count | None,
    "clients": checks.Clients,
    "dataset": Annotated[Name, AfterValidator(check_dataset)],
    "device": Name,
    "disjoint": Share,
    "epochs": Count | None,
    "evaluate": Literal["test", "validation"],
    "floor": Share,
    "gamma": checks.Gamma,
    "label": Name | None,
    "model": Name | None,
    "output_dir": Folder | None,
    "overlap": bool,
    "participation": checks.Participation,
    "partition": ClientOptions.model_fields["partition"].annotation,
    "per_class": Count | None,
    "per_task": Count | None,
    "public": checks.Whole | None,
    "rounds": Count | None,
    "seed": checks.Seed,
    "tasks": checks.Tasks | None,
}
# Only in our own notebooks, and in copies of them: a user's may mean other things by these.
OUR_TYPES: dict[str, Any] = {
    **{name: field.rebuild_annotation() for name, field in ClientOptions.model_fields.items()},
    "blocks": bool | None,
    "class_order": Order,
    "domain_order": Order,
    "extractor": Literal["frozen", "scratch"] | None,
    "extractor_epochs": Count | None,
    "features": Annotated[Name, AfterValidator(_file)] | None,
    "on_blocks": bool,
    "ladder": checks.Whole,
    "local_test": Literal["test", "training"] | None,
    "protocol": Literal["ours", "authors"],
    "scenario": Literal["class", "domain"],
    "split": Annotated[Name, AfterValidator(_file)] | None,
    "trials": checks.Whole | None,
}
# These hold only where a notebook is known to read its data by them, since a user's own
# notebook may mean something else by `size` or `task`.
READING = {name: field.rebuild_annotation() for name, field in Options.model_fields.items()}
KNOWN = READING | TYPES | OUR_TYPES
# What the command line keeps as typed, even if it looks like a number.
TEXTS = [name for name, kind in KNOWN.items() if kind in (Name, Name | None)] + ["dataset", "split"]
COLUMN_LISTS = ("ignore", "keep", "categories")

# What a notebook that takes data accepts: the keywords of `fclkit.load`.
_DATA: dict[str, Any] = {
    "dataset": "digits",
    "seed": 0,
    "classes": None,
    "per_class": None,
    "blocks": None,
}
READING_DEFAULTS = {
    name: None if field.default == () else field.default
    for name, field in Options.model_fields.items()
}
_DATA |= READING_DEFAULTS
_RIDGE = _DATA | {"gamma": 1.0}
_SPLIT = {"tasks": None, "clients": 5}
_EXPERIMENT = _RIDGE | {
    "methods": None,
    "settings": None,
    "budget": "auto",
    "rounds": None,
    "epochs": None,
    "trials": None,
    "tasks": None,
    "participation": 1.0,
    "evaluate": "test",
}
# A notebook's parameters cell shows those that it is about. The others work when they are added.
DEFAULTS: dict[str, dict[str, Any]] = {
    "start": _RIDGE | {"tasks": None},
    "lemma1": _RIDGE,
    "lemma2": _RIDGE,
    "lemma3": _RIDGE | _SPLIT,
    "theorem1": _RIDGE | _SPLIT,
    "theorem2": _RIDGE | {"clients": 5},
    "partitions": _DATA | _SPLIT,
    "afcl": {
        **_EXPERIMENT,
        "model": None,
        "alpha": 0.1,
        "clients": 5,
        "disjoint": 0.5,
        "blurry": 0.1,
        "partition": "dirichlet",
    },
    "fedae": {
        **_EXPERIMENT,
        "model": None,
        "alpha": 1.0,
        "clients": 3,
        "floor": 0.2,
        "overlap": True,
        "public": None,
        "per_task": None,
        "protocol": "ours",
        "extractor": None,
        "extractor_epochs": None,
        "local_test": None,
        "ladder": 1,
        "ablations": None,
    },
    "your_data": _RIDGE,
    "beyond": _DATA,
    "privacy": _DATA | {"clients": 10},
    "speed": _DATA | {"budget": "auto"},
    "claims": {"results": None},
    "published": {
        **dict.fromkeys(("rows", "features", "results")),
        "precision": "float32",
        "device": "auto",
    },
    "bench": {
        **_EXPERIMENT,
        "clients": 10,
        "alpha": 0.5,
        "class_order": 1993,
        "split": None,
        "scenario": "class",
        "domain_order": None,
        "on_blocks": False,
        **ClientOptions().model_dump(),
    },
    "shifts": {"seed": 0, "device": "auto"},
}


def types_of(notebook: str) -> dict[str, Any]:
    """The types of the parameters of one of our notebooks."""
    return {name: KNOWN[name] for name in (*DEFAULTS[notebook], "output_dir") if name in KNOWN}


def check(given: Mapping[str, Any], types: Mapping[str, Any] = TYPES) -> dict[str, Any]:
    """The values in their normal form. A name that has no type passes through."""
    values = dict(given)
    for name in filter(types.__contains__, given):
        value = to_jsonable_python(checks.check(name, given[name], types[name]))
        values[name] = None if value == [] else value
    if {"floor", "clients"} <= values.keys():
        check_floor(values["floor"], values["clients"])
    if any(values.get(name) is not None for name in ("methods", "model", "settings")):
        values |= _check_methods(values)
    return values


def _check_methods(values: Mapping[str, Any]) -> dict[str, Any]:
    from fclkit import catalog  # and so torch, which a notebook without methods need not wait for

    checked: dict[str, Any] = {}
    if (methods := values.get("methods")) is not None:
        methods = checked["methods"] = catalog.check_methods(methods)
    model = catalog.check_model(values.get("model"), methods)
    if values.get("settings") is not None:
        checked["settings"] = catalog.check_settings(values["settings"], methods, model)
    return checked

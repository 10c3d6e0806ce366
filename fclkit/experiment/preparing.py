"""From one of a run's `methods` to a `Trial`: its settings, its data and its identity."""

import inspect
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch

from fclkit import catalog
from fclkit._utils.checks import check
from fclkit._utils.digests import digest, sha256
from fclkit.data import images
from fclkit.data.dataset import Dataset
from fclkit.errors import FclkitError
from fclkit.experiment.code import code_digest, written_by
from fclkit.experiment.identity import Identity, split_of
from fclkit.experiment.trial import Shared, Trial
from fclkit.method import trait

RANDOM = (
    *(torch.Tensor, torch.nn.Module, torch.optim.Optimizer, torch.Generator),
    *(np.ndarray, np.random.Generator, np.random.RandomState, Random),
)


def prepare(spec: Any, given: dict[str, Any], shared: Shared) -> Trial:
    """`given` holds the user's settings for this method."""
    key, given, builtin = catalog.settings_key(spec), dict(given), catalog.is_builtin(spec)
    epochs, made = given.pop(catalog.EPOCHS, None), catalog.resolved(spec, shared.model)
    is_built = not inspect.isclass(made)
    arguments, sources, candidates = (given, {}, {}) if is_built else _in_force(made, given, shared)
    method = catalog.build_method(made, arguments)
    own = {k: v for k, v in catalog.arguments(method).items() if isinstance(v, int | float | str)}
    shown = {} if builtin else own
    shown |= {k: v for k, v in arguments.items() if v is not None or k not in sources}
    if epochs and catalog.EPOCHS in shown:
        raise FclkitError(
            f"{key}.epochs sets the budget's epochs, but {key} has an argument of that name "
            "too. Rename the argument, or read setup.epochs in its place."
        )
    name = key if builtin else _users_name(method, key)
    data = _as_taken(shared.scenario.data, name, trait(method, "takes"))
    plan = replace(shared.plan, epochs=epochs or shared.plan.epochs)

    fixed = _fixed(method, None if is_built else arguments, sources, shared)
    if builtin and made is not catalog.METHODS[key]:
        fixed["model"] = shared.model
    if candidates and shared.trials is not None:
        fixed["trials"] = shared.trials
    files = [_file_digest(Path(file).expanduser()) for file in trait(method, "reads")]
    # An object that came built may have been changed since, in any attribute.
    exact = [code_digest(method if is_built else arguments), *_bytes_given(method, data, shared)]
    identity = Identity(
        data=shared.source,
        split=split_of(shared.scenario),
        method=name,
        code=str(method.version) if builtin else _users_code(method, files),
        settings=fixed,
        budget={
            "rounds": plan.rounds,
            "epochs": None if trait(method, "one_shot") else plan.epochs,
            "participation": plan.participation,
        },
        seed=plan.seed,
        exact=digest([exact, files])[:16],
    )
    origin = {"version": trait(method, "version")}
    if not builtin:
        origin["file"] = Path(spec.rpartition(":")[0]).name if isinstance(spec, str) else None
    return Trial(
        name=name,
        label=method.label if builtin else name,
        method=method,
        builtin=builtin,
        arguments=arguments,
        candidates=candidates,
        settings=shown,
        sources={k: sources.get(k, "yours") for k in shown},
        origin=origin,
        identity=identity,
        plan=plan,
        scenario=replace(shared.scenario, data=data),
    )


def _in_force(
    cls: type, given: dict[str, Any], shared: Shared
) -> tuple[dict[str, Any], dict[str, str], dict[str, list[Any]]]:
    """A class's arguments, where each of our settings comes from, and what is left to search."""
    data, fields = shared.scenario.data, catalog.settings_of(cls)
    searchable = catalog.candidates(cls, data.train_x.shape[1])
    usual = {name: field.default for name, field in fields.items()}
    usual |= {name: default for name, (default, _) in searchable.items()}
    if "standardise" in fields and data.columns and trait(cls, "takes") != "standardised":
        usual["standardise"] = True

    # A dataclass would pass over a plain attribute by which a subclass changes a setting.
    own = [vars(base) for base in cls.__mro__[::-1] if not base.__module__.startswith("fclkit.")]
    asked = {
        k: held[k] for held in own for k, f in fields.items() if held.get(k, f.default) != f.default
    }
    asked |= {k: v for k, v in given.items() if v is not None or k not in fields}
    asked |= {
        k: check(f"{cls.__name__}.{k}", asked[k], fields[k].type) for k in fields if k in asked
    }
    arguments = usual | ({"gamma": shared.gamma} if "gamma" in fields else {}) | asked
    sources = {
        name: "yours"
        if arguments[name] != usual[name] or (name in asked and name in searchable)
        else field.metadata.get("source", "ours")
        for name, field in fields.items()
    }
    lines = {name: _in_order(*each) for name, each in searchable.items() if name not in asked}
    sources |= dict.fromkeys(lines.keys() - fields.keys(), "ours")
    return arguments, sources, {name: line for name, line in lines.items() if len(line) > 1}


def _in_order(default: Any, values: Sequence[Any]) -> list[Any]:
    """The default and the other values. Numbers are sorted."""
    line = [default, *(value for value in values if code_digest(value) != code_digest(default))]
    if all(isinstance(value, int | float) for value in line):
        return sorted(set(line))
    return line


def _fixed(
    method: Any, arguments: dict[str, Any] | None, sources: dict[str, str], shared: Shared
) -> dict[str, Any]:
    """What the user has changed or kept from the search. `arguments` is None for a built object."""
    cls, fixed = type(method), {}
    defaults = {name: each.default for name, each in inspect.signature(cls).parameters.items()}
    searchable = () if arguments is None else trait(cls, "candidates")
    if arguments is None:
        held = getattr(method, "__dict__", {})
        constants = {k: getattr(cls, k) for k in held if getattr(cls, k, None) is not None}
        arguments = catalog.arguments(method) | {name: held[name] for name in constants}
        defaults = constants | defaults
        if others := _configuration(method, arguments):
            fixed["attributes"] = code_digest(others)[:8]
    for name, value in arguments.items():
        hashed = code_digest(value)
        is_changed = name in searchable or hashed != code_digest(defaults.get(name, ...))
        if sources.get(name, "yours" if is_changed else "ours") == "yours":
            try:
                fixed[name] = json.loads(json.dumps(value, allow_nan=False))
            except (TypeError, ValueError):
                fixed[name] = f"{type(value).__name__} {hashed}"
    if (hook := shared.on_upload) and not trait(method, "pooled"):
        fixed["on_upload"] = f"{getattr(hook, '__name__', 'hook')} {code_digest(hook)}"
    return fixed


def _configuration(method: Any, known: dict[str, Any]) -> list[tuple[str, Any]]:
    """What else a built object was set up with, as by `self.cfg = config`.

    What it learns is left out, and so is what may be drawn at random, such as a network. Seeds of
    one object, or of objects that were built alike, thus stay repeats.
    """
    learned = written_by(type(method), catalog.REQUIRED)
    return [
        (name, value)
        for name, value in sorted(getattr(method, "__dict__", {}).items())
        if name not in known and name not in learned and not isinstance(value, RANDOM)
    ]


def _users_name(method: Any, key: str) -> str:
    """Its `name`, unless it only inherits that from a built-in method."""
    name = str(trait(method, "name") or key)
    return key if isinstance(method, catalog.METHODS.get(name, ())) else name


def _users_code(method: Any, files: list[str]) -> str:
    loaded = code_digest(type(method), type(method).__module__)
    return digest([loaded, trait(method, "version"), files])[:16]


def _bytes_given(method: Any, data: Dataset, shared: Shared) -> list[Any]:
    """All that the loop hands to the method, or tests it on."""
    scenario = shared.scenario
    parts = [shared.fingerprint if data is scenario.data else data.fingerprint, data.columns]
    parts += [data.block_widths, scenario.fingerprint, scenario.evaluation.name]  # type: ignore[list-item]
    if trait(method, "takes") == "images":
        parts += [images.digest(item).hex() for item in (*data.train_images, *data.test_images)]  # type: ignore[misc]
    return parts


def _file_digest(path: Path) -> str:
    if not path.is_file():
        raise FclkitError(f"`reads` names {path}, which is not a file. List the files one by one.")
    with path.open("rb") as file:
        return sha256(iter(lambda: file.read(1 << 20), b"")).hex()


def _as_taken(data: Dataset, name: str, takes: str) -> Dataset:
    if takes == "blocks":
        return data.on_blocks()
    if takes == "standardised":
        return data.standardised()
    if takes == "images":
        if data.train_images is None or data.test_images is None:
            raise catalog.lacks_images(name, data.name)
        if (len(data.train_images), len(data.test_images)) != (len(data.train_y), len(data.test_y)):
            raise FclkitError(
                f"{name} takes images, but {data.name} does not have one for each row. If you "
                "change its rows, change train_images and test_images alike."
            )
    return data

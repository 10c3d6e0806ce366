"""One method, built with its settings and ready to run on one scenario."""

import inspect
import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fclkit import catalog
from fclkit._utils import devices
from fclkit._utils.digests import array_digest, digest, sha256
from fclkit.data import images
from fclkit.data.dataset import Dataset
from fclkit.data.lazy import LazyImages
from fclkit.errors import FclkitError
from fclkit.experiment import identity
from fclkit.experiment.code import code_digest
from fclkit.experiment.identity import Identity
from fclkit.method import trait
from fclkit.scenario import Scenario


@dataclass(frozen=True)
class Plan:
    """What all methods of a run have in common, unless one has epochs of its own."""

    rounds: int
    epochs: int
    participation: float
    seed: int
    device: torch.device


@dataclass(frozen=True)
class Shared:
    """What all methods of a run are given. Its data is hashed anew for each run."""

    scenario: Scenario
    plan: Plan
    gamma: float | str
    model: str | None
    source: str  # of the data as the user gave it

    @cached_property
    def fingerprint(self) -> str:
        return self.scenario.data.fingerprint

    @cached_property
    def test_set(self) -> str:
        data = self.scenario.data
        rows = [data.test_y] if data.is_named else [data.test_y, data.test_x]
        return digest([self.source, array_digest(*rows)])[:16]


@dataclass(frozen=True)
class Trial:
    name: str  # its key in a run's results
    label: str  # its row in a table
    method: Any
    builtin: bool
    settings: dict[str, Any]
    sources: dict[str, str]  # of each setting's value
    origin: dict[str, Any]  # the method's version, and the name of a user's file
    identity: Identity
    plan: Plan
    scenario: Scenario  # on the data that the method takes

    @cached_property
    def device(self) -> torch.device:
        exact = trait(self.method, "dtype") == torch.float64
        return devices.for_float64(self.plan.device) if exact else self.plan.device

    @property
    def local_models(self) -> bool:
        return self.scenario.evaluation.local_models and not trait(self.method, "pooled")

    @cached_property
    def labels(self) -> dict[str, np.ndarray]:
        """Those of the "train" and "test" parts, as 0 .. classes - 1."""
        data = self.scenario.data
        parts = {"train": self.scenario.train_y, "test": data.test_y}
        return {part: np.searchsorted(data.classes, y) for part, y in parts.items()}

    def x(self, part: str, rows: np.ndarray) -> Any:
        """Rows of the "train" or "test" part, in the form that the method takes."""
        data = self.scenario.data
        if trait(self.method, "takes") == "images":
            items, size = getattr(data, f"{part}_images"), trait(self.method, "image_size")
            return LazyImages(items, torch.tensor(rows), size, self.device)
        x = torch.from_numpy(getattr(data, f"{part}_x")[rows])
        return x.to(self.device, trait(self.method, "dtype"))

    def mask(self, labels: np.ndarray) -> Tensor:
        """For each class, whether it is among `labels`."""
        counts = np.bincount(labels, minlength=len(self.scenario.data.classes))
        return torch.from_numpy(counts > 0).to(self.device)

    def seen(self, task: int) -> Tensor:
        """The classes that any client has met, up to and including this task."""
        rows = [rows for holdings in self.scenario.train[: task + 1] for rows in holdings]
        return self.mask(self.labels["train"][np.concatenate(rows)])


def prepare(spec: Any, given: dict[str, Any], shared: Shared) -> Trial:
    """`spec` is one of a run's `methods`, and `given` holds the user's settings for it."""
    name, given, scenario = catalog.settings_key(spec), dict(given), shared.scenario
    epochs = given.pop(catalog.EPOCHS, None)
    if builtin := catalog.is_builtin(spec):
        settings, sources = _in_force(spec, scenario, given, shared.gamma, shared.model)
        method = catalog.build_method(spec, settings, shared.model)
        label, code, origin = method.label, str(method.version), {}
        fixed = {key: value for key, value in settings.items() if sources[key] == "yours"}
        if type(method) is not catalog.METHODS[name]:
            fixed["model"] = shared.model
    else:
        method = catalog.build_method(spec, given)
        arguments = catalog.arguments(method)
        settings = {k: v for k, v in arguments.items() if isinstance(v, int | float | str)} | given
        if epochs and catalog.EPOCHS in settings:
            raise FclkitError(
                f"{name}.epochs sets the budget's epochs, but {name} has an argument of that name "
                "too. Rename the argument, or read setup.epochs in its place."
            )
        sources = dict.fromkeys(settings, "yours")
        name = label = str(trait(method, "name") or name)
        fixed = _changed(type(method), arguments if method is spec else given)
        files = [_file_digest(Path(file).expanduser()) for file in trait(method, "reads")]
        loaded = code_digest(type(method), method.__module__)
        code = digest([loaded, trait(method, "version"), files])[:16]
        origin = {"file": Path(spec.rpartition(":")[0]).name if isinstance(spec, str) else None}
    plan = replace(shared.plan, epochs=epochs or shared.plan.epochs)
    data = _as_taken(scenario.data, name, trait(method, "takes"))
    # An object that came built may have been changed since, in any attribute.
    exact = [code_digest(method if method is spec else settings), data.columns]
    exact += [shared.fingerprint if data is scenario.data else data.fingerprint]
    exact += [scenario.fingerprint, scenario.evaluation.name, data.block_widths]
    if trait(method, "takes") == "images":
        exact += [images.digest(item).hex() for item in (*data.train_images, *data.test_images)]  # type: ignore[misc]
    budget = {
        "rounds": plan.rounds,
        "epochs": None if trait(method, "one_shot") else plan.epochs,
        "participation": plan.participation,
    }
    split = identity.split_of(scenario)
    known = Identity(shared.source, split, name, code, fixed, budget, plan.seed, digest(exact)[:16])
    origin = {"version": trait(method, "version")} | origin
    taken = replace(scenario, data=data)
    return Trial(name, label, method, builtin, settings, sources, origin, known, plan, taken)


def _changed(cls: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments that are not the class's defaults. A hash stands for what JSON cannot hold."""
    defaults = {name: each.default for name, each in inspect.signature(cls).parameters.items()}
    changed = {}
    for name, value in arguments.items():
        if (hashed := code_digest(value)) != code_digest(defaults.get(name, ...)):
            try:
                changed[name] = json.loads(json.dumps(value, allow_nan=False))
            except (TypeError, ValueError):
                changed[name] = f"{type(value).__name__} {hashed}"
    return changed


def _file_digest(path: Path) -> str:
    if not path.is_file():
        raise FclkitError(f"`reads` names {path}, which is not a file. List the files one by one.")
    with path.open("rb") as file:
        return sha256(iter(lambda: file.read(1 << 20), b"")).hex()


def _in_force(
    name: str, scenario: Scenario, given: dict[str, Any], gamma: Any, model: str | None
) -> tuple[dict[str, Any], dict[str, str]]:
    """A built-in method's settings, and where each value comes from."""
    tuned = catalog.tuned_settings(scenario.data.name, scenario.evaluation.name, name)
    if catalog.on_images([name], model):  # only the forms on features were tuned
        tuned = {}
    method = catalog.builtins(model)[name]
    is_raw_table = scenario.data.columns and method.takes != "standardised"
    for_data = {"standardise": True} if is_raw_table else {}
    values, sources = {}, {}
    for key, field in catalog.settings_of(method).items():
        usual = (for_data | tuned).get(key, field.default)
        value = ({"gamma": gamma} | given).get(key, usual)
        if value is not None:  # an option that is off is not worth a line
            source = "tuned" if key in tuned else field.metadata.get("source", "ours")
            values[key], sources[key] = value, source if value == usual else "yours"
    return values, sources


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

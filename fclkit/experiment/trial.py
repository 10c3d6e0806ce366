"""One method, built with its settings and ready to run on one scenario."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fclkit._utils import devices
from fclkit._utils.digests import array_digest, digest
from fclkit.data.lazy import LazyImages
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
    budget: str  # the name of the plan's rounds and epochs
    gamma: float | str
    model: str | None
    trials: int | None  # the most that a search may make, if the user has said
    on_upload: Callable[..., Any] | None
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
    arguments: dict[str, Any]  # of its constructor
    candidates: dict[str, list[Any]]  # for the settings that the user has left open
    settings: dict[str, Any]  # as a result shows them
    sources: dict[str, str]  # of each setting's value
    origin: dict[str, Any]  # the method's version, and the name of a user's file
    identity: Identity
    plan: Plan
    scenario: Scenario  # on the data that the method takes

    def changed(self, settings: dict[str, Any]) -> "Trial":
        """The same with a new method, in which a search has set these."""
        exact = digest([self.identity.exact, code_digest(settings)])[:16]
        return replace(
            self,
            method=type(self.method)(**self.arguments | settings),
            settings=self.settings | settings,
            identity=replace(self.identity, exact=exact),
        )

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

"""What the experiment loop asks of a method, and what it hands over."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor


def setting(default: Any, source: str = "ours", candidates: tuple[Any, ...] = ()) -> Any:
    """A field of a built-in method's dataclass, whose type says what the setting may be.

    `source` is "paper" where a paper fixes the value, and tuning tries the `candidates`.
    """
    return field(default=default, metadata={"source": source, "candidates": candidates})


@dataclass(frozen=True)
class Setup:
    """What is known before the first task."""

    classes: int  # labels reach a method as 0 .. classes - 1
    width: int
    clients: int
    rounds: int  # a task
    epochs: int  # a round, at each client
    local_models: bool  # whether `scores` will be asked for a client's own model
    device: torch.device
    generator: torch.Generator  # on the CPU; fresh for each method, and saved in checkpoints
    # For a method that takes blocks: their widths in column order, if the data has any.
    blocks: dict[str, int] = field(default_factory=dict)
    columns: tuple[str, ...] | None = None  # the features' names, if the data is a table
    rehearsal: ClassVar[bool] = False  # every run is a real one


@dataclass(frozen=True)
class Round:
    task: int
    index: int  # within the task
    seen: Tensor  # (classes,) bool: met by any client so far, this task included


@dataclass(frozen=True)
class Client:
    """One client's rows of the current task, on the device. There is at least one."""

    id: int
    # (rows, width) float32, or float64 for a method whose `dtype` says so. For one that takes
    # images, `x[rows]` and `x.split(64)` decode batches (rows, 3, size, size) in [0, 1].
    x: Any
    y: Tensor  # (rows,) int64


class Method(Protocol):
    """A federated continual learner. Subclassing is optional, and so are the attributes."""

    name: str = ""  # its row in a table; by default the class's name
    version: int | None = None  # set it to be cached, and raise it when the results change
    keeps: str = "not stated"  # what it stores between rounds, in words
    sends: str = "not stated"  # what a client uploads, in words
    takes: str = "features"  # "images", or "blocks": a ResNet's inner ones, if the data has them
    image_size: int = 224  # the side to which images are resized, if it takes them
    dtype: torch.dtype = torch.float32
    one_shot: bool = False  # runs once a task, and sees each of a client's rows once
    pooled: bool = False  # a control: one client holds all data so far

    def start(self, setup: Setup) -> None:
        """Forget everything, and get ready for the first task."""

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Any]:
        """Receive the global model, train, and return one upload for each client.

        An upload is tensors, arrays and numbers, in any nesting of lists and dicts.
        """

    def server_step(self, uploads: Sequence[Any], round: Round) -> None:
        """Update the global model from this round's uploads alone."""

    def scores(self, x: Any, client: int | None = None) -> Tensor:
        """(rows, classes), higher for likelier; minus infinity for a class that is not known.

        From the global model, or from the model that `client` ended its last step with.
        `x` is of the same kind as a client's.
        """

    def state(self) -> Any:
        """Optional: all that was learned, nested like an upload. It is measured and saved."""
        return None

    def restore(self, state: Any) -> None:
        """Optional: after `start`, take up what `state` returned. Tensors are on the CPU."""
        return None


def trait(method: Any, name: str) -> Any:
    """An optional attribute of the protocol, or its default."""
    return getattr(method, name, getattr(Method, name))


def implements(method: Any, step: str) -> bool:
    """Whether the method has this step, beyond the empty one that it may inherit."""
    inherited = getattr(type(method), step, None) is getattr(Method, step)
    return hasattr(method, step) and not inherited

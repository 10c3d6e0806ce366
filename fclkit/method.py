"""What the experiment loop asks of a method, and what it hands over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor

from fclkit._utils.files import StrPath


def setting(default: Any, source: str = "ours", candidates: Any = ()) -> Any:
    """A field of a built-in method's dataclass, whose type says what the setting may be.

    `source` is "paper" where a paper fixes the value, and a run searches the `candidates`. Those
    are a tuple, or a function of the data's width. A default of None stands for the middle one.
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
    """A federated continual learner. Subclassing is optional, and so are the attributes.

    It needs four steps: `start`, `client_step`, `server_step` and `scores`.

    Attributes
    ----------
    name : str
        Its row in a table. By default the class's name.
    version : int, optional
        Set it to be cached, and to be resumed if you have `state` and `restore`. An edit to its
        code is noticed. Raise it when the results change through an installed library.
    reads : sequence of paths
        Files that it reads, such as weights. A cached result lapses when one of them changes.
    candidates : dict, optional
        The values to try for some of its arguments. A run chooses among them on held-out
        training rows, in the order of the dict, unless you set that argument.
    keeps, sends : str
        What it stores between rounds, and what a client uploads, in words.
    takes : {"features", "standardised", "blocks", "images"}, default="features"
        What `x` holds: the rows as they are; the same, but a table's columns free of their
        units; a ResNet's inner blocks, if the data has them; or images.
    image_size : int, default=224
        The side to which images are resized, if it takes them.
    dtype : torch.dtype, default=torch.float32
        The type of `x`.
    one_shot : bool, default=False
        Whether it runs once a task, and sees each of a client's rows once.
    pooled : bool, default=False
        Whether it is a control, in which one client holds all rows so far.

    Examples
    --------
    >>> import fclkit, torch
    >>> class ClassSums(fclkit.Method):
    ...     one_shot = True
    ...
    ...     def start(self, setup):
    ...         self.sums = torch.zeros(setup.classes, setup.width, device=setup.device)
    ...
    ...     def client_step(self, clients, round):
    ...         return [torch.zeros_like(self.sums).index_add(0, c.y, c.x) for c in clients]
    ...
    ...     def server_step(self, uploads, round):
    ...         self.sums += sum(uploads)
    ...
    ...     def scores(self, x, client=None):
    ...         return x @ torch.nn.functional.normalize(self.sums).T
    >>> run = fclkit.run(fclkit.Scenario.si_blurry(fclkit.load("digits")), ClassSums)
    >>> run.results["ClassSums"]["accuracy"] > 80
    True
    """

    name: str = ""
    version: int | None = None
    reads: Sequence[StrPath] = ()
    candidates: Mapping[str, Sequence[Any]] = {}
    keeps: str = "not stated"
    sends: str = "not stated"
    takes: str = "features"
    image_size: int = 224
    dtype: torch.dtype = torch.float32
    one_shot: bool = False
    pooled: bool = False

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

    def sent_back(self) -> Any:
        """Optional: what each of this round's clients is sent back, nested like an upload."""
        return None

    def state(self) -> Any:
        """Optional: all that was learned, nested like an upload. It is measured and saved."""
        return None

    def restore(self, state: Any) -> None:
        """Optional: after `start`, take up what `state` returned. Tensors are on the CPU.

        Tuples come back as lists.
        """
        return None


def trait(method: Any, name: str) -> Any:
    """An optional attribute of the protocol, or its default."""
    return getattr(method, name, getattr(Method, name))


def implements(method: Any, step: str) -> bool:
    """Whether the method has this step, beyond the empty one that it may inherit."""
    inherited = getattr(type(method), step, None) is getattr(Method, step)
    return hasattr(method, step) and not inherited

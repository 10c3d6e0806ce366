"""What every kind of data looks like once it is open."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from fclkit.data.images import Item

CELLS = 1 << 18  # in one batch of a table or an array


@dataclass(frozen=True)
class Batch:
    x: np.ndarray
    y: np.ndarray | None = None
    files: list[str] | None = None  # below the folder that was opened
    part: str = "train"  # or "val" or "test"
    # Each row's client, task, domain and group, of those that the data names.
    roles: dict[str, np.ndarray] = field(default_factory=dict)
    blocks: np.ndarray | None = None
    seconds: float = 0.0  # in the backbone


@dataclass(frozen=True)
class Source:
    # Every row, the training part first. A fault may show only after the last one.
    batches: Callable[[], Iterator[Batch]]
    columns: tuple[str, ...] | None = None  # of a table
    categories: tuple[str, ...] = ()  # its text columns, which became columns called NAME=VALUE
    # Equal, on any machine, when features are comparable.
    description: dict[str, str] = field(default_factory=lambda: {"backbone": "none"})
    backbone: str = "none"  # for a reader
    notes: tuple[str, ...] = ()
    class_names: tuple[str, ...] | None = None  # by integer label
    image_shape: tuple[int, ...] | None = None
    block_widths: dict[str, int] = field(default_factory=dict)
    # The images or sentences that the features were made of, by part and in the batches' order.
    images: dict[str, list[Item]] = field(default_factory=dict)
    is_text: bool = False
    uncut: str = ""  # if those are a slice of the user's, a hash of them all


def batch_rows(width: int) -> int:
    return max(CELLS // max(width, 1), 64)

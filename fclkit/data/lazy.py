"""Images as a method sees them: row numbers, decoded one batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from fclkit.data import feeding
from fclkit.data.images import Item

Rows = Tensor | slice | Sequence[int]


@dataclass(frozen=True, eq=False)
class LazyImages:
    """Stands for a (rows, 3, size, size) float32 tensor in [0, 1], and holds no pixels.

    Indexing and `split` decode. `subset` and `torch.cat` do not, and what they return may be
    kept in a method's state or sent in an upload. Row numbers that are on a card make the CPU
    wait for it, so keep them on the CPU.
    """

    items: Sequence[Item] = field(repr=False)  # of the whole training or test part
    rows: Tensor = field(repr=False)  # on the CPU
    size: int
    device: torch.device

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Rows | int) -> Tensor:
        numbers = self.subset(rows).rows  # type: ignore[arg-type]
        shape = (*numbers.shape, 3, self.size, self.size)
        if not numbers.numel():
            return torch.empty(shape, device=self.device)
        (batch,) = replace(self, rows=numbers.flatten()).split(numbers.numel())
        return batch.view(shape)

    def split(self, size: int) -> Iterator[Tensor]:
        """All rows in order, `size` at a time."""
        items = [self.items[number] for number in self.rows.tolist()]
        return (x.contiguous() for x in feeding.batches(items, size, self._resized, self.device))

    def _resized(self, x: Tensor) -> Tensor:
        if x.shape[2:] == (self.size, self.size):
            return x
        return interpolate(x, self.size, mode="bilinear", antialias=True).clamp_(0, 1)

    def subset(self, rows: Rows) -> "LazyImages":
        return replace(self, rows=self.rows[rows.cpu() if isinstance(rows, Tensor) else rows])

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not torch.cat or kwargs or len(args) > 1 or set(types) != {cls}:
            raise TypeError(
                f"{function.__name__} was given images that are not decoded yet. Take a batch "
                "first, as x[rows], or loop over x.split(64)."
            )
        return replace(args[0][0], rows=torch.cat([part.rows for part in args[0]]))


def weighed(tree: Any) -> Any:
    """For counting: images become placeholders of one byte a pixel and channel."""

    def weigh(node: Any) -> Any:
        if not isinstance(node, LazyImages):
            return node
        return torch.empty(len(node), 3, node.size, node.size, dtype=torch.uint8, device="meta")

    return _mapped(tree, weigh)


def packed(tree: Any) -> Any:
    """For a checkpoint: images become their row numbers."""
    return _mapped(tree, lambda x: {"lazy images": x.rows} if isinstance(x, LazyImages) else x)


def unpacked(tree: Any, images: LazyImages) -> Any:
    """Undo `packed`, given all the training images."""

    def unpack(node: Any) -> Any:
        found = isinstance(node, dict) and "lazy images" in node
        return images.subset(node["lazy images"]) if found else node

    return _mapped(tree, unpack)


def _mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(tree, dict):
        tree = {key: _mapped(branch, change) for key, branch in tree.items()}
    elif isinstance(tree, list | tuple):
        tree = [_mapped(branch, change) for branch in tree]
    return change(tree)

"""Features and labels, ready for any method."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np

from fclkit.data.images import Item
from fclkit.errors import FclkitError


@dataclass(frozen=True, eq=False)
class Dataset:
    train_x: np.ndarray = field(repr=False)  # (rows, width), float32 or float64
    train_y: np.ndarray = field(repr=False)  # (rows,), integers or strings, as the source has them
    test_x: np.ndarray = field(repr=False)
    test_y: np.ndarray = field(repr=False)
    name: str = "custom"  # a built-in name or a file's name, never a path
    backbone: str = "none"  # the checkpoint that made the features, or "pixels"
    backbone_s: float = 0.0  # what extraction took when it ran, also if it is now cached
    notes: tuple[str, ...] = ()  # what a reader must know, such as that we made the test part
    class_names: tuple[str, ...] | None = field(default=None, repr=False)  # by integer label
    image_shape: tuple[int, ...] | None = field(default=None, repr=False)  # if rows are pixels
    columns: tuple[str, ...] | None = field(default=None, repr=False)  # if it is a table
    # A natural split, from a table's `client` and `task` columns.
    train_client: np.ndarray | None = field(default=None, repr=False)
    train_task: np.ndarray | None = field(default=None, repr=False)
    test_task: np.ndarray | None = field(default=None, repr=False)
    # A ResNet's inner blocks, side by side, from `load(..., blocks=True)`.
    train_blocks: np.ndarray | None = field(default=None, repr=False)
    test_blocks: np.ndarray | None = field(default=None, repr=False)
    block_widths: dict[str, int] = field(default_factory=dict, repr=False)  # in column order
    # Loads the same data with its blocks, if a backbone made it and they were not asked for.
    reload: Callable[[], "Dataset"] | None = field(default=None, repr=False)
    # Each row's file or array, if it came from an image. Files are read when a method asks.
    train_images: Sequence[Item] | None = field(default=None, repr=False)
    test_images: Sequence[Item] | None = field(default=None, repr=False)
    slice: str = ""  # such as "classes=10 per_class=50", if this is only part of the data

    @property
    def title(self) -> str:
        """The name for a reader, who must know if this is a slice."""
        return f"{self.name} (slice: {self.slice})" if self.slice else self.name

    @cached_property
    def classes(self) -> np.ndarray:
        """The sorted labels of both parts."""
        return np.union1d(self.train_y, self.test_y)

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of the features and labels."""
        digest = hashlib.sha256()
        for array in (self.train_x, self.train_y, self.test_x, self.test_y):
            digest.update(f"{array.dtype.str}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).view(np.uint8).data)
        return digest.hexdigest()

    def on_blocks(self) -> "Dataset":
        """The same rows with the inner blocks as their features, or itself if it has none."""
        full = self.reload() if self.reload else self
        if full.train_blocks is None or full.test_blocks is None:
            return self
        if full is not self and full.fingerprint != self.fingerprint:
            raise FclkitError(
                f"{self.name} has changed since it was loaded, so its inner blocks cannot be "
                "fetched. Load it with blocks=True, and change those too."
            )
        return replace(full, train_x=full.train_blocks, test_x=full.test_blocks)

    def standardised(self) -> "Dataset":
        """A table as plain features, free of units. Any other data comes back as it is.

        Each column gets mean 0 and standard deviation 1 on the training rows.
        """
        if self.columns is None:
            return self
        varies = np.ptp(self.train_x, axis=0) > 0
        centre, spread = (
            self.train_x.mean(axis=0),
            np.where(varies, self.train_x.std(axis=0), np.inf),
        )
        train_x, test_x = ((x - centre) / spread for x in (self.train_x, self.test_x))
        return replace(self, train_x=train_x, test_x=test_x, columns=None)

    def validation(self, share: float = 0.2, seed: int = 0) -> "Dataset":
        """The training rows alone, with a share of each class held out as the test part."""
        held = held_out(self.train_y, share, seed)
        client, task, blocks = self.train_client, self.train_task, self.train_blocks
        reload, images = self.reload, self.train_images
        return replace(
            self,
            train_x=self.train_x[~held],
            train_y=self.train_y[~held],
            test_x=self.train_x[held],
            test_y=self.train_y[held],
            train_client=None if client is None else client[~held],
            train_task=None if task is None else task[~held],
            test_task=None if task is None else task[held],
            train_blocks=None if blocks is None else blocks[~held],
            test_blocks=None if blocks is None else blocks[held],
            train_images=None if images is None else list(compress(images, ~held)),
            test_images=None if images is None else list(compress(images, held)),
            reload=(lambda: reload().validation(share, seed)) if reload else None,
            notes=(*self.notes, f"Scored on {share:.0%} of the training rows, held out."),
        )


def held_out(labels: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A seeded mask of `share` of each class: at least one row, but never a class's last."""
    generator = np.random.default_rng(seed)
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    mask = np.zeros(len(labels), dtype=bool)
    for rows in np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1]):
        size = min(max(round(share * len(rows)), 1), len(rows) - 1)
        mask[generator.permutation(rows)[:size]] = True
    return mask

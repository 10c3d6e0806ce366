"""Features and labels, ready for any method."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np

from fclkit._utils.arrays import plain_array
from fclkit._utils.digests import array_digest, digest, sha256
from fclkit.data.images import Item
from fclkit.data.names import MISSING
from fclkit.data.splits import drawn, held_out
from fclkit.errors import FclkitError

ROWWISE = ("client", "task", "group", "domain", "blocks")  # besides x and y


@dataclass(frozen=True, eq=False)
class Dataset:
    """Features and labels, in a training part and a test part. `fclkit.load` makes one.

    Parameters
    ----------
    train_x, test_x : ndarray of shape (rows, width)
        The features.
    train_y, test_y : ndarray of shape (rows,)
        The labels, as integers or as strings.
    columns : tuple of str, optional
        The features' names. They make the data a table, whose columns the built-in methods
        standardise. `fclkit.run` also takes arrays for a table if their scale calls for it.
    backbone : str, optional
        The name of the model that made the features, whose scale is then left alone.
    train_domain, test_domain : ndarray of shape (rows,), optional
        The domain that each row comes from.

    Examples
    --------
    >>> x, y = np.arange(10.0)[:, None], np.array(["cat", "dog"] * 5)
    >>> Dataset(x[:8], y[:8], x[8:], y[8:]).classes.tolist()
    ['cat', 'dog']
    """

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
    train_group: np.ndarray | None = field(default=None, repr=False)  # no split parts a group
    # A network's inner blocks, side by side, from `load(..., blocks=True)`.
    train_blocks: np.ndarray | None = field(default=None, repr=False)
    test_blocks: np.ndarray | None = field(default=None, repr=False)
    block_widths: dict[str, int] = field(default_factory=dict, repr=False)  # in column order
    # Loads the same data with its blocks, if a backbone made it and they were not asked for.
    reload: Callable[[], "Dataset"] | None = field(default=None, repr=False)
    # Each row's file or array, if it came from an image. Files are read when a method asks.
    train_images: Sequence[Item] | None = field(default=None, repr=False)
    test_images: Sequence[Item] | None = field(default=None, repr=False)
    slice: str = ""  # such as "classes=10 per_class=50", if this is only part of the data
    is_named: bool = field(default=False, repr=False)  # a benchmark, whose splits are by row
    # Each row's domain, from a table's column or from the outer folders.
    train_domain: np.ndarray | None = field(default=None, repr=False)
    test_domain: np.ndarray | None = field(default=None, repr=False)
    # Its `source`, where the rows alone do not tell it, and the fingerprint for which that holds.
    origin: tuple[str, str] | None = field(default=None, repr=False)
    is_standardised: bool = field(default=False, repr=False)  # so it is never a table again

    def __post_init__(self) -> None:
        if self.columns is not None:  # such as a DataFrame's
            object.__setattr__(self, "columns", tuple(map(str, self.columns)))
        for name in (f"{part}_{kind}" for part in ("train", "test") for kind in ROWWISE):
            if (values := getattr(self, name, None)) is not None:
                object.__setattr__(self, name, plain_array(values, name))
        for name in ("train_x", "train_y", "test_x", "test_y"):
            if isinstance(values := getattr(self, name), np.ndarray):  # a scenario refuses others
                object.__setattr__(self, name, plain_array(values, name))

    @property
    def title(self) -> str:
        """The name for a reader, who must know if this is a slice."""
        return f"{self.name} (slice: {self.slice})" if self.slice else self.name

    @cached_property
    def classes(self) -> np.ndarray:
        """The sorted labels of both parts."""
        return np.union1d(self.train_y, self.test_y)

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the features and labels as they are now, also after an edit in place."""
        return array_digest(self.train_x, self.train_y, self.test_x, self.test_y)

    @property
    def source(self) -> str:
        """A hash of what the rows were drawn from. It is the same for every seed, until an edit."""
        if self.origin and self.origin[1] == self.fingerprint:
            return self.origin[0]
        parts = ((self.train_x, self.train_y), (self.test_x, self.test_y))
        rows = rows_digest(parts, self.columns is not None)
        return digest([rows, self.slice]) if self.slice else rows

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

        Each column gets mean 0 and standard deviation 1 on the training rows. A missing cell
        first gets the mean of its column's other training rows.
        """
        if self.columns is None:
            return self
        train_x, test_x = self.train_x.astype(float), self.test_x.astype(float)
        places = {name: at for at, name in enumerate(self.columns)}
        for name, at in places.items():
            if (mark := places.get(f"{name}={MISSING}")) is not None:
                present = train_x[train_x[:, mark] == 0, at]
                # Rounding must not make a constant column vary.
                mean = np.clip(present.mean(), present.min(), present.max()) if len(present) else 0
                for x in (train_x, test_x):
                    x[x[:, mark] == 1, at] = mean
        centre = train_x.mean(axis=0)
        spread = np.where(np.ptp(train_x, axis=0) > 0, train_x.std(axis=0), np.inf)
        train_x, test_x = ((x - centre) / spread for x in (train_x, test_x))
        return replace(self, train_x=train_x, test_x=test_x, columns=None, is_standardised=True)

    def validation(self, share: float = 0.2, seed: int = 0) -> "Dataset":
        """The training rows alone, with a share of each class held out as the test part.

        Equal rows stay on one side, and so do the rows of a group.

        Parameters
        ----------
        share : float
            How much of each class to hold out.
        seed : int
            Draws the rows.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> x, y = np.arange(20.0)[:, None], np.arange(20) % 2
        >>> Dataset(x, y, x[:0], y[:0]).validation().test_x.shape
        (4, 1)
        """
        client, task, blocks = self.train_client, self.train_task, self.train_blocks
        reload, images, group = self.reload, self.train_images, self.train_group
        domain, strata = self.train_domain, self.train_y
        if domain is not None:
            strata = np.unique(np.rec.fromarrays([strata, domain]), return_inverse=True)[1]
        if self.is_named:
            held, said = held_out(strata, share, seed), ""
        else:
            held, said = drawn(strata, share, seed, self.train_x, group, images)
        data = replace(
            self,
            train_x=self.train_x[~held],
            train_y=self.train_y[~held],
            test_x=self.train_x[held],
            test_y=self.train_y[held],
            train_client=None if client is None else client[~held],
            train_task=None if task is None else task[~held],
            test_task=None if task is None else task[held],
            train_domain=None if domain is None else domain[~held],
            test_domain=None if domain is None else domain[held],
            train_group=None if group is None else group[~held],
            train_blocks=None if blocks is None else blocks[~held],
            test_blocks=None if blocks is None else blocks[held],
            train_images=None if images is None else list(compress(images, ~held)),
            test_images=None if images is None else list(compress(images, held)),
            reload=(lambda: reload().validation(share, seed)) if reload else None,
            notes=(*self.notes, f"Scored on {share:.0%} of the training rows, held out.{said}"),
        )
        return replace(data, origin=(digest([self.source, "validation", share]), data.fingerprint))


def rows_digest(parts: Iterable[tuple[np.ndarray, np.ndarray]], is_table: bool) -> str:
    """A hash of rows and their labels, in whatever order and part they stand. Results store it."""
    from pandas import DataFrame  # slow to import
    from pandas.util import hash_pandas_object

    rows = [hash_pandas_object(DataFrame(x).assign(y=y), index=False) for x, y in parts]
    found = sha256([np.sort(np.concatenate(rows)).tobytes()]).hex()[:16]
    return digest([found, "table"]) if is_table else found

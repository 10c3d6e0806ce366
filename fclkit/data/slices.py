"""A seeded cut of a dataset, small enough for a laptop."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fclkit.errors import FclkitError

FEWEST_TEST_ROWS = 10  # of a class, if it has as many


@dataclass(frozen=True)
class Slice:
    classes: int | None = None
    per_class: int | None = None
    seed: int = 0

    def __bool__(self) -> bool:
        return bool(self.classes or self.per_class)

    def __str__(self) -> str:
        sizes = {"classes": self.classes, "per_class": self.per_class}
        return " ".join(f"{name}={size}" for name, size in sizes.items() if size)

    def masks(self, labels: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The rows to keep of each part. The other parts lose the share that training does."""
        names, counts = np.unique(labels["train"], return_counts=True)
        if self.classes and self.classes > len(names):
            raise FclkitError(
                f"classes={self.classes} asks for more than the data's {len(names)}. "
                "Lower it, or leave it out."
            )
        if self.per_class == 1 and not len(labels.get("test", ())):
            raise FclkitError(
                "per_class=1 leaves no row to hold out, and the data has no test part. "
                "Use per_class=2 or more."
            )
        masks = {part: np.zeros(len(y), dtype=bool) for part, y in labels.items()}
        for code in np.random.default_rng(self.seed).permutation(len(names))[: self.classes]:
            for part, y in labels.items():
                rows, count = np.flatnonzero(y == names[code]), self.per_class
                if count and part != "train":
                    count = max(FEWEST_TEST_ROWS, math.ceil(len(rows) * count / counts[code]))
                # A generator for each class, so that a larger slice holds every smaller one.
                generator = np.random.default_rng([self.seed, code, part == "train"])
                masks[part][generator.permutation(rows)[:count]] = True
        return masks

"""Which rows an upload would give away.

The sum of a small class is nearly its rows. And if a column has its usual value u in all rows
but one, then that column of FᵀF, less u times the sum of all rows, is a multiple of that row.
A sketch holds all of a small class's matrix, and lattice reduction splits exact sums into rows.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from fclkit._utils.wording import listed
from fclkit.closed_form.recipe import Recipe
from fclkit.closed_form.units import gaps


class Least(NamedTuple):
    """The fewest rows that an upload may have with a rare value, in a class, and in all."""

    rare: int = 5
    in_class: int = 5
    in_all: int = 5

    @classmethod
    def of(cls, recipe: Recipe, given: int | None) -> "Least":
        if given:
            return cls(given, given, given)
        # Margins, and no proof: a sketch is complete up to 32 rows, and 40 rows have been split.
        return cls(in_class=64, in_all=512) if recipe.step else cls()


@dataclass
class RareValues:
    """Follows the columns of a stream of rows, for those in which 1 to `least` − 1 rows differ."""

    least: int
    waiting: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    usual: np.ndarray | None = None
    odd: list[np.ndarray] = field(default_factory=list)  # pairs of a row's number and a column

    def add(self, numbers: np.ndarray, x: np.ndarray) -> None:
        self.waiting.append((numbers, x))
        # A value that all but `least` − 1 rows have is the commonest among so many.
        if self.usual is not None or sum(len(x) for _, x in self.waiting) >= 2 * self.least - 1:
            self._count()

    def _count(self) -> None:
        numbers, x = map(np.concatenate, zip(*self.waiting, strict=True))
        self.waiting = []
        if self.usual is None:
            first = x[: 2 * self.least - 1]
            self.usual = torch.from_numpy(first).mode(dim=0).values.numpy()
            # A column in which no value comes twice has no usual one.
            self.differing = np.where((first == self.usual).sum(axis=0) > 1, 0, self.least)
        differs = x != self.usual
        self.differing += differs.sum(axis=0)
        rows, columns = np.nonzero(differs & (self.differing < self.least))
        self.odd.append(np.column_stack([numbers[rows], columns]))

    def found(self) -> np.ndarray:
        if self.waiting:
            self._count()
        odd = np.concatenate(self.odd)
        return odd[self.differing[odd[:, 1]] < self.least]


class Survey:
    """Watches the rows that enter an upload. The first `class_width` columns are sent by class."""

    def __init__(self, least: Least, class_width: int, columns: Sequence[str] = ()) -> None:
        self.least, self.class_width, self.columns = least, class_width, columns
        self.fills: dict[int, float] = {}  # by column: what stands in its empty cells
        self.classes: dict[str, list[np.ndarray]] = defaultdict(list)  # the numbers of their rows
        self.overall = RareValues(least.rare)
        self.by_class: dict[str, RareValues] = defaultdict(lambda: RareValues(least.rare))

    def add(self, numbers: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
        x = x.copy()
        # Its indicator tells where a column is empty, so an empty cell hides nothing.
        for column, indicator in zip(*gaps(self.columns), strict=True):
            if (present := x[:, indicator] == 0).any():
                x[~present, column] = self.fills.setdefault(column, np.median(x[present, column]))
        self.overall.add(numbers, x)
        order = np.argsort(y, kind="stable")
        labels, starts = np.unique(y[order], return_index=True)
        for label, rows in zip(labels.tolist(), np.split(order, starts[1:]), strict=True):
            self.classes[label].append(numbers[rows])
            if self.class_width:
                self.by_class[label].add(numbers[rows], x[rows, : self.class_width])

    def exposed(self) -> tuple[np.ndarray, str]:
        """The numbers of the rows that would show, and the causes in words."""
        rare, in_class, in_all = self.least
        rows = {label: np.concatenate(parts) for label, parts in self.classes.items()}
        small = {label: own for label, own in rows.items() if len(own) < in_class}
        by_class = [one.found() for label, one in self.by_class.items() if label not in small]
        # Withholding the small classes may mend a column, so they go first.
        odd = np.concatenate([self.overall.found(), *by_class])
        causes = []
        if small:
            causes.append(f"These classes have fewer than {in_class} rows: {listed([*small])}.")
        elif len(every := np.concatenate([*rows.values()])) < in_all:
            return every, f"It has fewer than {in_all} rows in all."
        if len(odd):
            within = " of a class" if self.class_width else ""
            places = np.unique(odd[:, 1])
            which = f"{len(places):,} of the features differ"
            if self.columns:
                which = f"The columns {listed([self.columns[at] for at in places])} differ"
            elif len(places) < 8:
                which = f"The features {listed(places.tolist())} differ"
            causes.append(f"{which} from their usual value in fewer than {rare} rows{within}.")
        return np.unique(np.concatenate([*small.values()] or [odd[:, 0]])), " ".join(causes)

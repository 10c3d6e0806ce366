"""What a site sends and what a server keeps: statistics, and what they are statistics of."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import BaseModel, ConfigDict, Field, InstanceOf
from torch import Tensor

from fclkit._utils.checks import Count, check
from fclkit.closed_form.arrangement import Signature
from fclkit.closed_form.federated import table_of
from fclkit.closed_form.grid import Limit
from fclkit.closed_form.methods import METHODS
from fclkit.closed_form.recipe import Recipe, Solution
from fclkit.closed_form.statistics import Statistics, join_labels, require_finite
from fclkit.data.options import Preprocessing, Side
from fclkit.errors import FclkitError, unknown

# Those that can sum exactly are those whose messages are plain sums.
AT_SITES = [name for name, method in METHODS.items() if "grid" in method.__dataclass_fields__]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, populate_by_name=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Terms(Stored):
    """The recipe by name. All sites of a federation must have the same."""

    model_config = ConfigDict(extra="forbid")

    method: Literal[tuple(AT_SITES)] = "afcl"  # type: ignore[valid-type]
    blocks: dict[str, Annotated[int, Field(ge=1, le=2**16)]] = {}
    grid: Annotated[float, Field(ge=1e-30, le=1e30)] | None = None

    @classmethod
    def checked(cls, method: Any, blocks: Any, grid: Any) -> "Terms":
        blocks = check("blocks", blocks, dict[str, Count] | None) or {}
        if method not in AT_SITES:
            raise unknown("method", method, AT_SITES)
        return cls(method=method, blocks=blocks, grid=check("grid", grid, Limit | None))

    def build(self) -> Recipe:
        recipe = METHODS[self.method](grid=self.grid)
        if self.blocks and recipe.takes != "blocks":
            raise FclkitError(f"{self.method} reads no blocks. Use afcl-plus, or leave them out.")
        recipe.blocks = self.blocks
        return recipe


class Contents(Stored):
    kind: ClassVar[str]
    statistics: InstanceOf[Statistics] = Field(default=None, exclude=True)  # type: ignore[assignment]
    terms: Terms = Field(default=Terms(), alias="recipe")
    columns: list[str] | None = None  # the features' names, if they have any
    categories: list[str] = []  # the table's columns that became columns called NAME=VALUE
    standardise: bool | None = None  # None is no, until an upload says yes
    features: dict[str, str] | None = None  # backbone and preprocessing, if they are known
    # These tell `predict` how to make such features again.
    backbone: str | None = None
    preprocessing: Preprocessing = "antialiased"
    size: Side | None = None

    @cached_property
    def recipe(self) -> Recipe:
        return self.terms.build()


class Upload(Contents):
    kind = "upload"
    site: str | None = None
    batch: str | None = None
    overlaps: list[str] = []  # the ids of this site's earlier uploads that have some of its rows


class Entry(Stored):
    """A model's record of an upload that it holds."""

    id: str
    rows: int
    site: str | None
    batch: str | None
    signature: Signature | None = None
    overlaps: list[str] = []


class Model(Contents):
    kind = "model"
    gamma: Annotated[float, Field(ge=0, allow_inf_nan=False)] | Literal["auto"] = 1.0
    ledger: list[Entry] = []
    taught: list[Signature] = []  # of the rows that were added in Python, which have no entry
    nameless: Annotated[int, Field(ge=0)] = 0  # if it has `columns`: the rows that came without
    # What float64 rounded off when uploads were added, so that they can be taken out in full.
    remainder: InstanceOf[Statistics] | None = Field(default=None, exclude=True)
    # If some were added without keeping that: how many bits of the sums are still sound.
    bits: Annotated[float, Field(le=53)] | None = None

    @property
    def is_worn(self) -> bool:
        return self.bits is not None and self.bits < 53

    def plus(self, own: Statistics) -> "Model":
        """With these sums too, which have its columns and its type of labels."""
        if self.recipe.is_exact:
            self.recipe.require_exact(total := self.statistics + own)
            return self.but(statistics=total)
        high, low = self.statistics, self.remainder or self.statistics.each(torch.zeros_like)
        labels = join_labels(high.labels, own.labels)
        high, low, own = (part.over(labels) for part in (high, low, own))
        pairs = {name: (high.squares[name], low.squares[name]) for name in high.squares}
        for name, square in own.squares.items():
            nothing = square.new_zeros(())
            pairs[name] = _carried(*pairs.get(name, (nothing, nothing)), square)
        gram, sums = (
            _carried(high.gram, low.gram, own.gram),
            _carried(high.sums, low.sums, own.sums),
        )
        require_finite(gram[0].diagonal())
        squares = [{name: pairs[name][at] for name in sorted(pairs)} for at in (0, 1)]
        total = Statistics(gram[0], sums[0], high.counts + own.counts, labels, squares[0])
        remainder = replace(total, gram=gram[1], sums=sums[1], squares=squares[1])
        return self.but(statistics=total, remainder=remainder)

    def solve(self, device: torch.device) -> Solution:
        table = table_of(self.columns, bool(self.standardise))
        return self.recipe.solve(self.statistics.to(device), self.gamma, table)


def _carried(high: Tensor, low: Tensor, term: Tensor) -> tuple[Tensor, Tensor]:
    """high + low + term, as two float64s that together hold 106 bits."""
    total, error = _two_sum(high, term)
    return _two_sum(total, error.add_(low))


def _two_sum(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Knuth's: the rounded sum, and exactly what the rounding lost."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)).add_(b - taken)

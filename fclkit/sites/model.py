"""What a site sends and what a server keeps: statistics, and what they are statistics of."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, InstanceOf, PlainSerializer, PlainValidator
from torch import Tensor

from fclkit._utils import limits
from fclkit._utils.checks import Positive
from fclkit.afcl.sums import Statistics, join_labels, require_finite
from fclkit.closed_form.arrangement import Signature
from fclkit.closed_form.recipe import Recipe, Solution, named
from fclkit.closed_form.units import to_standardise
from fclkit.data.options import Preprocessing, Side

ROUNDING = 1e-11  # how far the rounding of sums may move a signature
FEWEST_SITES, MOST_SITES = 3, 1000  # of a masked round

Label = Annotated[str, Field(max_length=limits.MAX_LABEL)]
Width = Annotated[int, Field(ge=1, le=limits.MAX_WIDTH)]
Epsilon = Annotated[Positive, Field(ge=1e-3, le=1e3)]
Delta = Annotated[Positive, Field(ge=1e-30, lt=1)]
Variance = Annotated[float, Field(gt=0, allow_inf_nan=False)] | None  # of noise, if there is any


class Metadata(BaseModel):
    """Fields that a file holds as JSON."""

    model_config = ConfigDict(frozen=True, strict=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def _recipe(given: Any) -> Recipe:
    if isinstance(given, Recipe):
        return given
    if not isinstance(given, dict) or given.keys() - {"method", "blocks", "grid"}:
        raise ValueError("it must hold method, blocks and grid")
    return named(**given)


def _recipe_fields(recipe: Recipe) -> dict[str, Any]:
    return {"method": recipe.name, "blocks": recipe.blocks, "grid": recipe.grid}


class Privacy(Metadata):
    """The noise hides whether any one row is there, in the sense of (ε, δ)-differential privacy."""

    epsilon: Epsilon
    delta: Delta

    def __str__(self) -> str:
        return f"ε = {self.epsilon:g} and δ = {self.delta:g}"


class Round(Metadata):
    """A masked round."""

    id: str  # a hash of its offers
    sites: Annotated[  # and the name of each one's batch
        dict[str, str | None], Field(min_length=FEWEST_SITES, max_length=MOST_SITES)
    ]

    @property
    def code(self) -> str:
        """For sites to compare. With fewer digits, a server could find two rounds of one code."""
        return " ".join(self.id[at : at + 4] for at in range(0, 32, 4))


class Contents(Metadata):
    kind: ClassVar[str]
    statistics: InstanceOf[Statistics] = Field(default=None, exclude=True)  # type: ignore[assignment]
    recipe: Annotated[Recipe, PlainValidator(_recipe), PlainSerializer(_recipe_fields)] = Recipe()
    columns: list[str] | None = None  # the features' names, if they have any
    categories: list[str] = []  # the table's columns that became columns called NAME=VALUE
    standardise: bool | None = None  # None is no, until an upload says yes
    features: dict[str, str] | None = None  # backbone and preprocessing, if they are known
    # These tell `predict` how to make such features again.
    backbone: str | None = None
    preprocessing: Preprocessing = "antialiased"
    size: Side | None = None
    privacy: Privacy | None = None  # of afcl-private; in a model, the weakest of its uploads

    def description(self, **changes: Any) -> dict[str, Any]:
        """The fields that say what the statistics are of, from which to make other contents."""
        names = Contents.model_fields.keys() - {"statistics"}
        return {name: getattr(self, name) for name in names} | changes


class Upload(Contents):
    kind = "upload"
    site: str | None = None
    batch: str | None = None
    overlaps: list[str] = []  # the ids of this site's earlier uploads that have some of its rows
    round: Round | None = None  # if it is a round's total, which has no site, or a part of that


class Masked(Upload):
    """A site's part of a round. In place of statistics it has their masked `words`."""

    kind = "masked upload"
    site: str
    round: Round
    labels: Annotated[list[Label], Field(min_length=1)]
    width: Width
    noise: Variance = None  # this site's share
    words: InstanceOf[np.ndarray] = Field(default=None, exclude=True)  # type: ignore[arg-type]


class Entry(Metadata):
    """A model's record of an upload that it holds."""

    id: str
    rows: int
    site: str | None
    batch: str | None
    signature: Signature | None = None
    overlaps: list[str] = []
    round: Round | None = None
    privacy: Privacy | None = None

    @property
    def ids(self) -> set[str]:
        """By which other uploads may name this one. Sites know a round's id, but not its total."""
        return {self.id, self.round.id} if self.round else {self.id}

    @property
    def batches(self) -> set[tuple[str, str | None]]:
        """Its pairs of a site and a batch. Of a round, only batches with a name count."""
        if self.round:
            return {(site, batch) for site, batch in self.round.sites.items() if batch}
        return {(self.site, self.batch)} if self.site else set()


class Model(Contents):
    kind = "model"
    gamma: Annotated[float, Field(ge=0, allow_inf_nan=False)] | Literal["auto"] = 1.0
    balanced: bool = False
    auto_standardised: bool = False  # whether the server chose `standardise` from the sums
    ledger: list[Entry] = []
    python_signatures: list[Signature] = []  # of rows added in Python, which have no ledger entry
    unnamed_rows: Annotated[int, Field(ge=0)] = 0  # if it has `columns`: rows that came without
    # What float64 rounded off when uploads were added, so that they can be taken out in full.
    remainder: InstanceOf[Statistics] | None = Field(default=None, exclude=True)
    # Set if uploads were added without a remainder: how many bits of the sums are still right.
    accurate_bits: Annotated[float, Field(le=53)] | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.statistics.rows or self.ledger)  # noisy uploads do not tell their rows

    @property
    def has_lost_precision(self) -> bool:
        return self.accurate_bits is not None and self.accurate_bits < 53

    def has_rows(self, signature: Signature) -> bool:
        """Whether sums with this signature went into the model, from a site or from Python."""
        known = [entry.signature for entry in self.ledger] + self.python_signatures
        return any(is_near(signature, other) for other in known)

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
        columns = to_standardise(self.columns, bool(self.standardise))
        return self.recipe.solve(self.statistics.to(device), self.gamma, columns, self.balanced)


def is_near(one: Signature | None, other: Signature | None, rounding: float = ROUNDING) -> bool:
    return one is not None and other is not None and np.allclose(one, other, 0, rounding)


def _carried(high: Tensor, low: Tensor, term: Tensor) -> tuple[Tensor, Tensor]:
    """high + low + term, as two float64s that together hold 106 bits."""
    total, error = _two_sum(high, term)
    return _two_sum(total, error.add_(low))


def _two_sum(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Knuth's: the rounded sum, and exactly what the rounding lost."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)).add_(b - taken)

"""What a parameter or a setting may be. Free of torch, so that a wrong value is refused at once."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Protocol

from fclkit.errors import FclkitError, unknown


class Rule(Protocol):
    def check(self, name: str, value: Any) -> Any:
        """The value as a plain Python one, or an `FclkitError` that names `name`."""


@dataclass(frozen=True)
class Number:
    low: float = 0
    high: float = math.inf
    whole: bool = False
    above: bool = False  # whether `low` itself is excluded

    def check(self, name: str, value: Any) -> Any:
        number = _as_number(value)
        in_range = self.low <= number <= self.high and not (self.above and number == self.low)
        if in_range and math.isfinite(number) and not (self.whole and number % 1):
            return int(number) if self.whole else float(number)
        bounds = f"above {self.low:,}" if self.above else f"of at least {self.low:,}"
        if self.high < math.inf:
            bounds += f" and at most {self.high:,}"
        kind = "a whole number" if self.whole else "a number"
        raise FclkitError(f"{name} must be {kind} {bounds}, not {value!r}.")


def _as_number(value: Any) -> Any:
    if isinstance(value, str):  # YAML, and so papermill's -y, reads 1e-3 as text
        try:
            return float(value)
        except ValueError:
            return math.nan
    return value if isinstance(value, Real) and not isinstance(value, bool) else math.nan


@dataclass(frozen=True)
class Choice:
    options: tuple[str, ...]

    def check(self, name: str, value: Any) -> str:
        if value not in self.options:
            raise unknown(name, value, self.options)
        return str(value)


@dataclass(frozen=True)
class NumberOr:
    """A number, or one other value such as "auto" or None."""

    number: Number
    other: str | None

    def check(self, name: str, value: Any) -> Any:
        if isinstance(value, str | None) and value == self.other:
            return self.other
        try:
            return self.number.check(name, value)
        except FclkitError as error:
            hint = f" It may also be {self.other}." if self.other else ""
            raise FclkitError(f"{error}{hint}") from None


@dataclass(frozen=True)
class Flag:
    def check(self, name: str, value: Any) -> bool:
        # `papermill -p flag false` passes text, which would be truthy.
        if str(value).lower() not in ("true", "false"):
            raise FclkitError(f"{name} must be true or false, not {value!r}.")
        return str(value).lower() == "true"


MAX_CLIENTS = 100_000
MAX_TASKS = 1_000
MAX_WIDTH = 16_384
MAX_CLASSES = 20_000
MAX_CLASS_BYTES = 4 * 2**30  # of afcl-plus's matrices for the classes
MAX_LABEL = 1_000  # characters; NumPy pads every label to the longest

ALPHA = Number(0, above=True)
CLIENTS = Number(1, MAX_CLIENTS, whole=True)
COUNT = Number(1, whole=True)
PENALTY = Number(0)  # γ where it cannot be chosen from the sums
GAMMA = NumberOr(PENALTY, "auto")
GRID = NumberOr(Number(1e-30, 1e30), None)
PARTICIPATION = Number(0, 1, above=True)
SEED = Number(0, 2**32 - 1, whole=True)
SHARE = Number(0, 1)
TASKS = Number(1, MAX_TASKS, whole=True)
BUDGET = Choice(("auto", "quick", "full"))
SUMMED = Choice(("afcl", "afcl-plus", "afcl-plus-light"))  # the methods that sites can run
PARTITION = Choice(("dirichlet", "per-class", "iid"))


def check_floor(floor: float, clients: int) -> None:
    if floor * clients > 1 + 1e-9:
        raise FclkitError(
            f"{clients} clients cannot each hold floor={floor:g} of a class. "
            f"Use floor={1 / clients / 2:.2g}, or any value up to 1/{clients}."
        )


def check_size(width: int, classes: int = 1) -> None:
    """Refuse a problem past the stated limits, with the memory that it would need."""
    needed = f"{8 * width * (3 * width + 2 * classes) / 2**30:,.1f} GiB"
    if width > MAX_WIDTH:
        raise FclkitError(
            f"{width:,} features are past the limit of {MAX_WIDTH:,}: the solver would need "
            f"{needed}. Use a backbone, or reduce the features first."
        )
    if classes > MAX_CLASSES:
        raise FclkitError(
            f"{classes:,} classes are past the limit of {MAX_CLASSES:,}: the solver would need "
            f"{needed}. Check that the labels are classes, and not identifiers or measurements."
        )


@dataclass(frozen=True)
class Setting:
    """One keyword of a built-in method's constructor."""

    default: Any
    rule: Rule
    source: str = "ours"  # or "paper", where a paper fixes the value
    candidates: tuple[Any, ...] = ()  # what tuning tries


@dataclass(frozen=True)
class Builtin:
    """A built-in method, described without importing it."""

    label: str  # its row in a table
    path: str  # "module:Class"
    settings: dict[str, Setting]

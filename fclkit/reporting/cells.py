"""A table of results and its cells, before any format."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

Line = dict[str, Any]  # text, Stat or Key, by its column's heading

MARKED = (
    "Bold is the best, apart from controls that pool the data. Underlined cannot be told from it, "
    "by a 95% interval that is paired by seed and by test row. That needs three seeds, and fewer "
    "are not tested."
)
ROWS_LACKING = (
    "Results of fclkit 0.2 and earlier are paired by seed alone, as they lack the rows. For them, "
    "a small lead may not hold on other test rows."
)


@dataclass(frozen=True)
class Stat:
    mean: float
    sd: float = math.nan
    digits: int = 2
    standing: str = ""  # "best", or "level" if it cannot be told from the best

    def __str__(self) -> str:
        numbers = [f"{x:,.{self.digits}f}" for x in (self.mean, self.sd) if not math.isnan(x)]
        return " ± ".join(numbers) or "–"


@dataclass(frozen=True)
class Key:
    """Letters that a note explains. CSV has no notes, and gets the meaning."""

    letters: str
    meaning: str

    def __str__(self) -> str:
        return self.letters


@dataclass
class ResultTable:
    name: str
    title: str
    lines: list[Line]  # all have the same headings
    details: list[str] = field(default_factory=list)
    brief: list[str] = field(default_factory=list)  # the notes that the front page has too
    prose: bool = False  # its cells wrap
    slice: str = ""  # CSV has no title, and says this in a column
    has_test_rows: bool = True  # whether all its results say which test rows they got right
    roles: dict[str, str] = field(default_factory=dict)  # such as "control", by a method's name

    @property
    def notes(self) -> list[str]:
        return [*self.brief, *self.details]

    @property
    def caption(self) -> str:
        """What a reader must know who sees this table alone."""
        marks = "Bold is the best that does not pool the data; underlined cannot be told from it."
        return " ".join([marks, *self.brief] if self.key else self.brief)

    @cached_property
    def columns(self) -> list[str]:
        """Those that are not empty."""
        return [name for name in self.lines[0] if any(line[name] != "" for line in self.lines)]

    @cached_property
    def numeric(self) -> set[str]:
        return {k for line in self.lines for k, cell in line.items() if isinstance(cell, Stat)}

    @cached_property
    def heads(self) -> list[str]:
        """The columns that a reader sees. To save width, a condition gets a row of its own."""
        return [name for name in self.columns if name != "Condition"]

    @cached_property
    def groups(self) -> dict[str, list[Line]]:
        """The lines by their condition, which is "" if there is only one."""
        groups: dict[str, list[Line]] = {}
        for line in self.lines:
            groups.setdefault(line.get("Condition", ""), []).append(line)
        return groups

    @cached_property
    def key(self) -> list[str]:
        """What bold and underlined mean, if there is any."""
        marked = any(standing(cell) for line in self.lines for cell in line.values())
        return [MARKED, *([] if self.has_test_rows else [ROWS_LACKING])] if marked else []


def standing(cell: Any) -> str:
    return cell.standing if isinstance(cell, Stat) else ""

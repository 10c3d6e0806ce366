"""What a table's columns mean: features, the label, and a natural split."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from fclkit._utils.rules import MAX_LABEL, check_size
from fclkit._utils.wording import listing
from fclkit.data.batches import Batch, Source
from fclkit.data.names import tidy
from fclkit.data.options import Options
from fclkit.data.readers.grids import SUFFIXES, Chunk, Grid, as_text, open_grid
from fclkit.data.readers.numbers import Numbers
from fclkit.errors import FclkitError

ROW_NAMES = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|level_0|index|id", re.IGNORECASE)
NO_NAME = re.compile(r"(Unnamed: \d+)?")  # the latter is what pandas makes of the former
TOTALS = {"total", "totals", "grand total", "sum"}


def is_table(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def open_table(
    path: Path, options: Options, labelled: bool, columns: Sequence[str] | None
) -> Source:
    label = tidy(options.label or "label")
    grid = open_grid(path, columns[0] if columns else label)
    header = grid.header
    roles = _roles(path, header, label, labelled)
    others = [at for at in range(len(header)) if at not in roles.values()]
    if columns:
        features, unnamed = _chosen(path, header, columns), []
    else:
        _check_is_header(path, header)
        first = next(at for at, name in enumerate([*header, "end"]) if not NO_NAME.fullmatch(name))
        others = [at for at in others if at >= first and not ROW_NAMES.fullmatch(header[at])]
        unnamed = [at for at in others if NO_NAME.fullmatch(header[at])]
        features = [at for at in others if at not in unnamed and header[at] not in grid.index]
    names = tuple(header[at] for at in features)
    if not names:
        raise FclkitError(f"{path} has no feature columns, only: {listing(header)}.")
    counts = Counter(header)
    if twice := [name for name in names if counts[name] > 1]:
        raise FclkitError(f"{path} has several columns called {twice[0]!r}. Rename all but one.")
    check_size(len(names))

    notes = grid.notes
    used = {*features, *unnamed, *roles.values()}
    if passed := [name or f"column {at + 1}" for at, name in enumerate(header) if at not in used]:
        why = "not among the model's" if columns else "an index; rename one to make it a feature"
        notes += (f"Columns passed over ({why}): {listing(passed)}.",)
    if split := [header[roles[role]] for role in ("client", "task") if labelled and role in roles]:
        notes += (f"Columns that say who holds what, and are no features: {listing(split)}.",)
    if grid.is_numbered and 0 in features and not columns:
        notes += (
            f"The column {header[0]!r} counts the rows, but is used as a feature. "
            "If it is a saved index, call it 'id'.",
        )
    table = _Table(path, grid, features, roles if labelled else {}, unnamed)
    return Source(table.batches, columns=names, notes=notes)


def _roles(path: Path, header: list[str], label: str, labelled: bool) -> dict[str, int]:
    """Where the label, client and task columns are, of those that exist."""
    roles: dict[str, int] = {}
    for role, name in (("label", label), ("client", "client"), ("task", "task")):
        found = [at for at, other in enumerate(header) if other.casefold() == name.casefold()]
        found = [at for at in found if at not in roles.values()]
        if name != role:  # the user's own spelling decides
            found = [at for at in found if header[at] == name] or found
        if len(found) > 1:
            raise FclkitError(
                f"{path} has several columns that could be the {role}: "
                f"{listing([header[at] for at in found])}. Rename all but one."
            )
        if found:
            roles[role] = found[0]
    if labelled and "label" not in roles:
        raise FclkitError(
            f"{path} has no column {label!r}. Which one holds the labels? Name it with --label, "
            f"or label= in a notebook. The columns are: {listing(list(filter(None, header)))}."
        )
    return roles


def _chosen(path: Path, header: list[str], columns: Sequence[str]) -> list[int]:
    places = {name: at for at, name in enumerate(header)}
    if missing := [name for name in columns if name not in places]:
        raise FclkitError(
            f"{path} lacks columns that the model needs: {listing(missing)}. "
            f"It has: {listing(list(filter(None, header)))}. Add or rename them."
        )
    return [places[name] for name in columns]


def _check_is_header(path: Path, header: list[str]) -> None:
    names = list(filter(None, header))
    numbered = names == [str(at) for at in range(len(names))]  # as pandas names an array's columns
    if not numbered and all(re.fullmatch(r"[-+\d.,e]*\d", name) for name in names):
        raise FclkitError(f"{path} starts with numbers. Add a first row that names the columns.")


@dataclass(frozen=True)
class _Table:
    path: Path
    grid: Grid
    features: list[int]
    roles: dict[str, int]
    unnamed: list[int]  # these must be empty

    def batches(self) -> Iterator[Batch]:
        numbers = Numbers(self.grid.delimiter, self.grid.blank)
        last_row, last_label, totals = 0, "", 0
        for chunk in self.grid.chunks():
            self._check_unnamed(chunk)
            x = self._features(chunk, numbers)
            found = {role: self._names(chunk, at) for role, at in self.roles.items()}
            last_row = chunk[0][-1]
            if found:
                labels = [label.casefold().rstrip(":") for label in found["label"].tolist()]
                last_label, totals = labels[-1], totals + sum(map(TOTALS.__contains__, labels))
            yield Batch(x, found.get("label"), client=found.get("client"), task=found.get("task"))
        if not last_row:
            raise FclkitError(f"{self.path} has a header but no rows. Check what was saved.")
        numbers.finish()
        if last_label in TOTALS and totals == 1:
            raise FclkitError(
                f"{self.path}, row {last_row} looks like a total, not a sample. Remove it, or if "
                f"{last_label!r} is a class, move the row up."
            )

    def _place(self, row: int, column: int) -> str:
        name = self.grid.header[column]
        return f"{self.path}, row {row}, column {repr(name) if name else column + 1}"

    def _features(self, chunk: Chunk, numbers: Numbers) -> np.ndarray:
        rows, cells = chunk
        width = len(self.features)
        x, as_written = np.empty((len(rows), width)), np.ones(width, dtype=bool)
        if isinstance(cells, pa.RecordBatch):
            for index, at in enumerate(self.features):
                column = cells.column(at)
                if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
                    x[:, index] = column.to_numpy(zero_copy_only=False)
                    as_written[index] = not np.isfinite(x[:, index]).all()
        if columns := np.array(self.features)[as_written].tolist():
            x[:, as_written] = numbers.read(
                _text(chunk, columns).ravel(),
                lambda at: self._place(rows[at // len(columns)], columns[at % len(columns)]),
            ).reshape(len(rows), -1)
        return x

    def _names(self, chunk: Chunk, column: int) -> np.ndarray:
        header, delimiter = self.grid.header, self.grid.delimiter
        cells = _text(chunk, [column]).ravel()
        names = [tidy(cell) for cell in cells]
        for at, (cell, name) in enumerate(zip(cells, names, strict=True)):
            if not name:
                fault = self.grid.blank
            elif "\n" in cell and delimiter and cell.count(delimiter) >= len(header) - 1:
                fault = "runs on into the rows below, after a stray quotation mark"
            elif len(name) > MAX_LABEL:
                fault = f"is longer than {MAX_LABEL:,} characters"
            elif name == header[column] and self._repeats_header(chunk, at):
                fault = "is part of a second header"
            else:
                continue
            raise FclkitError(
                f"{self._place(chunk[0][at], column)} {fault}. Mend or remove the row."
            )
        return np.array(names)

    def _repeats_header(self, chunk: Chunk, at: int) -> bool:
        """As in files that were joined. Columns called 0, 1, … would pass for a sample."""
        cells = chunk[1]
        return isinstance(cells, np.ndarray) and list(map(tidy, cells[at])) == self.grid.header

    def _check_unnamed(self, chunk: Chunk) -> None:
        for column in self.unnamed:
            for row, cell in zip(chunk[0], _text(chunk, [column]).ravel(), strict=True):
                if cell.strip():
                    raise FclkitError(
                        f"{self._place(row, column)} has a value, but the column has no name. "
                        "Name the column, or remove it."
                    )


def _text(chunk: Chunk, columns: list[int]) -> np.ndarray:
    cells = chunk[1]
    if isinstance(cells, np.ndarray):
        return cells.take(columns, axis=1)
    text = [[as_text(cell) for cell in cells.column(at).to_pylist()] for at in columns]
    return np.array(text, dtype=object).T

"""A table as features: its numbers, its categories one-hot, and marks for what is missing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from fclkit._utils.limits import MAX_LABEL, MAX_WIDTH, check_size
from fclkit._utils.wording import listing
from fclkit.data.batches import Batch, Source, batch_rows
from fclkit.data.names import MISSING, canonical, require_distinct, tidy
from fclkit.data.options import Options
from fclkit.data.readers import decoding
from fclkit.data.readers.numbers import MEND, Numbers
from fclkit.data.readers.roles import Roles, assigned, words
from fclkit.data.readers.sheets import SUFFIXES, Chunk, Sheet, open_sheet
from fclkit.errors import FclkitError

TOTALS = {"total", "totals", "grand total", "sum"}
MANY = 100  # a text column with more values than this is more likely a name than a category


def is_table(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def open_table(
    path: Path, options: Options, labelled: bool, columns: Sequence[str] | None
) -> Source:
    """`columns` are a model's, and are then made in that order, with `options.categories`."""
    origins = [_origin(name, options.categories) for name in columns or ()]
    needed = list(dict.fromkeys(origins))
    sheet = open_sheet(
        path, tidy(needed[0] if needed else options.label or "label"), options.encoding
    )
    roles = assigned(sheet, options, labelled, needed)
    check_size(len(roles.features))
    table = _Table(sheet, roles, options, is_fixed=bool(columns))
    header, notes = sheet.header, sheet.notes + roles.notes

    # The width must be known before the first batch, so these take a pass of their own.
    is_derived = roles.categories or (options.missing == "indicate" and not columns)
    suffixes = table.survey() if is_derived else {}
    names = []
    for at in roles.features:
        derived = [f"{header[at]}={value}" for value in sorted(suffixes.get(at, ()))]
        names += derived if at in roles.categories else [header[at], *derived]
    if columns:
        known = set(columns)
        unseen = [name for name in names if name not in known and not name.endswith(MISSING)]
        for at in roles.categories:
            start = f"{header[at]}="
            values = [n.removeprefix(start) for n in (*columns, *unseen) if n.startswith(start)]
            require_distinct(values, f"{path} and the model", f"values of {header[at]!r}")
        if unseen:
            notes += (f"Categories that the model has not seen count as none: {listing(unseen)}.",)
    final = tuple(columns or names)
    check_size(len(final))
    categories = tuple(header[at] for at in roles.categories)
    return Source(lambda: table.batches(final), columns=final, categories=categories, notes=notes)


def _origin(name: str, categories: Sequence[str]) -> str:
    """The table's column that a feature is made from."""
    starts = (category for category in categories if name.startswith(f"{category}="))
    return next(starts, name.removesuffix(f"={MISSING}"))


@dataclass(frozen=True)
class _Table:
    sheet: Sheet
    roles: Roles
    options: Options
    is_fixed: bool  # whether a model says which columns there are

    @cached_property
    def numeric(self) -> list[int]:
        return [at for at in self.roles.features if at not in self.roles.categories]

    def survey(self) -> dict[int, set[str]]:
        """The values that each column adds to its name. One refusal names every faulty column."""
        sheet, numbers = self.sheet, Numbers(self.sheet.delimiter)
        values, texts = defaultdict[int, set[str]](set), defaultdict[int, set[str]](set)
        first: dict[tuple[int, bool], str] = {}  # by column and whether it is text: the first fault
        balance = Counter[int]()  # cells with text, less those with numbers
        rows = 0
        for chunk in sheet.chunks():
            self._labels(chunk)  # a second header is text in every column, and is named better here
            rows += len(chunk.rows)
            x, is_text = self._numbers(chunk, numbers)
            is_gap = ~np.isfinite(x) & ~is_text
            surplus = is_text.sum(axis=0) - np.isfinite(x).sum(axis=0)
            balance.update(dict(zip(self.numeric, surplus.tolist(), strict=True)))
            for kind, mask in ((True, is_text), (False, is_gap)):
                for index in np.flatnonzero(mask.any(axis=0)):
                    at = self.numeric[index]
                    if (at, kind) not in first:
                        first[at, kind] = self._fault(chunk, int(mask[:, index].argmax()), at)
                    if not kind:
                        values[at] = {MISSING}
                    elif len(texts[at]) <= MANY:
                        texts[at].update(chunk.text(at).unique()[: MANY + 1].to_pylist())
            for at in self.roles.categories:
                names, codes = self._names(chunk, at, MISSING)
                values[at].update(names)
                if MISSING in names and (at, False) not in first:
                    row = int((codes == names.index(MISSING)).argmax())
                    first[at, False] = self._fault(chunk, row, at)
                if len(values[at]) > MAX_WIDTH:
                    ignore = words(ignore=[*self.options.ignore, sheet.header[at]])
                    raise FclkitError(
                        f"{sheet.path}: {sheet.header[at]!r} has more values than the limit of "
                        f"{MAX_WIDTH:,} features. Take it out of the categories, and add {ignore}."
                    )
        if self.options.missing == "indicate":
            first = {key: fault for key, fault in first.items() if key[1]}
        if first:
            sizes = {at: len(found) for at, found in texts.items() if balance[at] > 0}
            sizes = {} if self.is_fixed else sizes
            many = {at for at, size in sizes.items() if size > min(max(rows / 2, 5), MANY)}
            raise self._refusal(first, sizes.keys() - many, many)
        for at in self.roles.categories:
            require_distinct(values[at], str(sheet.path), f"values of {sheet.header[at]!r}")
        return values

    def _refusal(
        self, first: dict[tuple[int, bool], str], few: set[int], many: set[int]
    ) -> FclkitError:
        """`few` and `many` are the text columns, by how many values they have."""
        header, options = self.sheet.header, self.options
        stray = {at for at, is_text in first if is_text} - few - many
        gaps = {at for at, is_text in first if not is_text}
        parts = []
        for what, columns, is_text in (
            ("Columns of text", few | many, True),
            ("Columns of numbers with text among them", stray, True),
            ("Columns with missing cells", gaps, False),
        ):
            if columns:
                names = listing([header[at] for at in sorted(columns)], most=200)
                parts.append(f"{what}: {names} ({first[min(columns), is_text]}).")
        if stray or many:
            parts.append(f"Text that stands for a number is not read. {MEND}")
        left_out = set() if self.is_fixed else stray | many
        # With the names that were given already, as a second flag would replace the first.
        categories = [*options.categories, *(header[at] for at in sorted(few))]
        ignore = [*options.ignore, *(header[at] for at in sorted(left_out))]
        if few or left_out or gaps:
            add = words(
                categories=categories if few else [],
                missing="indicate" if gaps - left_out else "",
                ignore=ignore if left_out else [],
            )
            parts.append(f"To read the table as it is, add {add}.")
        return FclkitError(" ".join(parts))

    def _fault(self, chunk: Chunk, row: int, at: int) -> str:
        cell = chunk.text(at)[row].as_py().strip()
        fault = f"is {cell[:60]!r}" if cell else self.sheet.blank
        return f"{self.sheet.place(chunk.rows[row], at)} {fault}"

    def batches(self, columns: tuple[str, ...]) -> Iterator[Batch]:
        sheet, numbers = self.sheet, Numbers(self.sheet.delimiter)
        places = {name: place for place, name in enumerate(columns)}
        last_row, suspect, counts = 0, None, Counter[str]()
        for chunk in sheet.chunks():
            found = self._labels(chunk)
            x, is_text = self._numbers(chunk, numbers)
            if is_text.any() or (self.options.missing == "refuse" and not np.isfinite(x).all()):
                self.survey()  # which refuses, and names the faults further down too
            coded = {at: self._names(chunk, at, MISSING) for at in self.roles.categories}
            step = len(x) if len(columns) == x.shape[1] else batch_rows(len(columns))
            for rows in (slice(start, start + step) for start in range(0, len(x), step)):
                some = {at: (names, codes[rows]) for at, (names, codes) in coded.items()}
                known = {role: values[rows] for role, values in found.items()}
                yield Batch(
                    self._features(x[rows], some, places),
                    known.get("label"),
                    client=known.get("client"),
                    task=known.get("task"),
                    group=known.get("group"),
                )
            last_row = chunk.rows[-1]
            if found:
                counts.update(labels := found["label"].tolist())
                is_bare = self.numeric and not np.isfinite(x[-1]).any()
                is_total = labels[-1].casefold().rstrip(":") in TOTALS
                suspect = labels[-1] if is_bare or is_total else None
        if not last_row:
            raise FclkitError(f"{sheet.path} has a header but no rows. Check what was saved.")
        numbers.finish()
        if suspect and counts[suspect] == 1:
            raise FclkitError(
                f"{sheet.path}, row {last_row} looks like a total or a remark, not a sample. "
                f"Remove it, or if {suspect!r} is a class, move the row up."
            )

    def _features(
        self, x: np.ndarray, coded: dict[int, tuple[list[str], np.ndarray]], places: dict[str, int]
    ) -> np.ndarray:
        """A missing cell is 0 beside its mark, and NaN if `places` has no mark for it."""
        header, is_gap = self.sheet.header, ~np.isfinite(x)
        if len(places) == x.shape[1] and not is_gap.any():
            return np.ascontiguousarray(x)
        features = np.zeros((len(x), len(places)))
        own = [places[header[at]] for at in self.numeric]
        features[:, own] = np.where(is_gap, np.nan, x)
        for index in np.flatnonzero(is_gap.any(axis=0)):
            if (mark := places.get(f"{header[self.numeric[index]]}={MISSING}")) is not None:
                features[np.ix_(is_gap[:, index], [own[index], mark])] = 0, 1
        for at, (names, codes) in coded.items():
            start = f"{header[at]}="
            hot = np.array([places.get(start + name, -1) for name in names])[codes]
            features[hot >= 0, hot[hot >= 0]] = 1
            if MISSING in names and start + MISSING not in places:
                every = [place for name, place in places.items() if name.startswith(start)]
                features[np.ix_(codes == names.index(MISSING), every)] = np.nan
        return features

    def _numbers(self, chunk: Chunk, numbers: Numbers) -> tuple[np.ndarray, np.ndarray]:
        """The numeric columns, and a mask of their cells that hold text."""
        shape = len(self.numeric), len(chunk.rows)
        x, is_text, written = np.empty(shape), np.zeros(shape, dtype=bool), []
        for index, column in enumerate(chunk.columns[at] for at in self.numeric):
            if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
                x[index] = column.to_numpy(zero_copy_only=False)
            else:
                written.append(index)
        if columns := [self.numeric[index] for index in written]:
            found = numbers.read(
                pa.concat_arrays([chunk.text(at) for at in columns]),
                lambda at: self.sheet.place(chunk.rows[at % shape[1]], columns[at // shape[1]]),
            )
            x[written], is_text[written] = (each.reshape(len(columns), -1) for each in found)
        return x.T, is_text.T

    def _labels(self, chunk: Chunk) -> dict[str, np.ndarray]:
        """Each row's label, client, task and group."""
        for at in self.roles.unnamed:
            for row, cell in zip(chunk.rows, chunk.text(at).to_pylist(), strict=True):
                if cell.strip():
                    raise FclkitError(
                        f"{self.sheet.place(row, at)} has a value, but the column has no name. "
                        "Name the column, or remove it."
                    )
        found = {role: self._names(chunk, at) for role, at in self.roles.named.items()}
        return {role: np.array(names)[codes] for role, (names, codes) in found.items()}

    def _names(self, chunk: Chunk, at: int, empty: str = "") -> tuple[list[str], np.ndarray]:
        """A text column's distinct values, and each row's index among them."""
        sheet, encoded = self.sheet, chunk.text(at).dictionary_encode()
        header, codes = sheet.header, encoded.indices.to_numpy()
        # Who holds a row only has to be told apart, which any reading of the bytes does.
        is_shared = at in self.roles.categories or at == self.roles.named.get("label")
        names: dict[str, int] = {}
        merged = []
        for code, cell in enumerate(encoded.dictionary.to_pylist()):
            name, fault, row = canonical(cell) or empty, "", None
            if not name:
                fault = sheet.blank
            elif len(name) > MAX_LABEL:
                fault = f"is longer than {MAX_LABEL:,} characters"
            elif name == header[at] and (row := self._second_header(chunk, codes == code)):
                fault = "is part of a second header"
            if fault or (is_shared and sheet.is_undeclared and not decoding.is_western(name)):
                place = sheet.place(row or chunk.rows[int((codes == code).argmax())], at)
                if fault:
                    raise FclkitError(f"{place} {fault}. Mend or remove the row.")
                raise decoding.unclear(cell, place)
            merged.append(names.setdefault(name, len(names)))
        return list(names), np.array(merged)[codes]

    def _second_header(self, chunk: Chunk, mask: np.ndarray) -> int | None:
        """As in files that were joined. Columns called 0, 1, … would pass for a sample."""
        for row in np.flatnonzero(mask).tolist():
            pairs = zip(chunk.columns, self.sheet.header, strict=True)
            if all(tidy(str(column[row])) == name for column, name in pairs):
                return chunk.rows[row]
        return None

"""A table as features: its numbers, its categories one-hot, and marks for what is missing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa

from fclkit._utils.limits import MAX_WIDTH, check_size
from fclkit._utils.wording import listing
from fclkit.data.batches import Batch, Source, batch_rows
from fclkit.data.names import MISSING, SPLIT, require_distinct
from fclkit.data.readers.numbers import MEND, Numbers
from fclkit.data.readers.roles import words
from fclkit.data.readers.tables import Piece, TableReader, distinct
from fclkit.errors import FclkitError

TOTALS = {"total", "totals", "grand total", "sum"}
MANY = 100  # a text column with more values than this is more likely a name than a category


def origins(columns: Sequence[str], categories: Sequence[str]) -> list[str]:
    """The table's columns that these features are made from."""

    def origin(name: str) -> str:
        starts = (category for category in categories if name.startswith(f"{category}="))
        return next(starts, name.removesuffix(f"={MISSING}"))

    return list(dict.fromkeys(map(origin, columns)))


def features(table: TableReader, columns: Sequence[str] | None) -> Source:
    """`columns` are a model's, and are then made in that order."""
    header, roles, notes = table.first.header, table.roles, table.notes
    check_size(len(roles.features))
    reader = _Encoder(table, is_fixed=bool(columns))

    # The width must be known before the first batch, so these take a pass of their own.
    is_derived = roles.categories or (table.options.missing == "indicate" and not columns)
    suffixes = reader.survey() if is_derived else {}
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
            where = f"{table.first.path} and the model"
            require_distinct(values, where, f"values of {header[at]!r}")
        if unseen:
            notes += (f"Categories that the model has not seen count as none: {listing(unseen)}.",)
    final = tuple(columns or names)
    check_size(len(final))

    def batches() -> Iterator[Batch]:
        if "part" not in roles.named:
            yield from reader.batches(final, *SPLIT)
            return
        yield from reader.batches(final, "train")  # a pass of their own, as they must come first
        yield from reader.batches(final, "val", "test")

    categories = tuple(header[at] for at in roles.categories)
    return Source(batches, columns=final, categories=categories, notes=notes)


@dataclass(frozen=True)
class _Encoder:
    table: TableReader
    is_fixed: bool  # whether a model says which columns there are

    @cached_property
    def numeric(self) -> list[int]:
        return [at for at in self.table.roles.features if at not in self.table.roles.categories]

    def parsed(self) -> Iterator[tuple[Piece, np.ndarray, np.ndarray]]:
        """Each piece, with its numeric columns and a mask of their cells that hold text."""
        for sheet, pieces in groupby(self.table.pieces(), lambda piece: piece.sheet):
            numbers, counts = Numbers(sheet.delimiter), Counter[str]()
            for piece in pieces:
                x, is_text = self._numbers(piece, numbers)
                counts.update(labels := piece.named.get("label", np.empty(0)).tolist())
                yield piece, x, is_text
            numbers.finish()
            allows_gaps = self.table.options.missing == "indicate"
            is_bare = allows_gaps and self.numeric and not (np.isfinite(x) | is_text)[-1].any()
            for last in labels[-1:]:
                if counts[last] == 1 and (is_bare or last.casefold().rstrip(":") in TOTALS):
                    raise FclkitError(
                        f"{sheet.path}, row {piece.chunk.rows[-1]} looks like a total or a remark, "
                        f"not a sample. Remove it, or if {last!r} is a class, move the row up."
                    )

    def survey(self) -> dict[int, set[str]]:
        """The values that each column adds to its name. One refusal names every faulty column."""
        header, options = self.table.first.header, self.table.options
        values, texts = defaultdict[int, set[str]](set), defaultdict[int, set[str]](set)
        first: dict[tuple[int, bool], str] = {}  # by column and whether it is text: the first fault
        balance = Counter[int]()  # cells with text, less those with numbers
        rows = 0
        for piece, x, is_text in self.parsed():
            rows += len(x)
            is_gap = ~np.isfinite(x) & ~is_text
            surplus = is_text.sum(axis=0) - np.isfinite(x).sum(axis=0)
            balance.update(dict(zip(self.numeric, surplus.tolist(), strict=True)))
            for kind, mask in ((True, is_text), (False, is_gap)):
                for index in np.flatnonzero(mask.any(axis=0)):
                    at = self.numeric[index]
                    if (at, kind) not in first:
                        first[at, kind] = _fault(piece, mask[:, index], at)
                    if not kind:
                        values[at] = {MISSING}
                    elif len(texts[at]) <= MANY:
                        texts[at].update(piece.chunk.text(at).unique()[: MANY + 1].to_pylist())
            for at, (names, codes) in self._categories(piece).items():
                values[at].update(names)
                if MISSING in names and (at, False) not in first:
                    first[at, False] = _fault(piece, codes == names.index(MISSING), at)
                if len(values[at]) > MAX_WIDTH:
                    ignore = words(ignore=[*options.ignore, header[at]])
                    raise FclkitError(
                        f"{piece.sheet.path}: {header[at]!r} has more values than the limit of "
                        f"{MAX_WIDTH:,} features. Take it out of the categories, and add {ignore}."
                    )
        if options.missing == "indicate":
            first = {key: fault for key, fault in first.items() if key[1]}
        if first:
            sizes = {at: len(found) for at, found in texts.items() if balance[at] > 0}
            sizes = {} if self.is_fixed else sizes
            many = {at for at, size in sizes.items() if size > min(max(rows / 2, 5), MANY)}
            raise self._refusal(first, sizes.keys() - many, many)
        for at in self.table.roles.categories:
            require_distinct(values[at], str(self.table.first.path), f"values of {header[at]!r}")
        return values

    def _refusal(
        self, first: dict[tuple[int, bool], str], few: set[int], many: set[int]
    ) -> FclkitError:
        """`few` and `many` are the text columns, by how many values they have."""
        header, options = self.table.first.header, self.table.options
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
        if many or 0 < len(few) == len(self.numeric):
            name = header[min(many or few)]
            parts.append(
                f"To classify a column of sentences, add {words(text=name)}, and for a column of "
                f"image files {words(image=name)}."
            )
        return FclkitError(" ".join(parts))

    def batches(self, columns: tuple[str, ...], *parts: str) -> Iterator[Batch]:
        places = {name: place for place, name in enumerate(columns)}
        for piece, x, is_text in self.parsed():
            refuses_gaps = self.table.options.missing == "refuse"
            if is_text.any() or (refuses_gaps and not np.isfinite(x).all()):
                self.survey()  # which refuses, and names the faults further down too
            coded = self._categories(piece)
            step = len(x) if len(columns) == x.shape[1] else batch_rows(len(columns))
            for part in parts:
                found = np.flatnonzero(piece.named["part"] == part)
                for rows in (found[start : start + step] for start in range(0, len(found), step)):
                    some = {at: (names, codes[rows]) for at, (names, codes) in coded.items()}
                    roles = {key: each[rows] for key, each in piece.named.items() if key != "part"}
                    made = self._features(x[rows], some, places)
                    yield Batch(made, roles.pop("label", None), part=part, roles=roles)

    def _categories(self, piece: Piece) -> dict[int, tuple[list[str], np.ndarray]]:
        columns = self.table.roles.categories
        return {at: distinct(piece.sheet, piece.chunk, at, MISSING) for at in columns}

    def _features(
        self, x: np.ndarray, coded: dict[int, tuple[list[str], np.ndarray]], places: dict[str, int]
    ) -> np.ndarray:
        """A missing cell is 0 beside its mark, and NaN if `places` has no mark for it."""
        header, is_gap = self.table.first.header, ~np.isfinite(x)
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

    def _numbers(self, piece: Piece, numbers: Numbers) -> tuple[np.ndarray, np.ndarray]:
        chunk = piece.chunk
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
                lambda at: piece.sheet.place(chunk.rows[at % shape[1]], columns[at // shape[1]]),
            )
            x[written], is_text[written] = (each.reshape(len(columns), -1) for each in found)
        return x.T, is_text.T


def _fault(piece: Piece, mask: np.ndarray, at: int) -> str:
    """Where the first cell of a mask is, and what it holds."""
    row = int(mask.argmax())
    cell = piece.chunk.text(at)[row].as_py().strip()
    fault = f"is {cell[:60]!r}" if cell else piece.sheet.blank
    return f"{piece.sheet.place(piece.chunk.rows[row], at)} {fault}"

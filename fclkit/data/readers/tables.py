"""A table in one file, or in a file for each part: its labels, and its features, text or images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fclkit._utils.limits import MAX_LABEL
from fclkit._utils.wording import listing
from fclkit.data.names import PARTS, canonical, tidy
from fclkit.data.options import Options
from fclkit.data.readers.roles import Roles, assigned
from fclkit.data.readers.sheets import Chunk, Sheet, open_sheet
from fclkit.errors import FclkitError


@dataclass(frozen=True)
class Piece:
    """A chunk of a file, with its columns in the order of the table's first file."""

    sheet: Sheet
    chunk: Chunk
    named: dict[str, np.ndarray]  # each row's part, and its label, client and so on


@dataclass(frozen=True)
class TableReader:
    sheets: list[tuple[Sheet, str]]  # each with its part
    roles: Roles
    options: Options

    @property
    def first(self) -> Sheet:
        return self.sheets[0][0]

    @property
    def notes(self) -> tuple[str, ...]:
        own = (note for sheet, _ in self.sheets for note in sheet.notes)
        return (*dict.fromkeys(own), *self.roles.notes)

    def pieces(self) -> Iterator[Piece]:
        for sheet, part in self.sheets:
            chunk = None
            for chunk in sheet.chunks():
                yield Piece(sheet, chunk, self._named(sheet, chunk, part))
            if chunk is None:
                raise FclkitError(f"{sheet.path} has a header but no rows. Check what was saved.")

    def _named(self, sheet: Sheet, chunk: Chunk, part: str) -> dict[str, np.ndarray]:
        for at in self.roles.unnamed:
            for row, cell in zip(chunk.rows, chunk.text(at).to_pylist(), strict=True):
                if cell.strip():
                    raise FclkitError(
                        f"{sheet.place(row, at)} has a value, but the column has no name. "
                        "Name the column, or remove it."
                    )
        found = {"part": np.full(len(chunk.rows), part)}
        for role, at in self.roles.named.items():
            names, codes = distinct(sheet, chunk, at)
            if role == "part":
                if wrong := [code for code, name in enumerate(names) if name.lower() not in PARTS]:
                    place = sheet.place(chunk.rows[int((codes == wrong[0]).argmax())], at)
                    raise FclkitError(
                        f"{place} is {names[wrong[0]]!r}, but a part is train, test or val. "
                        "Write one of those in every row."
                    )
                names = [PARTS[name.lower()] for name in names]
            found[role] = np.array(names)[codes]
        return found


def open_table(
    files: dict[Path, str], options: Options, labelled: bool, needed: Sequence[str]
) -> TableReader:
    """`files` gives each file's part, and `needed` the feature columns, if a model names them."""
    if options.part and len(files) > 1:
        raise FclkitError(
            f"The files {listing([path.name for path in files])} are the parts already. Leave out "
            "part, or give the path of one of them."
        )
    content = options.text or options.image
    landmark = tidy(needed[0] if needed else content or options.label or "label")
    first, *others = (open_sheet(path, landmark, options) for path in files)
    roles = assigned(first, options, labelled, needed)
    sheets = [first, *(_aligned(sheet, first) for sheet in others)]
    return TableReader(list(zip(sheets, files.values(), strict=True)), roles, options)


def _aligned(sheet: Sheet, first: Sheet) -> Sheet:
    """The sheet with its columns in the order of those of `first`."""
    if sheet.header == first.header:
        return sheet
    if differing := sorted(set(filter(None, first.header)) ^ set(filter(None, sheet.header))):
        raise FclkitError(
            f"{first.path} and {sheet.path} differ in these columns: {listing(differing)}. "
            f"Give both the same columns, or give the path of {first.path.name} alone."
        )
    places = {name: at for at, name in enumerate(sheet.header)}
    order = [places.get(name, 0) for name in first.header]

    def chunks() -> Iterator[Chunk]:
        return (Chunk(one.rows, [one.columns[at] for at in order]) for one in sheet.chunks())

    return replace(sheet, header=first.header, chunks=chunks)


def distinct(sheet: Sheet, chunk: Chunk, at: int, empty: str = "") -> tuple[list[str], np.ndarray]:
    """A text column's distinct values, and each row's index among them."""
    encoded = chunk.text(at).dictionary_encode()
    codes, names, merged = encoded.indices.to_numpy(), dict[str, int](), []
    for code, cell in enumerate(encoded.dictionary.to_pylist()):
        name, fault, row = canonical(cell) or empty, "", None
        if not name:
            fault = sheet.blank
        elif len(name) > MAX_LABEL:
            fault = f"is longer than {MAX_LABEL:,} characters"
        elif name == sheet.header[at] and (row := _second_header(sheet, chunk, codes == code)):
            fault = "is part of a second header"
        if fault:
            place = sheet.place(row or chunk.rows[int((codes == code).argmax())], at)
            raise FclkitError(f"{place} {fault}. Mend or remove the row.")
        merged.append(names.setdefault(name, len(names)))
    return list(names), np.array(merged)[codes]


def _second_header(sheet: Sheet, chunk: Chunk, mask: np.ndarray) -> int | None:
    """As in files that were joined. Columns called 0, 1, … would pass for a sample."""
    for row in np.flatnonzero(mask).tolist():
        pairs = zip(chunk.columns, sheet.header, strict=True)
        if all(tidy(str(column[row])) == name for column, name in pairs):
            return chunk.rows[row]
    return None

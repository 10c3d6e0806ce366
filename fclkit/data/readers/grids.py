"""CSV, TSV, xlsx and Parquet files as a header and chunks of cells, whatever those mean."""

import csv
import re
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from charset_normalizer import from_bytes

from fclkit._utils.wording import counted, listing
from fclkit.data.batches import batch_rows
from fclkit.data.names import tidy
from fclkit.errors import FclkitError

DELIMITERS = "\t;|,"  # by preference: commas last, as they may be decimal ones
HEAD = 100  # the header is among this many first rows
Row = tuple[int, list[str]]  # its number as an editor shows it, and its cells
Rows = Callable[[], Generator[Row, None, None]]
Chunk = tuple[list[int] | range, np.ndarray | pa.RecordBatch]  # row numbers; text or typed cells


@dataclass(frozen=True)
class Grid:
    header: list[str]
    chunks: Callable[[], Iterator[Chunk]]
    notes: tuple[str, ...] = ()
    delimiter: str = ""
    index: tuple[str, ...] = ()  # columns that the file itself calls an index
    is_numbered: bool = False  # whether the first column counts the rows
    blank: str = "is empty"  # what to say of a cell without a value


def open_grid(path: Path, landmark: str) -> Grid:
    """`landmark` is a column's name that is expected, by which the header can be told."""
    return _OPENERS[path.suffix.lower()](path, landmark)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # on styles that it leaves out
            yield
    except FclkitError:
        raise
    except Exception as error:  # zip, XML and Arrow errors share no base
        raise FclkitError(
            f"Could not read {path} ({error}). Check that it is whole and is what its name says, "
            "or save it again as CSV in UTF-8."
        ) from error


def _open_text(path: Path, landmark: str) -> Grid:
    with _reading(path):
        encoding = _encoding(path)
        delimiter = _delimiter(path, encoding, landmark)

    def rows() -> Generator[Row, None, None]:
        with _reading(path), path.open(encoding=encoding, newline="") as file:
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
            line = 1
            try:
                for cells in reader:
                    yield line, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                raise FclkitError(
                    f"{path}, row {line}: {error}. Look there for a stray quotation mark."
                ) from error

    return _below_header(path, rows, landmark, delimiter)


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        blocks = iter(lambda: b"".join(file.readlines(1 << 16)), b"")
        # Plain ASCII says nothing, and the first accent may come late.
        sample = next((block for block in blocks if not block.isascii()), b"")
    sample += b" " * (len(sample) % 2)  # a block may end between a character's two bytes
    known = ["utf_8", "utf_16", "cp1252"]
    # Numbers look like no language, so any decoding counts, and valid UTF-8 is no accident.
    matches = from_bytes(sample, cp_isolation=known, threshold=100, preemptive_behaviour=False)
    if not matches:
        raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252")
    encodings = [match.encoding for match in matches]
    return "utf-8-sig" if "utf_8" in encodings else encodings[0]


def _delimiter(path: Path, encoding: str, landmark: str) -> str:
    with path.open(encoding=encoding) as file:
        lines = list(islice((line for line in file if line.strip(" \t\n,;|")), HEAD))
    # Labels such as a|b may hold a separator that the header does not.
    named = re.compile(rf"(?<!\w){re.escape(landmark)}(?!\w)", re.IGNORECASE).search
    candidates = set("".join(filter(named, lines))) & set(DELIMITERS) or set(DELIMITERS)
    if not (lines := [line for line in lines if not candidates.isdisjoint(line)]):
        return ","  # one column
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    # One line, clear of titles and footers: given several, a faulty row would make it give up.
    return sniffer.sniff(lines[len(lines) // 2], "".join(candidates)).delimiter


def _open_xlsx(path: Path, landmark: str) -> Grid:
    from openpyxl import load_workbook  # slow to import

    def rows(name: str) -> Generator[Row, None, None]:
        with _reading(path), closing(load_workbook(path, read_only=True, data_only=True)) as book:
            book[name].reset_dimensions()  # some programs state a wrong size
            for number, cells in enumerate(book[name].values, start=1):
                yield number, [as_text(cell) for cell in cells]

    with _reading(path), closing(load_workbook(path, read_only=True)) as book:
        names = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
    heads = {name: head for name in names if (head := _head(partial(rows, name)))}
    sheets = [name for name, head in heads.items() if _marked(head, landmark)] or list(heads)
    if len(sheets) > 1:
        raise FclkitError(
            f"{path} has several sheets that could be the data: {listing(sheets)}. "
            "Save the right one as a file of its own, or hide the others."
        )
    if not sheets:
        raise FclkitError(f"{path} is empty in every visible sheet. Show the one with the data.")
    notes = (f"Only the sheet {sheets[0]!r} was read.",) if len(heads) > 1 else ()
    grid = _below_header(path, partial(rows, sheets[0]), landmark, notes=notes)
    return replace(grid, blank="is empty, or is a formula that was saved without its value")


def as_text(cell: Any) -> str:
    """A typed cell as a spreadsheet shows it, with every digit."""
    if isinstance(cell, float):
        return "" if cell != cell else repr(cell).removesuffix(".0")
    if isinstance(cell, bytes):
        return cell.decode("utf-8", errors="backslashreplace")
    return "" if cell is None else str(cell)


def _open_parquet(path: Path, _landmark: str) -> Grid:
    from pyarrow.parquet import ParquetFile  # slow to import

    with _reading(path), ParquetFile(path) as file:
        schema = file.schema_arrow

    def chunks() -> Iterator[Chunk]:
        # Unbuffered, a whole row group would be read at once.
        with _reading(path), ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            start = 1
            for cells in file.iter_batches(batch_rows(len(schema)), use_threads=False):
                yield range(start, start + len(cells)), cells
                start += len(cells)

    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = tuple(tidy(name) for name in index if isinstance(name, str))
    return Grid([tidy(name) for name in schema.names], chunks, index=names)


def _filled(rows: Rows) -> Generator[Row, None, None]:
    with closing(rows()) as every:
        yield from (row for row in every if any(map(str.strip, row[1])))


def _head(rows: Rows) -> list[Row]:
    with closing(_filled(rows)) as filled:
        head = [(number, [tidy(cell) for cell in cells]) for number, cells in islice(filled, HEAD)]
    return [row for row in head if any(row[1])]


def _wide(head: list[Row]) -> list[Row]:
    """Without titles and remarks, which fill few of the columns."""
    sizes = [sum(map(bool, cells)) for _, cells in head]
    usual = sorted(sizes)[len(sizes) // 2]
    return [row for row, size in zip(head, sizes, strict=True) if 2 * size > usual]


def _marked(head: list[Row], landmark: str) -> list[Row]:
    return [row for row in _wide(head) if landmark.casefold() in map(str.casefold, row[1])]


def _below_header(
    path: Path, rows: Rows, landmark: str, delimiter: str = "", notes: tuple[str, ...] = ()
) -> Grid:
    head = _head(rows)
    if not head:
        raise FclkitError(f"{path} is empty. It needs a header and rows below it.")
    start, header = (_marked(head, landmark) or _wide(head))[0]
    if "\0" in "".join(header):
        raise FclkitError(
            f"{path} is not text, or is UTF-16 without a byte-order mark. Save it as CSV in UTF-8."
        )
    if above := sum(number < start for number, _ in head):
        notes += (f"The header is row {start}. Passed over above it: {counted(above, 'row')}.",)
    while not header[-1]:
        header.pop()
    width = len(header)

    def fitted(number: int, cells: list[str]) -> list[str]:
        if any(map(str.strip, cells[width:])):
            raise FclkitError(
                f"{path}, row {number} has more cells than the header has names ({width}). "
                "Name every column (call a saved index 'id'), and quote text or numbers that hold "
                "the separator."
            )
        return cells[:width] + [""] * (width - len(cells))

    def chunks() -> Iterator[Chunk]:
        with closing(_filled(rows)) as filled:
            body = (row for row in filled if row[0] > start)
            while chunk := list(islice(body, batch_rows(width))):
                cells = [row[1] if len(row[1]) == width else fitted(*row) for row in chunk]
                yield [number for number, _ in chunk], np.array(cells, dtype=object)

    first = [cells[0] for number, cells in head if number > start]
    numbers = [str(number) for number in range(len(first) + 1)]
    is_numbered = len(first) > 3 and first in (numbers[:-1], numbers[1:])
    return Grid(header, chunks, notes, delimiter, is_numbered=is_numbered)


_OPENERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), _open_text),
    **dict.fromkeys((".xlsx", ".xlsm"), _open_xlsx),
    **dict.fromkeys((".parquet", ".pq"), _open_parquet),
}
SUFFIXES = tuple(_OPENERS)

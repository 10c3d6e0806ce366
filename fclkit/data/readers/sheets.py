"""CSV, TSV, xlsx and Parquet files as a header and chunks of cells, whatever those mean."""

import csv
import re
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import csv as arrow_csv

from fclkit._utils.wording import counted, listing
from fclkit.data.batches import batch_rows
from fclkit.data.names import tidy
from fclkit.data.readers import decoding
from fclkit.data.readers.numbers import NUMBER
from fclkit.errors import FclkitError

TEXT, XLSX, PARQUET = (".csv", ".tsv", ".tab", ".txt"), (".xlsx", ".xlsm"), (".parquet", ".pq")
SUFFIXES = (*TEXT, *(f"{suffix}.gz" for suffix in TEXT), *XLSX, *PARQUET)
DELIMITERS = "\t;|,"  # by preference: commas last, as they may be decimal ones
BLANK = f' \xa0\r\n"{DELIMITERS}'  # all that a line without cells is made of
HEAD = 100  # the header is among this many first rows
Row = tuple[int, list[str]]  # its number as an editor shows it, and its cells


@dataclass(frozen=True)
class Chunk:
    rows: Sequence[int]  # their numbers
    columns: list[pa.Array]  # text, or in Parquet of any type

    def text(self, at: int) -> pa.Array:
        column = self.columns[at]
        if column.type == pa.string() and not column.null_count:
            return column
        return pa.array(map(as_text, column.to_pylist()), pa.string())


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]
    top: Sequence[Sequence[Any]]  # the cells of the first rows
    chunks: Callable[[], Iterator[Chunk]]
    notes: tuple[str, ...] = ()
    delimiter: str = ""
    index: tuple[str, ...] = ()  # columns that the file itself calls an index
    is_undeclared: bool = False  # whether it is neither Unicode nor in a named encoding
    blank: str = "is empty"  # what to say of a cell without a value

    def place(self, row: int, column: int) -> str:
        name = self.header[column]
        return f"{self.path}, row {row}, column {repr(name) if name else column + 1}"


def open_sheet(path: Path, landmark: str, encoding: str | None) -> Sheet:
    """`landmark` is a column's name that is expected, by which the header can be told."""
    if path.suffix.lower() in PARQUET:
        return _open_parquet(path)
    if path.suffix.lower() in XLSX:
        return _open_xlsx(path, landmark)
    return _open_text(path, landmark, encoding)


def as_text(cell: Any) -> str:
    """A typed cell as a spreadsheet shows it, with every digit."""
    if isinstance(cell, float):  # adding 0 turns -0.0 into 0.0
        return "" if cell != cell else repr(cell + 0).removesuffix(".0")
    if isinstance(cell, bytes):
        return cell.decode("utf-8", errors="backslashreplace")
    return "" if cell is None else str(cell)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # on styles that it leaves out
            yield
    except FclkitError:
        raise
    except Exception as error:  # zip, XML and Arrow errors share no base
        mend = "Check that it is whole and is what its name says, or save it again as CSV in UTF-8."
        if isinstance(error, UnicodeError) or type(error) is LookupError:
            mend = decoding.MEND
        raise FclkitError(f"Could not read {path} ({error}). {mend}") from error


def _open_text(path: Path, landmark: str, given: str | None) -> Sheet:
    with _reading(path):
        encoding = decoding.stated(path, given)
        opened = partial(decoding.opened, path, "rt", encoding=encoding or decoding.WESTERN)
        with opened() as file:
            delimiter = _delimiter(file, landmark)

    def rows(lines: Iterable[str], above: int = 0) -> Iterator[tuple[Row, int]]:
        """Each row, with the line that it ends on. Unlike Arrow, this takes rows of any length."""
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        end = above
        try:
            for cells in reader:
                yield (end + 1, cells), (end := above + reader.line_num)
        except csv.Error as error:
            raise FclkitError(
                f"{path}, row {end + 1}: {error}. Look there for a stray quotation mark."
            ) from error

    with _reading(path), opened() as file:
        head = _head(row for row, _ in rows(file))
    start, sheet = _below_header(path, head, landmark)
    width = len(sheet.header)

    def chunks() -> Iterator[Chunk]:
        with _reading(path), opened() as file:
            done = next(end for _, end in rows(file) if end >= start)
            while lines := list(islice(file, batch_rows(width))):
                stop = done + len(lines)
                if columns := _regular(lines, delimiter, width):
                    yield Chunk(range(done + 1, stop + 1), columns)
                    done = stop
                    continue
                ragged = []
                for row, end in rows(chain(lines, file), done):
                    if end > row[0] and any(_runs_on(cell, delimiter, width) for cell in row[1]):
                        raise FclkitError(
                            f"{path}, row {row[0]} runs on into the rows below, after a stray "
                            "quotation mark. Mend or remove the row."
                        )
                    ragged.append(row)
                    if end >= stop:
                        break
                done = end
                yield from _fitted(path, ragged, width)

    guessed = () if encoding else (f"{path.name} is not UTF-8, and was read as Windows-1252.",)
    notes = (*guessed, *sheet.notes)
    return replace(
        sheet, chunks=chunks, notes=notes, delimiter=delimiter, is_undeclared=not encoding
    )


def _regular(lines: list[str], delimiter: str, width: int) -> list[pa.Array] | None:
    """The columns of lines that are one whole row each, and otherwise None."""
    text = "".join(lines).encode()
    if b' "' in text or lines[-1].count('"') % 2 or not all(line.strip(BLANK) for line in lines):
        return None
    names = list(map(str, range(width)))
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(text),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(text), column_names=names),
            arrow_csv.ParseOptions(delimiter=delimiter),
            # As text, or the label 007 would be 7, and NA nothing.
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return table.combine_chunks().to_batches()[0].columns if len(table) == len(lines) else None


def _runs_on(cell: str, delimiter: str, width: int) -> bool:
    """Whether a cell holds a row's separators for each of its line breaks."""
    return 0 < len(re.findall(r"[\r\n]+", cell)) * (width - 1) <= cell.count(delimiter)


def _delimiter(file: Iterable[str], landmark: str) -> str:
    lines = list(islice((line for line in file if line.strip(BLANK)), HEAD))
    # Labels such as a|b may hold a separator that the header does not.
    named = re.compile(rf"(?<!\w){re.escape(landmark)}(?!\w)", re.IGNORECASE).search
    candidates = set("".join(filter(named, lines))) & set(DELIMITERS) or set(DELIMITERS)
    if not (lines := [line for line in lines if not candidates.isdisjoint(line)]):
        return ","  # one column
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    # One line, clear of titles and footers: given several, a faulty row would make it give up.
    return sniffer.sniff(lines[len(lines) // 2], "".join(candidates)).delimiter


def _open_xlsx(path: Path, landmark: str) -> Sheet:
    from openpyxl import load_workbook  # slow to import

    def rows(name: str) -> Generator[Row, None, None]:
        with _reading(path), closing(load_workbook(path, read_only=True, data_only=True)) as book:
            book[name].reset_dimensions()  # some programs state a wrong size
            for number, cells in enumerate(book[name].values, start=1):
                yield number, [as_text(cell) for cell in cells]

    with _reading(path), closing(load_workbook(path, read_only=True)) as book:
        names = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
    heads = {name: head for name in names if (head := _head(rows(name)))}
    names = [name for name, head in heads.items() if _marked(head, landmark)] or list(heads)
    if len(names) > 1:
        raise FclkitError(
            f"{path} has several sheets that could be the data: {listing(names)}. "
            "Save the right one as a file of its own, or hide the others."
        )
    if not names:
        raise FclkitError(f"{path} is empty in every visible sheet. Show the one with the data.")
    start, sheet = _below_header(path, heads[names[0]], landmark)
    notes = (f"Only the sheet {names[0]!r} was read.",) if len(heads) > 1 else ()
    return replace(
        sheet,
        chunks=lambda: _fitted(path, islice(rows(names[0]), start, None), len(sheet.header)),
        notes=(*notes, *sheet.notes),
        blank="is empty, or is a formula that was saved without its value",
    )


def _open_parquet(path: Path) -> Sheet:
    from pyarrow.parquet import ParquetFile  # slow to import

    # Unbuffered, a whole row group would be read at once.
    opened = partial(ParquetFile, path, buffer_size=1 << 16, pre_buffer=False)
    with _reading(path), opened() as file:
        schema = file.schema_arrow
        first = islice(file.iter_batches(16, use_threads=False), 1)
        top = list(zip(*(c.to_pylist() for cells in first for c in cells.columns), strict=True))

    def chunks() -> Iterator[Chunk]:
        with _reading(path), opened() as file:
            start = 1
            for cells in file.iter_batches(batch_rows(len(schema)), use_threads=False):
                yield Chunk(range(start, start + len(cells)), cells.columns)
                start += len(cells)

    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = tuple(tidy(name) for name in index if isinstance(name, str))
    return Sheet(path, [tidy(name) for name in schema.names], top, chunks, index=names)


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(tidy, row[1])))


def _head(rows: Iterable[Row]) -> list[Row]:
    return [(number, list(map(str.strip, cells))) for number, cells in islice(_filled(rows), HEAD)]


def _wide(head: list[Row]) -> list[Row]:
    """Without titles and remarks, which fill few of the columns."""
    sizes = [sum(map(bool, cells)) for _, cells in head]
    usual = sorted(sizes)[len(sizes) // 2]
    return [row for row, size in zip(head, sizes, strict=True) if 2 * size > usual]


def _marked(head: list[Row], landmark: str) -> Row | None:
    name = landmark.casefold()
    return next((row for row in _wide(head) if name in (tidy(c).casefold() for c in row[1])), None)


def _below_header(path: Path, head: list[Row], landmark: str) -> tuple[int, Sheet]:
    """The header's row, and a sheet that still lacks its chunks."""
    if not head:
        raise FclkitError(f"{path} is empty. It needs a header and rows below it.")
    start, header = _marked(head, landmark) or _wide(head)[0]
    header = list(map(tidy, header))
    if "\0" in "".join(header):
        raise FclkitError(
            f"{path} is not text, or is UTF-16 without a byte-order mark. Save it as CSV in UTF-8."
        )
    while not header[-1]:
        header.pop()
    padded = {number: (cells + [""] * len(header))[: len(header)] for number, cells in head}
    top = [cells for number, cells in padded.items() if number > start]
    above = [number for number in padded if number < start]
    needed = [at for at, name in enumerate(header) if name.casefold() == landmark.casefold()]
    sample = top[:10] or [padded[number] for number in above]
    for number in above:
        if all(padded[number][at] for at in needed) and _is_like(padded[number], sample):
            raise FclkitError(
                f"{path}: the header is row {start}, but row {number} above it could be data. "
                "Move the header to the top, or remove what is above it."
            )
    passed = f"The header is row {start}. Passed over above it: {counted(len(above), 'row')}."
    return start, Sheet(path, header, top, lambda: iter(()), (passed,) if above else ())


def _is_like(cells: list[str], rows: list[list[str]]) -> bool:
    """Whether most cells have numbers where `rows` do. Among mere text, any full row could be."""
    numeric = [at for at in range(len(cells)) if any(re.match(NUMBER, row[at]) for row in rows)]
    if not numeric or len(cells) == 1:
        return all(cells) and (not numeric or bool(re.match(NUMBER, cells[0])))
    filled = [bool(re.match(NUMBER, cells[at])) for at in numeric if cells[at]]
    return sum(map(bool, cells)) > 1 and 2 * sum(filled) > len(filled)


def _fitted(path: Path, rows: Iterable[Row], width: int) -> Iterator[Chunk]:
    """Rows of any length as chunks of `width` columns, without the blank ones."""
    filled = _filled(rows)
    while some := list(islice(filled, batch_rows(width))):
        cells: list[str] = []
        for number, row in some:
            if any(map(str.strip, row[width:])):
                raise FclkitError(
                    f"{path}, row {number} has more cells than the header has names ({width}). "
                    "Name every column (call a saved index 'id'), and quote text or numbers that "
                    "hold the separator."
                )
            cells += row[:width] + [""] * (width - len(row))
        columns = [pa.array(cells[at::width], pa.string()) for at in range(width)]
        yield Chunk([number for number, _ in some], columns)

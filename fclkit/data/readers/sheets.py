"""CSV, TSV, xlsx and Parquet files as a header and chunks of cells, whatever those mean."""

import codecs
import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pyarrow import csv as arrow_csv

from fclkit._utils.wording import counted, listing
from fclkit.data.batches import batch_rows
from fclkit.data.names import PARQUET, XLSX, tidy
from fclkit.data.options import Options
from fclkit.data.readers.numbers import NUMBER
from fclkit.errors import FclkitError

DELIMITERS = "\t;|, "  # by preference: a comma may be a decimal one, and any text has spaces
BLANK = f'\xa0\r\n"{DELIMITERS}'  # all that a line without cells is made of
HEAD = 100  # the header is among this many first rows
NO_HEADER = "If the file has no header, add --no-header (in Python: header=False)."
BYTE_ORDER_MARKS = {  # the longest first, as UTF-32's starts with UTF-16's
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF8,): "utf-8-sig",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}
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
    blank: str = "is empty"  # what to say of a cell without a value
    ends_empty: bool = False  # whether each row has an empty cell past the numbered columns

    def place(self, row: int, column: int) -> str:
        name = self.header[column]
        return f"{self.path}, row {row}, column {repr(name) if name else column + 1}"


def open_sheet(path: Path, landmark: str, options: Options) -> Sheet:
    """`landmark` is a column's name that is expected, by which the header can be told."""
    if path.suffix.lower() in PARQUET:
        return _open_parquet(path)
    opener = _open_xlsx if path.suffix.lower() in XLSX else _open_text
    return opener(path, landmark if options.header else None, options)


def as_text(cell: Any) -> str:
    """A typed cell as a spreadsheet shows it, with every digit."""
    if isinstance(cell, float):  # adding 0 turns -0.0 into 0.0
        return "" if cell != cell else repr(cell + 0).removesuffix(".0")
    if isinstance(cell, bytes):
        return cell.decode("utf-8", errors="backslashreplace")
    return "" if cell is None else str(cell)


def _is_like(cells: list[str], rows: Sequence[Sequence[Any]]) -> bool:
    """Whether most cells have numbers where `rows` do. Among mere text, any full row could be."""
    numeric = [at for at in range(len(cells)) if any(_is_number(row[at]) for row in rows)]
    if not numeric or len(cells) == 1:
        return all(cells) and (not numeric or _is_number(cells[0]))
    filled = [_is_number(cells[at]) for at in numeric if cells[at]]
    return sum(map(bool, cells)) > 1 and 2 * sum(filled) > len(filled)


def _is_number(cell: Any) -> bool:
    return bool(re.match(NUMBER, as_text(cell)))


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
            mend = (
                "Save it as UTF-8, or name its encoding. For Excel's CSV in western Europe and the "
                "Americas, that is --encoding cp1252 (in Python: encoding='cp1252')."
            )
        raise FclkitError(f"Could not read {path} ({error}). {mend}") from error


def _decoded(path: Path, encoding: str | None) -> IO[str]:
    """The file's text. A byte-order mark proves its encoding, whichever the user has named."""
    with pa.input_stream(path) as file:  # which unpacks a .gz
        start = file.read(16)
    marked = next((name for mark, name in BYTE_ORDER_MARKS.items() if start.startswith(mark)), None)
    if b"\0" in start and not (marked or encoding):
        raise UnicodeError("it holds zero bytes, as the encoding utf-16-le does")
    return io.TextIOWrapper(pa.input_stream(path), marked or encoding or "utf-8")


def _open_text(path: Path, landmark: str | None, options: Options) -> Sheet:
    opened = partial(_decoded, path, options.encoding)
    with _reading(path), opened() as file:
        lines = list(islice((line for line in file if line.strip(BLANK)), HEAD))
    delimiter = max(DELIMITERS, key=partial(_fit, lines, landmark))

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
    is_cut = not landmark and delimiter != " " and all(len(cells) > width for _, cells in head)
    sheet = replace(sheet, ends_empty=is_cut)
    counts = Counter(cell for row in sheet.top for cell in row if cell)

    def runs_on(cell: str) -> bool:
        """Whether a cell holds a row's separators for each line break."""
        lines = [line.split(delimiter) for line in re.split(r"\n+", cell)]
        if not 0 < (len(lines) - 1) * (width - 1) == cell.count(delimiter):
            return False
        # So may a sentence, but then no label stands where its first row would end.
        beside = [*lines[0][1:], *lines[-1][:-1]]
        return not options.text or any(counts[tidy(other)] > 1 for other in beside)

    def chunks() -> Iterator[Chunk]:
        with _reading(path), opened() as file:
            done = start and next(end for _, end in rows(file) if end >= start)
            while lines := list(islice(file, batch_rows(width))):
                stop = done + len(lines)
                if columns := _regular(lines, delimiter, width):
                    yield Chunk(range(done + 1, stop + 1), columns)
                    done = stop
                    continue
                ragged = []
                for row, end in rows(chain(lines, file), done):
                    if end > row[0] and any(map(runs_on, row[1])):
                        raise FclkitError(
                            f"{path}, row {row[0]} runs on into the rows below, after a stray "
                            "quotation mark. Mend or remove the row."
                        )
                    ragged.append(row)
                    if end >= stop:
                        break
                done = end
                yield from _fitted(path, ragged, width)

    return replace(sheet, chunks=chunks, delimiter=delimiter)


def _fit(lines: list[str], landmark: str | None, delimiter: str) -> tuple[bool, bool, int]:
    """How well a delimiter fits: it finds the header, and as many cells in many other rows."""
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a whole long row has become one cell
        rows = []
    widths = Counter(map(len, rows))
    headers = [len(row) for row in rows if landmark and _has(row, landmark)]
    width = max(headers or widths, key=widths.__getitem__, default=0)
    if delimiter == " " and 2 * widths[width] <= len(rows):  # these are words, and no cells
        return False, False, 0
    return bool(headers), width > 1 and delimiter != " ", widths[width] if width > 1 else 0


def _regular(lines: list[str], delimiter: str, width: int) -> list[pa.Array] | None:
    """The columns of lines that are one whole row each, which Arrow reads fast. Otherwise None."""
    text = "".join(lines).encode()
    is_quoted_oddly = b' "' in text or lines[-1].count('"') % 2
    if delimiter == " " or is_quoted_oddly or not all(line.strip(BLANK) for line in lines):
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


def _open_xlsx(path: Path, landmark: str | None, options: Options) -> Sheet:
    from openpyxl import load_workbook  # slow to import

    def rows(name: str, width: int = 0) -> Generator[Row, None, None]:
        with _reading(path), closing(load_workbook(path, read_only=True, data_only=True)) as book:
            book[name].reset_dimensions()  # some programs state a wrong size
            for number, cells in enumerate(book[name].values, start=1):
                yield number, [*map(as_text, cells), *[""] * (width - len(cells))]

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
    width = len(sheet.header)
    return replace(
        sheet,
        chunks=lambda: _fitted(path, islice(rows(names[0], width), start, None), width),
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
    return [(number, list(map(tidy, cells))) for number, cells in islice(_filled(rows), HEAD)]


def _wide(head: list[Row]) -> list[Row]:
    """Without titles and remarks, which fill few of the columns."""
    sizes = [sum(map(bool, cells)) for _, cells in head]
    usual = sorted(sizes)[len(sizes) // 2]
    return [row for row, size in zip(head, sizes, strict=True) if 2 * size > usual]


def _has(cells: list[str], name: str) -> bool:
    return name.casefold() in (tidy(cell).casefold() for cell in cells)


def _marked(head: list[Row], landmark: str | None) -> Row | None:
    return next((row for row in _wide(head) if landmark and _has(row[1], landmark)), None)


def _below_header(path: Path, head: list[Row], landmark: str | None) -> tuple[int, Sheet]:
    """The header's row, and a sheet that still lacks its chunks. Without a landmark, row 0."""
    if not head:
        raise FclkitError(f"{path} is empty. It needs a header and rows below it.")
    if landmark:
        start, header = _marked(head, landmark) or _wide(head)[0]
    else:
        usual = Counter(len(cells) for _, cells in head).most_common(1)[0][0]
        last = max(at for _, cells in head for at, cell in enumerate(cells) if cell)
        start, header = 0, [str(at + 1) for at in range(min(usual, last + 1))]
    while not header[-1]:
        header.pop()
    padded = {number: (cells + [""] * len(header))[: len(header)] for number, cells in head}
    top = [cells for number, cells in padded.items() if number > start]
    above = [number for number in padded if number < start]
    needed = [at for at, name in enumerate(header) if _has([name], landmark or "")]
    sample = top[:10] or [padded[number] for number in above]
    for number in above:
        if all(padded[number][at] for at in needed) and _is_like(padded[number], sample):
            raise FclkitError(
                f"{path}: the header is row {start}, but row {number} above it could be data. "
                f"Move the header to the top, or remove what is above it. {NO_HEADER}"
            )
    passed = f"The header is row {start}. Passed over above it: {counted(len(above), 'row')}."
    return start, Sheet(path, header, top, lambda: iter(()), (passed,) if above else ())


def _fitted(path: Path, rows: Iterable[Row], width: int) -> Iterator[Chunk]:
    """Rows as chunks of `width` columns, without blank rows and empty cells past the last."""
    filled = _filled(rows)
    while some := list(islice(filled, batch_rows(width))):
        cells: list[str] = []
        for number, row in some:
            if len(row) < width or any(map(str.strip, row[width:])):
                raise FclkitError(
                    f"{path}, row {number} has {counted(len(row), 'cell')}, but the table has "
                    f"{counted(width, 'column')}. "
                    + (
                        "Put in an empty cell where one is missing, or remove the row."
                        if len(row) < width
                        else "Name every column (call a saved index 'id'), and quote text or "
                        "numbers that hold the separator."
                    )
                )
            cells += row[:width]
        columns = [pa.array(cells[at::width], pa.string()) for at in range(width)]
        yield Chunk([number for number, _ in some], columns)

"""A table's cells as numbers, with a decimal point or a decimal comma but never a guess."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions

from fclkit.errors import FclkitError

NUMBER = r"^[+−-]?(\d+[.,]?\d*|[.,]\d+)([eE][+−-]?\d+)?$"
THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
# Cells that settle which mark is the decimal one, as they have both, or the other one twice.
SETTLING = r"^[+-]?[1-9]\d{{0,2}}(\{0}\d{{3}})+(\{1}\d+|\{0}\d{{3}})$"
GROUPED = r"^[+-]?[1-9]\d{{0,2}}({0}\d{{3}})+([.,]\d+)?$"
SPACES = "[ '\u2019\xa0\u202f]"  # which only ever part thousands
INFINITE = ("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity")
MISSING = [*map(str.lower, ConvertOptions().null_values), "none", "<na>", "?", *INFINITE]
MEND = "Save all numbers with one decimal mark, and without units or thousands separators."


class Numbers:
    """Reads one file's cells, chunk by chunk, and remembers how they write fractions."""

    def __init__(self, delimiter: str) -> None:
        self._usual = "," if delimiter == ";" else "."
        self._first: dict[str, str] = {}  # by mark: the first cell with it, for a message
        self._proven = False  # whether some cell's mark cannot be a thousands separator
        self._thousands = ""  # the mark that some cell has shown to be that separator

    def read(self, cells: pa.Array, place: Callable[[int], str]) -> tuple[np.ndarray, np.ndarray]:
        """The values, and a mask of the cells with text. Those and missing ones are not finite.

        `place` says where the cell of an index is.
        """
        text, is_text, marks = cells, np.zeros(len(cells), dtype=bool), "."
        if self._thousands:  # or a cast would take 1.065 for a fraction
            text = _without(text, re.escape(self._thousands))
        try:
            text[:100].cast(pa.float64())  # a cast that fails is slow, so try a few cells first
            values = text.cast(pa.float64())
        except pa.ArrowInvalid:
            text = pc.replace_substring(pc.ascii_lower(pc.utf8_trim_whitespace(text)), "−", "-")
            for word, digit in (("true", "1"), ("false", "0")):
                text = pc.if_else(pc.equal(text, word), digit, text)
            text = self._ungrouped(text, lambda at: f"{place(at)} is {cells[at].as_py()!r}")
            is_number = pc.match_substring_regex(text, NUMBER)
            is_text = ~np.asarray(pc.or_(is_number, pc.is_in(text, pa.array(MISSING))))
            text, marks = pc.if_else(is_number, text, "nan"), ".,"
            values = pc.replace_substring(text, ",", ".").cast(pa.float64())

        for mark in marks:
            if mark in self._first and self._proven:
                continue
            marked = pc.match_substring(text, mark)
            if (at := pc.index(marked, True).as_py()) >= 0:
                self._first.setdefault(mark, f"{place(at)} is {cells[at].as_py()!r}")
                grouped = pc.match_substring_regex(text.filter(marked), THOUSANDS)
                self._proven |= not pc.all(grouped).as_py()
        if len(self._first) > 1:
            both = ", but ".join(self._first.values())
            raise FclkitError(f"{both}, so the decimal mark is unclear. {MEND}")
        return values.to_numpy(), is_text

    def _ungrouped(self, text: pa.Array, shown: Callable[[int], str]) -> pa.Array:
        for thousands, decimal in () if self._thousands else (",.", ".,"):
            settling = pc.match_substring_regex(text, SETTLING.format(thousands, decimal))
            if (at := pc.index(settling, True).as_py()) >= 0:
                self._first.setdefault(decimal, shown(at))
                self._thousands, self._proven = thousands, True
                text = _without(text, re.escape(thousands))
        return _without(text, SPACES)

    def finish(self) -> None:
        for mark, first in self._first.items():
            if mark != self._usual and not self._proven:
                raise FclkitError(
                    f"{first}, in which {mark!r} may mark decimals or thousands, and no other "
                    f"cell settles it. Write decimals with {self._usual!r}, and no thousands "
                    "separators."
                )


def _without(text: pa.Array, separator: str) -> pa.Array:
    """The cells, with `separator` taken out of those in which it parts thousands."""
    is_grouped = pc.match_substring_regex(text, GROUPED.format(separator))
    if not pc.any(is_grouped).as_py():
        return text
    return pc.if_else(is_grouped, pc.replace_substring_regex(text, separator, ""), text)

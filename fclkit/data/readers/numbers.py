"""A table's cells as numbers, with a decimal point or a decimal comma but never a guess."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions

from fclkit.errors import FclkitError

NUMBER = r"^[+−-]?(\d+[.,]?\d*|[.,]\d+)([eE][+−-]?\d+)?$"
THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
INFINITE = ("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity")
MISSING = [*map(str.lower, ConvertOptions().null_values), "none", "<na>", "?", *INFINITE]
MEND = "Save all numbers with one decimal mark, and without thousands separators or units."


class Numbers:
    """Reads one file's cells, chunk by chunk, and remembers how they write fractions."""

    def __init__(self, delimiter: str) -> None:
        self._usual = "," if delimiter == ";" else "."
        self._first: dict[str, str] = {}  # by mark: the first cell with it, for a message
        self._proven = False  # whether some cell's mark cannot be a thousands separator

    def read(self, cells: pa.Array, place: Callable[[int], str]) -> tuple[np.ndarray, np.ndarray]:
        """The values, and a mask of the cells with text. Those and missing ones are not finite.

        `place` says where the cell of an index is.
        """
        text, is_text, marks = cells, np.zeros(len(cells), dtype=bool), "."
        try:
            text[:100].cast(pa.float64())  # a cast that fails is slow, so try a few cells first
            values = text.cast(pa.float64())
        except pa.ArrowInvalid:
            text = pc.replace_substring(pc.ascii_lower(pc.utf8_trim_whitespace(text)), "−", "-")
            for word, digit in (("true", "1"), ("false", "0")):
                text = pc.if_else(pc.equal(text, word), digit, text)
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

    def finish(self) -> None:
        for mark, first in self._first.items():
            if mark != self._usual and not self._proven:
                raise FclkitError(
                    f"{first}, in which {mark!r} may mark decimals or thousands, and no other "
                    f"cell settles it. Write decimals with {self._usual!r}, and no thousands "
                    "separators."
                )

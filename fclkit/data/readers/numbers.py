"""A table's cells as numbers, with a decimal point or a decimal comma but never a guess."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fclkit.errors import FclkitError

NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"
THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
MEND = "Save all numbers with one decimal mark, and without thousands separators or units."


class Numbers:
    """Reads one file's cells, chunk by chunk, and remembers how they write fractions."""

    def __init__(self, delimiter: str, blank: str) -> None:
        self._blank = blank
        self._usual = "," if delimiter == ";" else "."
        self._first: dict[str, str] = {}  # by mark: the first cell with it, for a message
        self._proven = False  # whether some cell's mark cannot be a thousands separator

    def read(self, cells: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
        """`cells` is flat text, and `place` says where the cell of an index is."""
        text = pa.array(cells, pa.large_string())
        try:
            values, marks = text.cast(pa.float64()).to_numpy(), "."
        except pa.ArrowInvalid:
            text = pc.replace_substring(pc.utf8_trim_whitespace(text), "−", "-")
            for word, digit in (("(?i)^true$", "1"), ("(?i)^false$", "0")):
                text = pc.replace_substring_regex(text, word, digit)
            pointed = pc.replace_substring(text, ",", ".")
            pointed = pc.if_else(pc.match_substring_regex(text, NUMBER), pointed, "nan")
            values, marks = pointed.cast(pa.float64()).to_numpy(), ".,"

        if not np.isfinite(values).all():
            at = int(np.isfinite(values).argmin())
            if not cells[at].strip():
                raise FclkitError(f"{place(at)} {self._blank}. Fill it in, or remove the row.")
            raise FclkitError(
                f"{place(at)}: {cells[at][:60]!r} is not a finite number. Mend the cell, or "
                f"remove the column if it is no feature. {MEND}"
            )
        for mark in marks:
            if mark in self._first and self._proven:
                continue
            marked = pc.match_substring(text, mark)
            if (at := pc.index(marked, True).as_py()) >= 0:
                self._first.setdefault(mark, f"{place(at)} is {cells[at]!r}")
                grouped = pc.match_substring_regex(text.filter(marked), THOUSANDS)
                self._proven |= not pc.all(grouped).as_py()
        if len(self._first) > 1:
            both = ", but ".join(self._first.values())
            raise FclkitError(f"{both}, so the decimal mark is unclear. {MEND}")
        return values

    def finish(self) -> None:
        for mark, first in self._first.items():
            if mark != self._usual and not self._proven:
                raise FclkitError(
                    f"{first}, in which {mark!r} may mark decimals or thousands, and no other "
                    f"cell settles it. Write decimals with {self._usual!r}, and no thousands "
                    "separators."
                )

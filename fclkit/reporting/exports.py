"""A table as text: the cells that every format shows, CSV, and LaTeX."""

import csv
import io
import math
from typing import NamedTuple

from fclkit.escaping import latex_text, spreadsheet_text
from fclkit.reporting.tables import CITED, Cell, Key, Stat, Table


class Line(NamedTuple):
    cells: list[str]
    opens: bool  # whether another condition starts here
    cited: bool


def lines(table: Table) -> list[Line]:
    """The rows as a reader sees them, with each condition named once."""
    found, before = [], None
    for row in table.rows:
        condition = row.get("Condition")
        shown = row | {"Condition": ""} if condition == before else row
        cells = [_shown(shown.get(name, "")) for name in table.columns]
        found.append(Line(cells, bool(found) and condition != before, row.get("Budget") == CITED))
        before = condition
    return found


def _shown(cell: Cell) -> str:
    if not isinstance(cell, Stat):
        return cell.letter if isinstance(cell, Key) else cell
    numbers = [f"{x:,.{cell.digits}f}" for x in (cell.mean, cell.sd) if not math.isnan(x)]
    return " ± ".join(numbers) or "–"


def as_csv(table: Table) -> str:
    """Numbers stay numbers: each mean has its standard deviation in the next column."""

    def fields(name: str, cell: Cell) -> list[str]:
        if name not in table.numeric:
            return [cell.meaning if isinstance(cell, Key) else str(cell)]
        pair = cell[:2] if isinstance(cell, Stat) else (math.nan, math.nan)
        return ["" if math.isnan(x) else f"{round(x, 6)}" for x in pair]

    heads = [[name, f"{name} sd"] if name in table.numeric else [name] for name in table.columns]
    body = [[fields(name, row.get(name, "")) for name in table.columns] for row in table.rows]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [spreadsheet_text(field) for cell in row for field in cell] for row in (heads, *body)
    )
    return text.getvalue()


def as_latex(table: Table, notes: list[str]) -> str:
    """A box as wide as the line, so that it can stand in the text or in the user's own float."""
    if table.prose:
        width = rf"\dimexpr\linewidth/{len(table.columns)}-2\tabcolsep-1pt\relax"
        columns = f"*{{{len(table.columns)}}}{{p{{{width}}}}}"
    else:
        columns = "".join("r" if name in table.numeric else "l" for name in table.columns)

    def row(cells: list[str]) -> str:
        start, end = (r"\raggedright ", r" \tabularnewline") if table.prose else ("", r" \\")
        return " & ".join(start + latex_text(cell) for cell in cells) + end

    body = [r"\midrule " * line.opens + row(line.cells) for line in lines(table)]
    parts = [
        r"% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to the line.",
        r"\noindent\begin{minipage}{\linewidth}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        r"\sbox0{%",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        row(table.columns),
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}%",
        r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi",
        r"\usebox0\par\smallskip\raggedright\scriptsize",
        *map(latex_text, notes),
        r"\end{minipage}",
    ]
    return "\n".join(parts) + "\n"

"""A table as text: the cells that every format shows, CSV, and LaTeX."""

import csv
import io
import math
import textwrap
from typing import NamedTuple

from fclkit._utils.escaping import latex_text, spreadsheet_text
from fclkit.reporting.tables import CITED, Cell, Key, Stat, Table


class Line(NamedTuple):
    cells: list[str]
    opens: bool  # whether another condition starts here
    cited: bool


def lines(table: Table) -> list[Line]:
    """The rows as a reader sees them, with each condition named once."""
    found: list[Line] = []
    before = None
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
    if table.slice:
        heads.append(["Slice"])
        body = [[*row, [table.slice]] for row in body]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [spreadsheet_text(field) for cell in row for field in cell] for row in (heads, *body)
    )
    return text.getvalue()


def as_latex(table: Table, notes: list[str]) -> str:
    """A box as wide as the line, so that it can stand in the text or in the user's own float."""
    skip = int(table.columns[0] == "Condition")  # to save width, a condition gets its own row
    names = table.columns[skip:]
    columns = "".join("r" if name in table.numeric else "l" for name in names)
    start, end = "", r" \\"
    if table.prose:
        columns = rf"*{{{len(names)}}}{{p{{\dimexpr\linewidth/{len(names)}-9pt\relax}}}}"
        start, end = r"\raggedright ", r" \tabularnewline"

    def head(name: str) -> str:
        parts = textwrap.wrap(name, 12, break_long_words=False, break_on_hyphens=False)
        if name not in table.numeric or len(parts) == 1:
            return latex_text(name)
        return r"\shortstack[r]{" + r"\\".join(map(latex_text, parts)) + "}"

    body = []
    for line in lines(table):
        body += [r"\midrule"] * line.opens
        if skip and line.cells[0]:
            body.append(
                rf"\multicolumn{{{len(names)}}}{{l}}{{\emph{{{latex_text(line.cells[0])}}}}} \\"
            )
        body.append(" & ".join(start + latex_text(cell) for cell in line.cells[skip:]) + end)
    parts = [
        r"% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to the line.",
        r"\noindent\begin{minipage}{\linewidth}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        r"\sbox0{%",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        " & ".join(map(head, names)) + end,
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

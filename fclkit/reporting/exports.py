"""A table as CSV and as LaTeX."""

import csv
import io
import math
import textwrap
from typing import Any

from fclkit._utils.escaping import latex_text, spreadsheet_text
from fclkit.reporting.cells import ResultTable, standing

LATEX = r"""%% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to the line.
\noindent\begin{minipage}{\linewidth}
\centering\footnotesize\setlength{\tabcolsep}{4pt}
\sbox0{%%
\begin{tabular}{%(columns)s}
\toprule
%(head)s \\
%(body)s
\bottomrule
\end{tabular}}%%
\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\usebox0\par\smallskip\raggedright\scriptsize
%(notes)s
\end{minipage}
"""
MARKS = {"best": r"\textbf{%s}", "level": r"\underline{%s}", "": "%s"}


def as_csv(table: ResultTable) -> str:
    """Numbers stay numbers: each mean has its standard deviation in the next column."""
    columns: dict[str, list[Any]] = {}
    for name in table.columns:
        cells = [line[name] for line in table.lines]
        if name in table.numeric:
            columns[name] = [_number(cell, "mean") for cell in cells]
            columns[f"{name} sd"] = [_number(cell, "sd") for cell in cells]
        else:
            columns[name] = [spreadsheet_text(getattr(cell, "meaning", cell)) for cell in cells]
    if table.slice:
        columns["Slice"] = [table.slice] * len(table.lines)
    file = io.StringIO()
    lines = [map(spreadsheet_text, columns), *zip(*columns.values(), strict=True)]
    csv.writer(file, lineterminator="\n").writerows(lines)
    return file.getvalue()


def _number(cell: Any, part: str) -> float | None:
    value = getattr(cell, part, math.nan)
    return None if math.isnan(value) else round(value * 1e6) / 1e6


def as_latex(table: ResultTable, notes: list[str]) -> str:
    """A box as wide as the line, so that it can stand in the text or in the user's own float."""
    width = len(table.heads)
    columns = "".join("r" if name in table.numeric else "l" for name in table.heads)
    form, equals = MARKS, "="
    if table.prose:
        columns = rf"*{{{width}}}{{p{{\dimexpr\linewidth/{width}-9pt\relax}}}}"
        form = {"": r"\raggedright\let\\\tabularnewline %s"}
        equals = r"=\allowbreak{}"  # a setting with its value may be wider than its column
    body = []
    for condition, lines in table.groups.items():
        body.append(r"\midrule")
        if condition:
            body.append(rf"\multicolumn{{{width}}}{{l}}{{\emph{{{latex_text(condition)}}}}} \\")
        for line in lines:
            cells = (form[standing(line[k])] % latex_text(str(line[k])) for k in table.heads)
            body.append(" & ".join(cells).replace("=", equals) + r" \\")

    def head(name: str) -> str:
        parts = textwrap.wrap(name, 12, break_long_words=False, break_on_hyphens=False)
        if name not in table.numeric or len(parts) == 1:
            return latex_text(name)
        return r"\shortstack[r]{" + r"\\".join(map(latex_text, parts)) + "}"

    roles = [
        f"{role.capitalize()}s: {'; '.join(k for k, its in table.roles.items() if its == role)}."
        for role in dict.fromkeys(table.roles.values())
    ]
    return LATEX % {
        "columns": columns,
        "head": " & ".join(map(head, table.heads)),
        "body": "\n".join(body),
        "notes": "\n".join(map(latex_text, [*notes, *roles, *table.key])),
    }

"""A table as CSV and as LaTeX."""

import textwrap

import pandas as pd

from fclkit._utils.escaping import latex_text, spreadsheet_text
from fclkit.reporting.tables import ResultTable

LATEX = r"""%% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to the line.
\noindent\begin{minipage}{\linewidth}
\centering\footnotesize\setlength{\tabcolsep}{4pt}
\sbox0{%%
%(tabular)s}%%
\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\usebox0\par\smallskip\raggedright\scriptsize
%(notes)s
\end{minipage}
"""
MARKS = {"best": r"\textbf{", "level": r"\underline{", "": ""}
MARKED = (
    "Bold is the best, apart from controls that pool the data. Underlined cannot be told from it, "
    "by a 95% interval that is paired by seed and by test row. That needs three seeds, and fewer "
    "are not tested."
)
ROWS_LACKING = (
    "Results of fclkit 0.2 and earlier are paired by seed alone, as they lack the rows. For them, "
    "a small lead may not hold on other test rows."
)


def as_csv(table: ResultTable) -> str:
    """Numbers stay numbers: each mean has its standard deviation in the next column."""
    columns = {}
    for name, cells in table.cells.items():
        if name in table.numeric:
            columns[name] = [getattr(cell, "mean", None) for cell in cells]
            columns[f"{name} sd"] = [getattr(cell, "sd", None) for cell in cells]
        else:
            columns[name] = [spreadsheet_text(getattr(cell, "meaning", cell)) for cell in cells]
    frame = pd.DataFrame(columns | ({"Slice": table.slice} if table.slice else {})).round(6)
    return frame.rename(columns=spreadsheet_text).to_csv(index=False, lineterminator="\n")


def as_latex(table: ResultTable, notes: list[str]) -> str:
    """A box as wide as the line, so that it can stand in the text or in the user's own float."""
    standings = table.cells.map(lambda cell: getattr(cell, "standing", ""))
    cells = (
        standings.map(MARKS.get)
        + table.shown.map(latex_text)
        + standings.map(lambda standing: "}" if standing else "")
    )
    if (standings != "").any(axis=None):
        notes = [*notes, MARKED, *([] if table.has_test_rows else [ROWS_LACKING])]
    if "Condition" in cells:  # to save width, a condition gets a row of its own
        opens = cells.pop("Condition")
        row = rf"\multicolumn{{{cells.shape[1]}}}{{l}}{{\emph{{" + opens + "}} \\\\\n"
        row.iloc[1:] = "\\midrule\n" + row.iloc[1:]
        cells["Method"] = row.where(opens != "", "") + cells["Method"]
    columns = "".join("r" if name in table.numeric else "l" for name in cells)
    if table.prose:
        columns = rf"*{{{len(columns)}}}{{p{{\dimexpr\linewidth/{len(columns)}-9pt\relax}}}}"
        cells = r"\raggedright\let\\\tabularnewline " + cells

    def head(name: str) -> str:
        parts = textwrap.wrap(name, 12, break_long_words=False, break_on_hyphens=False)
        if name not in table.numeric or len(parts) == 1:
            return latex_text(name)
        return r"\shortstack[r]{" + r"\\".join(map(latex_text, parts)) + "}"

    styled = cells.style.hide().format_index(head, axis="columns")
    tabular = styled.to_latex(column_format=columns, hrules=True).strip()
    return LATEX % {"tabular": tabular, "notes": "\n".join(map(latex_text, notes))}

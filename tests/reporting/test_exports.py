import math
import shutil
import subprocess

import pytest

from fclkit.reporting import exports
from fclkit.reporting.tables import Stat, Table


def test_csv_has_numbers_and_no_formulas():
    rows = [
        {"Condition": "a", "Method": "=1+1", "@x": Stat(-1234.5, 0.25)},
        {"Condition": "a", "Method": 'b, "c"', "@x": Stat(math.nan)},
    ]
    assert exports.as_csv(Table("name", "Title", rows)) == (
        'Condition,Method,\'@x,\'@x sd\na,\'=1+1,-1234.5,0.25\na,"b, ""c""",,\n'
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles_whatever_the_names(tmp_path, packages):
    names = ["[my]_50%", "*a & b#", r"\undefined{", "x^~<|>", "λΔ é ą FᵀF 中\0", "a\n\nb"]
    rows = [
        {"Condition": "α=[1]", "Method": n, "α=0.1, [wide]" + "w" * 80: Stat(1, 2)} for n in names
    ]
    prose = Table("", "", [{"Method": name, "Keeps": name} for name in names], prose=True)
    document = [
        rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}",
        exports.as_latex(prose, names),
        r"\begin{table}\caption{Mine}",
        exports.as_latex(Table("", "", rows), names),
        r"\end{table}\end{document}",
    ]
    (tmp_path / "paper.tex").write_text("\n".join(document), encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout
    assert (b"Overfull" in done.stdout) == ("graphicx" not in packages)

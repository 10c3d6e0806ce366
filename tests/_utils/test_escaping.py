import pytest
from pylatexenc.latex2text import LatexNodes2Text

from fclkit._utils.escaping import latex_text, spreadsheet_text


@pytest.mark.parametrize("text", ["=1+1", "+cmd", "-", "@me", "-1+2", "-inf", "-1_0"])
def test_a_formula_gets_an_apostrophe(text):
    assert spreadsheet_text(text) == f"'{text}"


@pytest.mark.parametrize("value", ["-1", "+2.5", "-1e-3", "-.5", "a=b", "", -3, None])
def test_numbers_and_other_text_stay(value):
    assert spreadsheet_text(value) == value


@pytest.mark.parametrize("text", ["my_50% & co", r"\input x", "[a] *b", "α, λ, Δ é ł R̃ ±", "a--b"])
def test_latex_reads_back_as_what_was_written(text):
    assert LatexNodes2Text().latex_to_text(latex_text(text)) == text

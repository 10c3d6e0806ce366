import pytest

from fclkit._utils.escaping import latex_text, spreadsheet_text


@pytest.mark.parametrize("text", ["=1+1", "+cmd", "-", "@me", "-1+2", "-inf", "-1_0"])
def test_a_formula_gets_an_apostrophe(text):
    assert spreadsheet_text(text) == f"'{text}"


@pytest.mark.parametrize("value", ["-1", "+2.5", "-1e-3", "-.5", "a=b", "", -3, None])
def test_numbers_and_other_text_stay(value):
    assert spreadsheet_text(value) == value


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("my_50% & co", r"my\_50\% \& co"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("[a]", "{[}a{]}"),
        ("α, λ, Δ", r"$\alpha$, $\lambda$, $\Delta$"),
        ("é e\u0301 FᵀF", r"\'{e} \'{e} F\textsuperscript{T}F"),
        ("a--b\n\nc", "a-{}-b c"),
        ('"a"', "{``}a{''}"),
    ],
)
def test_latex_prints_what_was_written(text, latex):
    assert latex_text(text) == latex

import re
from xml.etree import ElementTree

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from fclkit.reporting import page, records


def render(*cells, earlier=None, **parameters):
    return page.render(new_notebook(cells=cells), records.new("mine", parameters), earlier or {})


def shown(data, tags=(), **metadata):
    output = new_output("display_data", data, metadata=metadata)
    return new_code_cell("draw()", outputs=[output], metadata={"tags": list(tags)})


@pytest.mark.parametrize(
    "source",
    [
        r"Let $a_1 < b_2$.",
        r"$$W = F^\top Y \qquad (15)$$",
        "\\begin{align*}\na &= b \\\\\n&= c\n\\end{align*}",
        "$$\\begin{aligned} a &= b \\\\ &= c \\end{aligned}$$",
    ],
)
def test_equations_become_mathml(source):
    html = page.markdown(source)
    assert "<math" in html
    assert not re.search(r"[$\\]|&(?!#)", html)


def test_a_matrix_can_be_raised_to_a_power():
    html = page.markdown(r"$$\begin{pmatrix} 4 & 1 \\ 1 & 4 \end{pmatrix}^{-1}$$")
    assert len(ElementTree.fromstring(html).find(".//{*}msup")) == 2


def test_broken_latex_is_shown_as_it_was_written():
    assert "x^{&lt;}^" in page.markdown("$x^{<}^$")


def test_findings_and_headline_figures_come_before_the_folded_code():
    html = render(
        new_markdown_cell("# The title\nThe question."),
        shown({"image/png": "HEAD"}, tags=["headline"]),
        shown({"image/png": "REST"}),
        shown({"text/markdown": "It **holds**."}, fclkit={"finding": True}),
    )
    parts = ["<h1>The title", "It <strong>holds", "HEAD", "The question", "<details>", "REST"]
    assert sorted(parts, key=html.index) == parts
    assert "<details open" not in html


def test_the_page_loads_nothing_and_links_to_no_missing_file():
    html = render(new_markdown_cell("[Lemma 1](01_lemma1.ipynb) $x$"), shown({"image/png": "AA"}))
    assert "<script" not in html
    assert set(re.findall(r'(?:src|href)="([^"]*)', html)) == {
        "../../index.html",
        "report.ipynb",
        "result.json",
        "data:image/png;base64,AA",
    }


def test_users_text_stays_text():
    nasty = "<script>x</script>"
    printed = new_code_cell(repr(nasty), outputs=[new_output("stream", text=nasty)])
    html = render(printed, earlier={"m": {"label": nasty}}, label=nasty)
    assert "<script" not in html
    assert html.count("&lt;script&gt;") == 5

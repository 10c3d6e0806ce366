"""An executed notebook as one HTML page that needs no network and runs no script."""

import base64
import re
from collections.abc import Mapping
from html import escape
from typing import Any

from jinja2 import Environment, PackageLoader
from latex2mathml.converter import convert
from markupsafe import Markup
from nbconvert.filters import strip_ansi
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbformat import NotebookNode
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from fclkit import __version__
from fclkit._utils.wording import listing
from fclkit.metrics.balance import is_uneven
from fclkit.reporting import naming, records, reduced
from fclkit.reporting.parameters import READING_DEFAULTS

TEMPLATES = Environment(
    loader=PackageLoader("fclkit.reporting"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
INLINE_AND_STOP = r'<math [^>]*"inline">(?:(?!</math>).)*</math>[.,;:)]+'
CODE = HtmlFormatter(style="friendly", nobackground=True)


def render(notebook: NotebookNode, record: records.RunRecord, earlier: Mapping[str, Any]) -> str:
    """`earlier` holds the results of methods that are in this run, but not in this notebook."""
    title = record["notebook"]
    blocks: list[dict[str, Any]] = []
    findings: list[Markup] = []
    figures: list[Markup] = []
    headline: list[Markup] = []
    for number, cell in enumerate(notebook.cells):
        if cell.cell_type == "markdown":
            source = cell.source
            if number == 0 and (heading := re.match(r"\s*# (.+)", source)):
                title, source = heading[1], source[heading.end() :]
            blocks.append({"prose": markdown(source, cell.get("attachments"))})
        elif cell.cell_type == "code" and cell.source.strip():
            outputs = []
            for output in cell.outputs:
                outputs.append(shown := _output(output))
                if output.get("metadata", {}).get("fclkit", {}).get("finding"):
                    findings.append(shown)
                    outputs[-1] = Markup('<div class="finding">{}</div>').format(shown)
                elif "headline" in cell.metadata.get("tags", []):
                    headline.append(shown)
                elif shown.startswith("<img"):
                    figures.append(shown)
            code = Markup(highlight(cell.source, PythonLexer(), CODE))
            blocks.append({"code": code, "lines": cell.source.splitlines(), "outputs": outputs})
    runs = [(record["data"]["backbone"], result) for result in record["results"].values()]
    if runs and record["data"].get("slice"):
        title += ", on a slice of the data"
    return TEMPLATES.get_template("report/report.html").render(
        title=markdown(f"# {reduced.title(title, runs)}"),
        record=record,
        parameters=naming.words(naming.other_than(READING_DEFAULTS, record["parameters"])),
        uneven=[result for result in record["results"].values() if is_uneven(result)],
        listing=listing,
        findings=findings,
        headline=headline or figures[-1:],
        earlier=earlier,
        blocks=blocks,
        code_style=Markup(CODE.get_style_defs(".highlight")),
        version=__version__,
    )


def _output(output: NotebookNode) -> Markup:
    data = output.get("data", {})
    for kind in ("image/svg+xml", "image/png", "image/jpeg"):
        if kind in data:
            content = (
                base64.b64encode(data[kind].encode()).decode() if "svg" in kind else data[kind]
            )
            width = output.metadata.get(kind, {}).get("width")
            size = Markup(' width="{}"').format(width) if width else ""
            return Markup('<img alt="Figure" src="data:{};base64,{}"{}>').format(
                kind, content, size
            )
    if "text/html" in data:
        return Markup('<div class="wide">{}</div>').format(Markup(data["text/html"]))
    if source := data.get("text/markdown") or data.get("text/latex"):
        return markdown(source)
    if output.output_type == "error":  # from a cell that is tagged to raise
        text = f"{output.ename}: {output.evalue}"
    else:
        text = output.get("text") or data.get("text/plain", "")
    return Markup('<pre class="printed">{}</pre>').format(strip_ansi(text).rstrip())


def markdown(source: str, attachments: dict[str, Any] | None = None) -> Markup:
    renderer = _Renderer(
        escape=False,
        allow_harmful_protocols=False,
        exclude_anchor_links=True,
        attachments=attachments,
    )
    html = MarkdownWithMath(renderer=renderer).render(source)
    # A line may break after an equation, which would strand its full stop.
    return Markup(re.sub(INLINE_AND_STOP, r'<span class="unbroken">\g<0></span>', html))


class _Renderer(IPythonRenderer):
    def inline_math(self, body: str) -> str:
        return _mathml(body, "inline")

    def block_math(self, body: str) -> str:
        return _mathml(body, "block")

    def latex_environment(self, name: str, body: str) -> str:
        if name.startswith("equation"):
            return _mathml(body, "block")
        return _mathml(rf"\begin{{{name}}}{body}\end{{{name}}}", "block")

    def heading(self, text: str, level: int, **attrs: Any) -> str:
        name = Markup(text).striptags().replace(" ", "-")  # as in JupyterLab
        anchor = f' id="{escape(name)}"' if level > 1 else ""
        return f"<h{level}{anchor}>{text}</h{level}>\n"

    def link(self, text: str, url: str, title: str | None = None) -> str:
        # A notebook's neighbours are not beside its report.
        return super().link(text, url, title) if re.match(r"https?:|mailto:|#", url) else text


def _mathml(latex: str, display: str) -> str:
    # latex2mathml leaves the ampersands of `aligned` in the text, and can raise a matrix to a
    # power only inside braces.
    mended = latex.replace("{aligned}", "{align*}")
    mended = re.sub(r"\\begin\{(\w*matrix)\}.*?\\end\{\1\}", r"{\g<0>}", mended, flags=re.DOTALL)
    try:
        return convert(mended, display=display)
    except Exception:  # it raises many kinds, with no common base
        return f'<code class="latex">{escape(latex)}</code>'

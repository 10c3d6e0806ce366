"""Users' text, written into other formats so that it stays text."""

import re
import unicodedata
from functools import cache
from typing import Any

from pylatexenc.latexencode import unicode_to_latex

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)

# pylatexenc knows more, such as Cyrillic and ogoneks, but only through further packages.
_IN_PLAIN_LATEX = re.compile(r"(?![ÐðÞþĄąĐđĘęĦħĮįĸŉŊŋŦŧŰűŲų])[ -~°µ–—\u2018\u2019“”À-žΑ-ΡΣ-Ωα-ω]")
_OURS = {
    # pylatexenc leaves these, which TeX takes for a row's options, or prints as a quote or a dash.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    "`": r"{\textasciigrave}",
    "|": r"{\textbar}",
    # Its form of the second may bring a bitmap font, which publishers refuse.
    "±": r"$\pm$",
    "×": r"$\times$",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def markdown_text(words: object) -> str:
    """A user's words as Markdown that shows them as they are. Not for use inside backticks.

    Parameters
    ----------
    words : object
        A label, a file's name, or anything else that prints.

    Returns
    -------
    str

    Examples
    --------
    >>> markdown_text("my_data")
    'my&#95;data'
    """

    def entity(match: re.Match[str]) -> str:
        code = f"&#{ord(match[0])};"
        # MathJax reads the rendered page, but never across an element.
        return f"<span>{code}</span>" if match[0] in "$\\" else code

    return re.sub(r"[\\`*_\[\]<>&#|~$!:@]", entity, " ".join(str(words).split()))


def spreadsheet_text(value: Any) -> Any:
    """`value`, behind an apostrophe if it is text that a spreadsheet would take for a formula."""
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky and not _NUMBER.fullmatch(value) else value


def latex_text(text: str) -> str:
    """LaTeX that prints `text`, with no package and under any engine."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    text = re.sub(r'(?<!\S)"(?=\S)', "“", text)
    letters = re.findall(f"[A-Za-z][{''.join(_ACCENTS)}]|.", text)
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_letter, letters)))


@cache
def _latex_letter(letter: str) -> str:
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"  # on any letter, as in the papers' R̃
    if letter in _OURS or _IN_PLAIN_LATEX.match(letter):
        return _OURS.get(letter) or unicode_to_latex(
            letter, replacement_latex_protection="braces-all"
        )
    if unicodedata.decomposition(letter).startswith("<super>"):
        return rf"\textsuperscript{{{latex_text(unicodedata.normalize('NFKC', letter))}}}"
    # pdfLaTeX stops at a letter that it has no font for. XeLaTeX and LuaLaTeX get the letter.
    code = f"(U+{ord(letter):04X})"
    return rf"\ifdefined\Umathcode {letter}\else{code}\fi{{}}" if letter.isprintable() else code

"""Users' text, written into other formats so that it stays text."""

import re
import unicodedata
from typing import Any

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)

_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_LATEX = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # after a row's end, these would be its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "“": "{``}",
    '"': "{''}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "–": r"\textendash{}",
    "ß": r"\ss{}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def markdown_text(words: object) -> str:
    """A user's words as Markdown that shows them as they are. Not for use inside backticks."""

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
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_letter, text)))


def _latex_letter(letter: str) -> str:
    if letter in _LATEX or " " <= letter <= "~":
        return _LATEX.get(letter, letter)
    if letter in _GREEK:
        name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.title() if letter.isupper() else name.lower()}$"
    if unicodedata.decomposition(letter).startswith("<super>"):
        return rf"\textsuperscript{{{latex_text(unicodedata.normalize('NFKC', letter))}}}"
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    # pdfLaTeX stops at a letter that it has no font for. XeLaTeX and LuaLaTeX get the letter.
    code = f"(U+{ord(letter):04X})"
    return rf"\ifdefined\Umathcode {letter}\else{code}\fi{{}}" if letter.isprintable() else code

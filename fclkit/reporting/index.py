"""The index of a folder of runs: a front page, a page for each experiment, tables/ and figures/.

Each file names itself in a mark. Only a file that bears its own mark is replaced or removed, so
users' files are safe, and so are their renamed copies of ours.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from fclkit._utils.escaping import markdown_text
from fclkit._utils.files import atomic, locked
from fclkit._utils.progress import note
from fclkit.reporting import cells, chapters, collect, exports, figures, sections

SUFFIXES = {"tables": (".csv", ".tex"), "figures": (".pdf", ".png"), "pages": (".html", ".md")}

_TEMPLATES = Environment(
    loader=PackageLoader("fclkit.reporting"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {
    "text": markdown_text,
    "url": lambda path: quote(os.fsencode(path)),
    "standing": cells.standing,
    "phrases": sections.split_phrases,
}
_TEMPLATES.globals["limits"] = figures.LIMITS


def build_index(folder: Path, overview: Callable[[pd.DataFrame], Any] | None = None) -> Path:
    """Write the index of the runs under `folder`, and return the path of its HTML front page.

    In a folder of the papers' grid, `overview` makes their verdicts from the runs' frame.
    """
    root = collect.existing(folder)
    with locked(root / "index.html"):
        runs = collect.scan(root)
        found = sections.of(runs.frame)
        problems = runs.problems + [line for each in found.values() for line in each.problems]
        for problem in problems:
            note(f"Left out of the index: {problem}")
        _export(root, found)
        readme, page = _free(root / "README.md"), _free(root / "index.html")
        context = {
            "chapters": chapters.of(runs.folders, None if overview else root),
            "runs": runs.folders,
            "failed": [run for run in runs.folders if run.error is not None],
            "problems": problems,
            "sections": found,
            "overview": overview(runs.frame) if overview else None,
            "fronts": {".md": readme.name, ".html": page.name},
            "exists": lambda *parts: root.joinpath(*parts).is_file(),
        }
        for stem, section in found.items():
            for suffix in SUFFIXES["pages"]:
                _render("experiment", root / "pages" / (stem + suffix), context, section=section)
        for path in (readme, page):
            _render("front", path, context)
        return page


def outdated(root: Path) -> list[str]:
    """The tables under `root` that no longer say what its results say."""
    found = sections.of(collect.scan(root).frame).values()
    now = {stem: exports.as_csv(table) for each in found for stem, table in each.tables.items()}
    return [
        f"tables/{path.name}"
        for path in sorted((root / "tables").glob("*.csv"))
        if _is_ours(path) and path.read_text(encoding="utf-8") != now.get(path.stem)
    ]


def _export(root: Path, found: Mapping[str, sections.Section]) -> None:
    wanted = {root / "pages" / stem for stem in found}
    for section in found.values():
        for stem, table in section.tables.items():
            wanted.add(root / "tables" / stem)
            notes = [f"{section.title}. {table.title}.", *section.cautions, *table.notes]
            notes += [f"All runs: {section.shared}.", *section.notes]
            files = {".tex": f"% {_mark(stem)}\n{exports.as_latex(table, notes)}"}
            files[".csv"] = exports.as_csv(table)
            _write({root / "tables" / (stem + suffix): text for suffix, text in files.items()})
        for stem, chart in section.figures.items():
            wanted.add(root / "figures" / stem)
            stamp = f"{_mark(stem)} {chart.digest()}"
            paths = [root / "figures" / (stem + suffix) for suffix in SUFFIXES["figures"]]
            if not all(_holds(path, stamp) for path in paths):
                drawn = figures.draw(chart, stamp)
                _write({path: drawn[path.suffix] for path in paths})
    for kind, suffixes in SUFFIXES.items():
        # Sorted, so that a CSV is removed while the LaTeX file with its mark is still there.
        for path in sorted((root / kind).glob("*")):
            if path.suffix in suffixes and path.with_suffix("") not in wanted and _is_ours(path):
                path.unlink()


def _free(path: Path) -> Path:
    """Where a front page goes: at `path`, unless the user has a file there."""
    if path.exists() and not _is_ours(path):
        yours, path = path, path.with_stem(f"{path.stem}-fclkit")
        note(f"Kept your {yours}. The generated one is {path.name}.")
    return path


def _render(name: str, path: Path, context: Mapping[str, Any], **more: Any) -> None:
    template = _TEMPLATES.get_template(f"index/{name}{path.suffix}")
    _write({path: template.render(context, mark=_mark(path.stem), **more)})


def _mark(stem: str) -> str:
    return f"Generated by fclkit as {stem}; a rebuild replaces it."


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and text.encode() in path.read_bytes()


def _is_ours(path: Path) -> bool:
    # CSV has no comments, so its LaTeX twin bears the mark.
    bearer = path.with_suffix(".tex") if path.suffix == ".csv" else path
    return path.stem.isascii() and _holds(bearer, _mark(path.stem))


def _write(files: Mapping[Path, str | bytes]) -> None:
    """Write all the files, or none if one is the user's: a CSV counts as ours by its LaTeX twin."""
    if yours := [path for path in files if path.exists() and not _is_ours(path)]:
        note(f"Kept your {yours[0]}. Move it to get the generated one.")
        return
    for path, text in files.items():
        content = text.encode(errors="replace") if isinstance(text, str) else text
        if not path.exists() or path.read_bytes() != content:
            with atomic(path) as scratch:
                scratch.write_bytes(content)

"""The index of a folder of runs: index.html, README.md, tables/ and figures/.

Each file names itself in a mark. Only a file that bears its own mark is replaced or removed, so
users' files are safe, and so are their renamed copies of ours.
"""

import json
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
from fclkit.reporting import (
    averaging,
    collect,
    exports,
    figures,
    naming,
    notebooks,
    tables,
)

SUFFIXES = {"tables": (".csv", ".tex"), "figures": (".pdf", ".png")}

_TEMPLATES = Environment(
    loader=PackageLoader("fclkit.reporting", "templates/index"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"text": markdown_text, "url": lambda path: quote(os.fsencode(path))}


class Section:
    """A comparison as the index shows it. Tables and figures are listed by their files' stems."""

    def __init__(self, comparison: averaging.Comparison, stem: str, title: str) -> None:
        self.stem, self.title = stem, title
        self.notebook = f"{stem.replace('_', '/', 1)}.ipynb"  # where `fclkit paper` keeps one
        self.notes, self.problems = tables.notes(comparison), tables.disagreements(comparison)
        self.tables = {f"{stem}_{table.name}": table for table in tables.tables(comparison)}
        self.figures, self.undrawn = figures.charts(comparison, stem)


def build_index(
    folder: Path, planned: Callable[[pd.DataFrame], list[Any]] = lambda frame: []
) -> Path:
    """Write the index of the runs under `folder`, and return the path of its HTML page.

    From the runs' frame, `planned` makes the table that says what has been run, and what has not.
    """
    root = collect.existing(folder)
    with locked(root / "index.html"):
        runs = collect.scan(root)
        sections = _sections(runs.frame)
        problems = runs.problems + [line for section in sections for line in section.problems]
        for problem in problems:
            note(f"Left out of the index: {problem}")
        _export(root, sections)
        context = {
            "chapters": _chapters(runs.folders),
            "failed": [run for run in runs.folders if run.error is not None],
            "problems": problems,
            "sections": sections,
            "planned": planned(runs.frame),
            "limits": figures.LIMITS,
            "exists": lambda *parts: root.joinpath(*parts).is_file(),
        }
        _write_page(root / "README.md", context)
        return _write_page(root / "index.html", context)


def outdated(root: Path) -> list[str]:
    """The tables under `root` that no longer say what its results say."""
    sections = _sections(collect.scan(root).frame)
    now = {stem: exports.as_csv(table) for each in sections for stem, table in each.tables.items()}
    return [
        f"tables/{path.name}"
        for path in sorted((root / "tables").glob("*.csv"))
        if _is_ours(path) and path.read_text(encoding="utf-8") != now.get(path.stem)
    ]


def _chapters(runs: list[collect.RunFolder]) -> list[tuple[str, str, list[collect.RunFolder]]]:
    """Each notebook's name, title and runs: ours in reading order, then the user's."""
    ours, chapters = notebooks.workbook(), []
    for name in dict.fromkeys([*ours, *sorted(run.notebook for run in runs)]):
        if not (its := [run for run in runs if run.notebook == name]):
            continue
        title = ""
        if name in ours:
            source = json.loads(ours[name].read_bytes())["cells"][0]["source"]
            name, title = ours[name].stem, "".join(source).partition("\n")[0].lstrip("# ")
        chapters.append((name, title, its))
    return chapters


def _sections(frame: pd.DataFrame) -> list[Section]:
    sections: dict[str, Section] = {}
    order = {name: at for at, name in enumerate(notebooks.workbook())}
    comparisons = averaging.comparisons(frame)
    for comparison in sorted(comparisons, key=lambda c: order.get(c.first.notebook, len(order))):
        first = comparison.first
        title = f"{comparison.evaluation.title} on {first.dataset}"
        stem = f"{first.evaluation}_{first.dataset}"
        if first.notebook != first.evaluation:
            title, stem = f"{title}, from {first.notebook}", f"{first.notebook}_{stem}"
        if first.slice:
            title = f"{title} (slice: {first.slice})"
            stem = f"{stem}_slice_{first.slice.replace(' ', '_')}"
        if first.by_authors:
            title, stem = f"{title}, under its authors' protocol", f"{stem}_authors"
        if first.validation:
            title, stem = f"{title}, scored on held-out training data", f"{stem}_validation"
        stem = naming.safe_name(*stem.split("_"), *([title] if stem in sections else []))
        sections[stem] = Section(comparison, stem, title)
    return list(sections.values())


def _export(root: Path, sections: list[Section]) -> None:
    wanted = set()
    for section in sections:
        for stem, table in section.tables.items():
            wanted.add(root / "tables" / stem)
            notes = [f"{section.title}. {table.title}.", *table.notes, *section.notes]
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


def _write_page(path: Path, context: dict[str, Any]) -> Path:
    template = _TEMPLATES.get_template(path.name)
    if path.exists() and not _is_ours(path):
        yours, path = path, path.with_stem(f"{path.stem}-fclkit")
        note(f"Kept your {yours}. The generated one is {path.name}.")
    _write({path: template.render(context, mark=_mark(path.stem))})
    return path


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

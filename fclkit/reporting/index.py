"""The index of a folder of runs: index.html, README.md, tables/ and figures/.

Each file names itself in a mark. Only a file that bears its own mark is replaced or removed, so
users' files are safe, and so are their renamed copies of ours.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from fclkit import workbook
from fclkit._utils.files import atomic, locked
from fclkit._utils.progress import note
from fclkit.reporting import averaging, collect, exports, figures, notebooks, records, tables
from fclkit.reporting.figures import Figure
from fclkit.reporting.tables import Table

MOST_FIGURES = 40
SUFFIXES = {"tables": (".csv", ".tex"), "figures": (".pdf", ".png")}

_TEMPLATES = Environment(
    loader=PackageLoader("fclkit.reporting", "templates/index"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {
    "lines": exports.lines,
    "text": workbook.text,
    "url": lambda path: quote(os.fsencode(path)),
}


@dataclass
class Section:
    """A comparison as the index shows it. Tables and figures are listed by their files' stems."""

    comparison: averaging.Comparison
    stem: str
    title: str
    notes: list[str]
    tables: dict[str, Table]
    figures: dict[str, Figure] = field(default_factory=dict)
    undrawn: int = 0


class Planned(NamedTuple):
    """Methods that the folder is meant to hold results of, and how many of those it holds."""

    experiment: str
    dataset: str
    methods: str
    done: int
    total: int
    command: str

    @property
    def state(self) -> str:
        if 0 < self.done < self.total:
            return f"{self.done} of {self.total}; the rest not run"
        return f"all {self.total}" if self.done else "not run"


def build_index(folder: Path, planned: Sequence[Planned] = ()) -> Path:
    """Write the index of the runs under `folder`, and return the path of its HTML page."""
    root = collect.existing(folder)
    with locked(root / "index.html"):
        runs, problems = collect.scan(root)
        sections = _sections([entry for run in runs for entry in run.entries])
        problems += [line for each in sections for line in tables.disagreements(each.comparison)]
        for problem in problems:
            note(f"Left out of the index: {problem}")
        _export(root, sections)
        context = {
            "chapters": _chapters(runs),
            "failed": [run for run in runs if run.error is not None],
            "problems": problems,
            "sections": sections,
            "planned": planned,
            "lacking": lambda section: [
                row.methods
                for row in planned
                if not row.done and f"{row.experiment}_{row.dataset}" == section.stem
            ],
            "notebook": lambda section: _kept_notebook(root, section),
            "limits": f"An index draws {MOST_FIGURES}, of at most {figures.MOST_LINES} lines each. "
            "Index a smaller folder, or plot from fclkit.results.",
            "exists": lambda run, name: (root / run.folder / name).is_file(),
        }
        _write_page(root / "README.md", context)
        return _write_page(root / "index.html", context)


def _kept_notebook(root: Path, section: Section) -> str | None:
    name = f"{section.stem.replace('_', '/', 1)}.ipynb"
    return name if (root / name).is_file() else None


def outdated(root: Path) -> list[str]:
    """The tables under `root` that no longer say what its results say."""
    sections = _sections([entry for run in collect.scan(root)[0] for entry in run.entries])
    now = {stem: exports.as_csv(table) for each in sections for stem, table in each.tables.items()}
    return [
        f"tables/{path.name}"
        for path in sorted((root / "tables").glob("*.csv"))
        if _is_ours(path) and path.read_text(encoding="utf-8") != now.get(path.stem)
    ]


def _chapters(runs: list[collect.Stored]) -> list[tuple[str, str, list[collect.Stored]]]:
    """Each notebook's name, title and runs: ours in reading order, then the user's."""
    by_name = averaging.grouped(runs, lambda run: run.notebook)
    chapters = []
    for name, path in notebooks.workbook().items():
        if name in by_name:
            source = json.loads(path.read_text(encoding="utf-8"))["cells"][0]["source"]
            title = "".join(source).partition("\n")[0].lstrip("# ")
            chapters.append((path.stem, title, by_name.pop(name)))
    return chapters + [(name, "", by_name[name]) for name in sorted(by_name)]


def _sections(entries: list[collect.Entry]) -> list[Section]:
    sections: dict[str, Section] = {}
    order = {name: at for at, name in enumerate(notebooks.workbook())}
    comparisons = averaging.compare(entries)
    for comparison in sorted(comparisons, key=lambda c: order.get(c.first.notebook, len(order))):
        first = comparison.first
        dataset, paper = first.parameters["dataset"], {"afcl": "AFCL", "fedae": "FedAE"}[first.kind]
        title, stem = f"{paper}'s experiment on {dataset}", f"{first.kind}_{dataset}"
        if first.notebook != first.kind:
            title, stem = f"{title}, from {first.notebook}", f"{first.notebook}_{stem}"
        if first.slice:
            title = f"{title} (slice: {first.slice})"
            stem = f"{stem}_slice_{first.slice.replace(' ', '_')}"
        if averaging.on_validation(first):
            title, stem = f"{title}, scored on held-out training data", f"{stem}_validation"
        stem = records.safe_name(
            f"{stem}_{records.digest(title)[:6]}" if stem in sections else stem
        )
        by_stem = {f"{stem}_{table.name}": table for table in tables.tables(comparison)}
        sections[stem] = Section(comparison, stem, title, tables.notes(comparison), by_stem)
    _share_out_figures(list(sections.values()))
    return list(sections.values())


def _share_out_figures(sections: list[Section]) -> None:
    """Every section gets its first condition drawn before any gets its second."""
    room = MOST_FIGURES
    for turn in zip_longest(*(figures.figures(each.comparison) for each in sections), fillvalue=()):
        for section, wanted in zip(sections, turn, strict=True):
            for figure in wanted:
                if not room or len(figure.groups) > figures.MOST_LINES:
                    section.undrawn += 1
                    continue
                condition = figure.groups[0].condition.replace(", ", "_")
                for name, symbol in averaging.SYMBOLS.items():
                    condition = condition.replace(symbol, name)
                stem = "_".join(filter(None, [section.stem, figure.name, condition]))
                section.figures[records.safe_name(stem)] = figure
                room -= 1


def _export(root: Path, sections: list[Section]) -> None:
    wanted = set()
    for section in sections:
        for stem, table in section.tables.items():
            notes = [f"{section.title}. {table.title}.", *table.notes, *section.notes]
            latex = f"% {_mark(stem)}\n{exports.as_latex(table, notes)}"
            _write(root / "tables" / f"{stem}.tex", latex)
            _write(root / "tables" / f"{stem}.csv", exports.as_csv(table))
            wanted.add(root / "tables" / stem)
        for stem, figure in section.figures.items():
            stamp = f"{_mark(stem)} {figure.digest()}"
            paths = [root / "figures" / f"{stem}{suffix}" for suffix in SUFFIXES["figures"]]
            if not all(_holds(path, stamp) for path in paths):
                drawn = figures.draw(figure, stamp)
                for path in paths:
                    _write(path, drawn[path.suffix])
            wanted.add(root / "figures" / stem)
    for kind, suffixes in SUFFIXES.items():
        for path in sorted(
            (root / kind).glob("*")
        ):  # a CSV goes before the file that vouches for it
            if path.suffix in suffixes and path.with_suffix("") not in wanted and _is_ours(path):
                path.unlink()


def _write_page(path: Path, context: dict[str, Any]) -> Path:
    template = _TEMPLATES.get_template(path.name)
    if path.exists() and not _is_ours(path):
        yours, path = path, path.with_stem(f"{path.stem}-fclkit")
        note(f"Kept your {yours}. The generated one is {path.name}.")
    _write(path, template.render(context, mark=_mark(path.stem)))
    return path


def _mark(stem: str) -> str:
    return f"Generated by fclkit as {stem}; a rebuild replaces it."


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and text.encode() in path.read_bytes()


def _is_ours(path: Path) -> bool:
    # CSV has no comments, so its LaTeX twin bears the mark.
    bearer = path.with_suffix(".tex") if path.suffix == ".csv" else path
    return path.stem.isascii() and _holds(bearer, _mark(path.stem))


def _write(path: Path, content: str | bytes) -> None:
    content = content.encode(errors="replace") if isinstance(content, str) else content
    if path.is_file() and path.read_bytes() == content:
        return
    if path.exists() and not _is_ours(path):
        note(f"Kept your {path}. Delete it to get the generated one.")
        return
    with atomic(path) as scratch:
        scratch.write_bytes(content)

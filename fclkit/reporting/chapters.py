"""The notebooks that have run in a folder, each with its question, its findings and its runs."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from markupsafe import Markup

from fclkit.reporting import notebooks
from fclkit.reporting.collect import RunFolder

REPORT = "report.ipynb"


@dataclass
class Chapter:
    name: str
    runs: list[RunFolder]
    title: str = ""
    question: str = ""  # in Markdown, as the findings are
    findings: list[str] = field(default_factory=list)
    quoted: RunFolder | None = None  # the run whose findings they are

    @staticmethod
    def html(source: str) -> Markup:
        from fclkit.reporting.page import markdown  # nbconvert is slow to import

        return markdown(source)


def of(runs: list[RunFolder], root: Path | None) -> list[Chapter]:
    """Ours in reading order, then the user's. With a `root`, each quotes its first report."""
    ours, chapters = notebooks.workbook(), []
    for name in dict.fromkeys([*ours, *sorted(run.notebook for run in runs)]):
        if not (its := [run for run in runs if run.notebook == name]):
            continue
        chapter = Chapter(ours[name].stem if name in ours else name, its)
        if name in ours:
            chapter.title = _read(ours[name])[0]
        reports = (run for run in its if root and (root / run.folder / REPORT).exists())
        if root and (run := next(reports, None)):
            title, chapter.question, chapter.findings = _read(root / run.folder / REPORT)
            chapter.title, chapter.quoted = title or chapter.title, run
        chapters.append(chapter)
    return chapters


def _read(path: Path) -> tuple[str, str, list[str]]:
    """A notebook's title, the question in bold that follows it, and its findings."""
    try:
        cells = json.loads(path.read_bytes())["cells"]
        opening = "".join(cells[0]["source"]) if cells[0]["cell_type"] == "markdown" else ""
        findings = [
            "".join(output["data"]["text/markdown"])
            for cell in cells
            for output in cell.get("outputs", [])
            if output.get("metadata", {}).get("fclkit", {}).get("finding")
        ]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return "", "", []  # the run's numbers count, whatever became of its report
    found = re.match(r"\s*# (.+)(?:\s+\*\*(.+?)\*\*)?", opening)
    return (found[1], found[2] or "", findings) if found else ("", "", findings)

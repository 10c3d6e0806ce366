"""A comparison's figures: what each one shows, and how it is drawn for a paper's column."""

import io
import textwrap
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fclkit import __version__
from fclkit._utils.digests import digest
from fclkit.metrics import Metric
from fclkit.reporting import naming, roster, tables
from fclkit.reporting.averaging import MOST_COLUMNS, SYMBOLS, Comparison
from fclkit.reporting.cells import Stat

WIDTH = 3.3  # inches: one column of a two-column paper
MOST_CURVES = 8
MARKERS = "osD^v<>phPX*d+x1234"
STYLE: dict[str, Any] = {
    **dict.fromkeys(("axes.labelsize", "axes.titlesize", "xtick.labelsize", "ytick.labelsize"), 8),
    **dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width"), 0.7),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 3),
    "legend.fontsize": 7,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0.8,
    "figure.constrained_layout.use": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
LIMITS = (
    f"Figures are drawn for the first {MOST_COLUMNS} conditions that have at most {len(MARKERS)} "
    "rows. For the others, index a smaller folder, or plot from fclkit.results."
)


class Line(NamedTuple):
    method: str
    label: str
    means: list[float]  # by task
    deviations: list[float]


@dataclass
class Chart:
    """One figure: a line for each method under one condition."""

    title: str
    axis: str
    heading: str
    caption: str
    panels: dict[str, list[Line]]  # by their titles; all have the same methods

    def digest(self) -> str:
        """Changes when the picture would, since drawing is the slow part of a rebuild.

        After a change to how figures are drawn, delete the folder of figures to see it.
        """
        points = [
            [title, line.method, line.label, [f"{x:.6f}" for x in line.means + line.deviations]]
            for title, lines in self.panels.items()
            for line in lines
        ]
        return digest([__version__, STYLE, self.axis, self.heading, points])[:16]


def charts(comparison: Comparison, stem: str) -> tuple[dict[str, Chart], bool]:
    """The figures by their files' stems, and whether some conditions have none."""
    conditions: dict[str, list[Any]] = {}
    for row in comparison.listed:
        conditions.setdefault(row.condition, []).append(row)
    heading = f"A slice: {comparison.first.slice}" if comparison.first.slice else ""
    found, drawn, kinds = {}, set(), tables.curves(comparison)
    for name, (title, axis, metrics) in kinds.items():
        curves = {metric: tables.by_task(comparison, metric.name) for metric in metrics.values()}
        shown = ((condition, _few(rows, curves)) for condition, rows in conditions.items())
        fitting = (each for each in shown if len(each[1]) <= len(MARKERS))
        for condition, rows in islice(fitting, MOST_COLUMNS):
            drawn.add(condition)
            panels = {panel: _lines(rows, curves[metric]) for panel, metric in metrics.items()}
            if all(np.isnan(line.means).all() for its in panels.values() for line in its):
                continue
            seeds = " or ".join(map(str, sorted({row.seeds for row in rows})))
            budgets = "; ".join(dict.fromkeys(row.schedule for row in rows))
            facts = f"Seeds: {seeds}. Budget: {budgets}."
            if len(rows) < (every := len(conditions[condition])):
                facts += f" It shows {len(rows)} of {every} methods, with the best two among them."
            caption = ". ".join(filter(None, [title, heading, condition, facts]))
            ending = condition.translate({ord(v): k for k, v in SYMBOLS.items()}).split(", ")
            file = naming.safe_name(stem, name, *filter(None, ending))
            found[file] = Chart(title, axis, heading, caption, panels)
    return found, bool(kinds) and len(drawn) < len(conditions)


def _few(rows: list[Any], curves: Mapping[Metric, Mapping[int, list[Stat]]]) -> list[Any]:
    scores = []
    for metric, by_row in curves.items():
        ends = ((metric.better * by_row[row.Index][-1].mean, row.method) for row in rows)
        scores.append({method: end for end, method in sorted(e for e in ends if np.isfinite(e[0]))})
    kept = roster.few([*dict.fromkeys(row.method for row in rows)], scores, MOST_CURVES)
    return [row for row in rows if row.method in kept]


def _lines(rows: list[Any], curves: Mapping[int, list[Stat]]) -> list[Line]:
    # A line names its budget if that is less than others have, or alone tells it from another.
    schedules = {row.schedule for row in rows if pd.notna(row.epochs)}
    names, lines = Counter(row.name for row in rows), []
    for row in rows:
        reduced = pd.notna(row.epochs) and row.budget != "full" and len(schedules) > 1
        label = f"{row.name}, {row.schedule}" if reduced or names[row.name] > 1 else row.name
        curve = curves[row.Index]
        lines.append(Line(row.method, label, [at.mean for at in curve], [at.sd for at in curve]))
    return lines


def draw(chart: Chart, stamp: str) -> dict[str, bytes]:
    """The files by suffix. Their metadata holds `stamp`, and no date."""
    # With seaborn, these take seconds that most rebuilds need not pay.
    import matplotlib.style
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    from fclkit import plots

    panels = chart.panels.items()
    lines = next(iter(chart.panels.values()))
    looks = _distinct([plots.look(line.method) for line in lines])
    with matplotlib.style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the box in its place says as much
        plots.style()
        matplotlib.style.use(STYLE)
        layout = ConstrainedLayoutEngine()
        page = Figure(layout=layout)
        axes = page.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        axes[0].set_ylabel(chart.axis)
        for ax, (title, its) in zip(axes, panels, strict=True):
            for line, look in zip(its, looks, strict=True):
                tasks, means, sd = range(1, len(line.means) + 1), line.means, line.deviations
                low, high = np.subtract(means, sd), np.add(means, sd)
                ax.vlines(tasks, low, high, look["color"], linewidth=0.6)
                ax.plot(tasks, means, markevery=max(1, len(tasks) // 10), **look)
            ax.locator_params(axis="x", nbins=6, integer=True, min_n_ticks=1)
            ax.set(title=title, xlabel="After task")

        if chart.heading:
            page.suptitle(plots.plain(chart.heading), fontsize=8)
        columns = 2 if max(len(line.label) for line in lines) <= 24 else 1
        labels = [plots.plain(textwrap.fill(line.label, 44, max_lines=3)) for line in lines]
        page.legend(ax.lines, labels, loc="outside lower center", ncols=columns, columnspacing=1)
        rows = sum(label.count("\n") + 1 for label in labels) / columns
        page.set_size_inches(WIDTH, 2.3 + 0.15 * np.ceil(rows))
        layout.execute(page)  # once for both files, which would each do it in a trial drawing
        page.set_layout_engine(None)

        files = {}
        for kind, dates in {"png": {}, "pdf": {"CreationDate": None}}.items():
            file = io.BytesIO()
            page.savefig(file, format=kind, dpi=200, metadata={"Keywords": stamp, **dates})
            files[f".{kind}"] = file.getvalue()
    return files


def _distinct(looks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The looks with each repeated marker replaced by a hollow one that is not in use."""
    markers = [look["marker"] for look in looks]
    spare = (marker for marker in MARKERS if marker not in markers)
    return [
        look | {"marker": next(spare), "markerfacecolor": "white"}
        if marker in markers[:at]
        else look
        for at, (look, marker) in enumerate(zip(looks, markers, strict=True))
    ]

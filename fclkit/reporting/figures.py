"""A comparison's figures: what each one shows, and how it is drawn for a paper's column."""

import io
import textwrap
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fclkit import __version__, catalog
from fclkit._utils.digests import digest
from fclkit.reporting import naming, tables
from fclkit.reporting.averaging import MOST_COLUMNS, SYMBOLS, Comparison

WIDTH = 3.3  # inches: one column of a two-column paper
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


@dataclass
class Chart:
    """One figure: a line for each method under one condition."""

    title: str
    axis: str
    heading: str
    caption: str
    points: pd.DataFrame  # panel, row, method, label, task, mean, sd

    def digest(self) -> str:
        """Changes when the picture would, since drawing is the slow part of a rebuild.

        After a change to how figures are drawn, delete the folder of figures to see it.
        """
        points = self.points.drop(columns="row").round(6).to_csv(index=False, lineterminator="\n")
        return digest([__version__, STYLE, self.axis, self.heading, points])[:16]


def charts(comparison: Comparison, stem: str) -> tuple[dict[str, Chart], bool]:
    """The figures by their files' stems, and whether some conditions have none."""
    conditions = [rows for _, rows in comparison.rows.groupby("condition", sort=False)]
    conditions = [
        rows[rows.method.isin(catalog.few([*rows.method.unique()]))] for rows in conditions
    ]
    drawn = [rows for rows in conditions if len(rows) <= len(MARKERS)][:MOST_COLUMNS]
    heading = f"A slice: {comparison.first.slice}" if comparison.first.slice else ""
    found = {}
    for rows in drawn:
        condition = rows.condition.iloc[0]
        ending = condition.translate({ord(v): k for k, v in SYMBOLS.items()}).split(", ")
        seeds = " or ".join(map(str, sorted(set(rows.seeds))))
        facts = f"Seeds: {seeds}. Budget: {'; '.join(rows.schedule.unique())}."
        for name, (title, axis, panels) in tables.curves(comparison).items():
            caption = ". ".join(filter(None, [title, heading, condition, facts]))
            points = _points(comparison, rows, panels)
            if points["mean"].notna().any():
                file = naming.safe_name(stem, name, *filter(None, ending))
                found[file] = Chart(title, axis, heading, caption, points)
    return found, len(drawn) < len(conditions)


def _points(comparison: Comparison, rows: pd.DataFrame, panels: dict[str, str]) -> pd.DataFrame:
    # A line names its budget if that is less than others have, or alone tells it from another.
    trained = rows.epochs.notna()
    reduced = trained & (rows.budget != "full") & (rows.schedule[trained].nunique() > 1)
    named = reduced | rows.name.duplicated(keep=False)
    lines = rows[["method"]].assign(label=rows.name.mask(named, rows.name + ", " + rows.schedule))
    points = {
        title: pd.DataFrame({"mean": comparison.mean[metric], "sd": comparison.sd[metric]})
        for title, metric in panels.items()
    }
    return pd.concat(points, names=["panel"]).reset_index().join(lines, on="row", how="inner")


def draw(chart: Chart, stamp: str) -> dict[str, bytes]:
    """The files by suffix. Their metadata holds `stamp`, and no date."""
    # With seaborn, these take seconds that most rebuilds need not pay.
    import matplotlib.style
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    from fclkit import plots

    lines = chart.points.drop_duplicates("row")
    looks = _distinct([plots.look(method) for method in lines.method])
    panels = chart.points.groupby("panel", sort=False)
    with matplotlib.style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the box in its place says as much
        plots.style()
        matplotlib.style.use(STYLE)
        layout = ConstrainedLayoutEngine()
        page = Figure(layout=layout)
        axes = page.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        axes[0].set_ylabel(chart.axis)
        for ax, (title, points) in zip(axes, panels, strict=True):
            for (_, line), look in zip(points.groupby("row"), looks, strict=True):
                low, high = line["mean"] - line.sd, line["mean"] + line.sd
                ax.vlines(line.task, low, high, look["color"], linewidth=0.6)
                ax.plot(line.task, line["mean"], markevery=max(1, len(line) // 10), **look)
            ax.locator_params(axis="x", nbins=6, integer=True, min_n_ticks=1)
            ax.set(title=title, xlabel="After task")

        if chart.heading:
            page.suptitle(plots.plain(chart.heading), fontsize=8)
        columns = 2 if lines.label.str.len().max() <= 22 else 1
        labels = [plots.plain(textwrap.fill(label, 44, max_lines=3)) for label in lines.label]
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

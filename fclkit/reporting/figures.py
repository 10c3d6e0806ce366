"""A comparison's figures: what each one shows, and how it is drawn for a paper's column."""

import io
import textwrap
import warnings
from dataclasses import dataclass
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from fclkit.fedae.published import FEDAE_TABLE_NUMBERS
from fclkit.reporting import records
from fclkit.reporting.averaging import Comparison, Group
from fclkit.reporting.tables import FEDAE_TITLES, SPACES, TITLES

WIDTH = 3.3  # inches: one column of a two-column paper
MOST_LINES = 19  # as many as there are markers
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


class Curve(NamedTuple):
    method: str
    label: str
    mean: list[float]
    sd: list[float]


@dataclass
class Figure:
    name: str
    title: str
    axis: str
    metrics: dict[str, str]  # by the panel's title
    groups: list[Group]

    @property
    def caption(self) -> str:
        seeds = sorted({len(group.entries) for group in self.groups})
        budgets = "; ".join(dict.fromkeys(group.budget for group in self.groups))
        facts = f"Seeds: {' or '.join(map(str, seeds))}. Budget: {budgets}."
        return ". ".join(filter(None, [self.title, self.heading, self.groups[0].condition, facts]))

    @property
    def heading(self) -> str:
        cut = self.groups[0].first.slice
        return f"A slice: {cut}" if cut else ""

    def curves(self, metric: str) -> list[Curve]:
        names = [group.name for group in self.groups]
        unequal = len({group.budget for group in self.groups if group.first.epochs}) > 1

        def label(group: Group) -> str:
            reduced = unequal and group.first.epochs and group.first.budget != "full"
            return group.name + (f", {group.budget}" * bool(reduced or names.count(group.name) > 1))

        return [
            Curve(
                group.first.method,
                label(group),
                *(values.round(6).tolist() for values in group.spread(metric)),
            )
            for group in self.groups
        ]

    def digest(self) -> str:
        """Changes when the picture would, since drawing is the slow part of a rebuild."""
        package = resources.files("fclkit")
        code = [
            (package / name).read_text("utf-8") for name in ("plots.py", "reporting/figures.py")
        ]
        panels = [(title, self.curves(metric)) for title, metric in self.metrics.items()]
        return records.digest([code, self.axis, self.heading, panels])[:16]


def figures(comparison: Comparison) -> list[list[Figure]]:
    """The figures of each condition."""
    metrics = ["average_accuracy", "retention"]
    if comparison.first.kind == "fedae":
        metrics = ["global_accuracy"]
    kinds = [
        (name, TITLES[name].removesuffix(" (%)"), TITLES[name], {"": name}) for name in metrics
    ]
    if comparison.first.kind == "fedae":
        for metric, number in FEDAE_TABLE_NUMBERS.items():
            panels = {among.removeprefix("among "): f"{s}.{metric}" for s, among in SPACES.items()}
            title = f"Table {number}: {FEDAE_TITLES[metric]}"
            kinds.append((f"table{number}", title, "Accuracy (%)", panels))
    return [
        [Figure(name, title, axis, panels, groups) for name, title, axis, panels in kinds]
        for groups in comparison.conditions.values()
    ]


def draw(figure: Figure, stamp: str) -> dict[str, bytes]:
    """The files by suffix. Their metadata holds `stamp`, and no date."""
    # With seaborn, these take seconds that most rebuilds need not pay.
    import matplotlib.figure
    import matplotlib.style
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    from fclkit import plots

    with matplotlib.style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the box in its place says as much
        plots.style()
        matplotlib.style.use(STYLE)
        layout = ConstrainedLayoutEngine()
        page = matplotlib.figure.Figure(layout=layout)
        axes = page.subplots(1, len(figure.metrics), sharey=True, squeeze=False)[0]
        axes[0].set_ylabel(figure.axis)
        for ax, (title, metric) in zip(axes, figure.metrics.items(), strict=True):
            curves = figure.curves(metric)
            for curve, look in zip(
                curves, distinct([plots.look(c.method) for c in curves]), strict=True
            ):
                tasks, mean = np.arange(len(curve.mean)) + 1, np.array(curve.mean)
                ax.vlines(tasks, mean - curve.sd, mean + curve.sd, look["color"], linewidth=0.6)
                ax.plot(tasks, mean, markevery=max(1, len(tasks) // 10), **look)
            ax.locator_params(axis="x", nbins=6, integer=True, min_n_ticks=1)
            ax.set(title=title, xlabel="After task")

        if figure.heading:
            page.suptitle(plots.plain(figure.heading), fontsize=8)
        columns = 2 if max(len(curve.label) for curve in curves) <= 22 else 1
        labels = [plots.plain(textwrap.fill(curve.label, 44, max_lines=3)) for curve in curves]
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


def distinct(looks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A marker that occurs again, as for one method's other settings, gives way to a hollow one."""
    markers = [look["marker"] for look in looks]
    spare = (marker for marker in MARKERS if marker not in markers)
    return [
        look | {"marker": next(spare), "markerfacecolor": "white"}
        if marker in markers[:at]
        else look
        for at, (look, marker) in enumerate(zip(looks, markers, strict=True))
    ]

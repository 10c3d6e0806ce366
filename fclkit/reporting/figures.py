"""A comparison's figures: what each one shows, and how it is drawn for a paper's column."""

import io
import textwrap
from dataclasses import dataclass
from importlib import resources
from typing import NamedTuple

import numpy as np

from fclkit.published import FEDAE_TABLE_NUMBERS
from fclkit.reporting import records
from fclkit.reporting.averaging import Comparison, Group
from fclkit.reporting.tables import FEDAE_TITLES, SPACES, TITLES

WIDTH = 3.3  # inches: one column of an IEEE, ACM or CVPR paper, to within 6%
MOST_LINES = 16
MARKERS = "osD^v<>phPX*d+x1234"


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
        return ". ".join(filter(None, [self.title, self.groups[0].condition, facts]))

    def curves(self, metric: str) -> list[Curve]:
        names = [group.name for group in self.groups]
        return [
            Curve(
                group.first.method,
                group.name + (f", {group.budget}" if names.count(group.name) > 1 else ""),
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
        return records.digest([code, self.axis, panels])[:16]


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
    import matplotlib.figure  # with seaborn, seconds that most rebuilds need not pay
    import matplotlib.style
    from matplotlib.ticker import MaxNLocator

    from fclkit import plots

    with matplotlib.style.context("default"):
        plots.style()
        sizes = ("axes.labelsize", "axes.titlesize", "xtick.labelsize", "ytick.labelsize")
        matplotlib.rcParams.update(dict.fromkeys(sizes, 8) | {"legend.fontsize": 7})  # type: ignore[arg-type]
        matplotlib.rcParams["pdf.fonttype"] = 42  # publishers refuse Type 3 fonts
        matplotlib.rc("lines", linewidth=1.1, markersize=4, markeredgewidth=0.8)
        page = matplotlib.figure.Figure()
        axes = page.subplots(1, len(figure.metrics), sharey=True, squeeze=False)[0]
        for ax, (title, metric) in zip(axes, figure.metrics.items(), strict=True):
            curves, free, drawn = figure.curves(metric), list(MARKERS), []
            for curve in curves:
                look = plots.look(curve.method)
                if look["marker"] not in free:  # the same method again, with other settings
                    look |= {"marker": free[0], "markerfacecolor": "white"}
                free.remove(look["marker"])
                tasks, mean = np.arange(len(curve.mean)) + 1, np.array(curve.mean)
                drawn += ax.plot(tasks, mean, markevery=max(1, len(tasks) // 10), **look)
                band = mean - curve.sd, mean + curve.sd
                ax.fill_between(tasks, *band, color=look["color"], alpha=0.12, linewidth=0)
            ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            ax.set(title=title, xlabel="After task")
        axes[0].set_ylabel(figure.axis)

        columns = 2 if max(len(curve.label) for curve in curves) <= 22 else 1
        labels = [textwrap.fill(curve.label, 44, max_lines=3) for curve in curves]
        texts = [plots.plain(label) for label in labels]
        page.legend(drawn, texts, loc="outside lower center", ncols=columns, columnspacing=1)
        rows = sum(label.count("\n") + 1 for label in labels) / columns
        page.set_size_inches(WIDTH, 2.3 + 0.15 * np.ceil(rows))

        files = {}
        for kind, dates in {"png": {}, "pdf": {"CreationDate": None}}.items():
            file = io.BytesIO()
            page.savefig(file, format=kind, dpi=200, metadata={"Keywords": stamp, **dates})
            files[f".{kind}"] = file.getvalue()
            page.set_layout_engine("none")  # the first file's layout serves both
    return files

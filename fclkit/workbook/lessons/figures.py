"""Whole figures, each shown at once. `fclkit.plots` has the parts, for figures of your own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle, product
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from fclkit import plots
from fclkit.reporting import roster

WIDTH = 9.0  # inches: what a notebook shows on a laptop without shrinking it
# For what is no method, and so must not borrow a method's colour.
NEUTRAL = [
    {"color": "#22303C", "marker": "o", "linestyle": "-"},
    {"color": "#A0522D", "marker": "s", "linestyle": "--"},
    {"color": "#5F9EA0", "marker": "^", "linestyle": "-."},
    {"color": "#9A8FB8", "marker": "v", "linestyle": ":"},
]
Metric = str | Callable[[Mapping[str, Any]], Sequence[float | None]]


@contextmanager
def panels(count: int = 1, columns: int = 3, height: float = 3.0, **shared: Any) -> Iterator[Any]:
    """Axes in rows. Afterwards, the first one's legend goes beside the figure, which is shown."""
    columns = min(columns, count)
    rows = -(-count // columns)
    size = WIDTH if count > 1 else 7.5, height * rows
    _, axes = plt.subplots(rows, columns, figsize=size, squeeze=False, **shared)
    for ax in axes.flat[count:]:
        ax.remove()
    yield list(axes.flat[:count])
    if axes.flat[0].get_legend_handles_labels()[0]:
        plots.legend(axes.flat[0])
    plt.show()


def _looks(names: Any, methods: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    spare = cycle(NEUTRAL)
    return {name: plots.look(methods[name]) if name in methods else next(spare) for name in names}


def lines(
    series: Mapping[str, Any],
    title: str,
    x: str,
    y: str,
    *,
    log: str = "",
    methods: Mapping[str, str] = {},
    level: Mapping[str, float] = {},
    mark: Mapping[str, float] = {},
) -> None:
    """A line for each dict from x to y, or for each list, whose x counts from 1.

    `log` names the logarithmic axes, and `methods` the lines that stand for a method. `level` and
    `mark` are a horizontal and a vertical rule, by their names.
    """
    with panels() as (ax,):
        for name, look in _looks(series, methods).items():
            own = series[name]
            points = pd.Series(dict(enumerate(own, 1)) if isinstance(own, list) else own)
            shown = points.clip(lower=1e-16) if "y" in log else points
            ax.plot(shown.index, shown, label=name, markersize=4, **look)
        for name, value in level.items():
            ax.axhline(value, color="black", linestyle=":", label=name)
        for name, value in mark.items():
            ax.axvline(value, color="grey", linestyle=":", label=name)
        ax.set(title=title, xlabel=x, ylabel=y, **{f"{axis}scale": "log" for axis in log})
        if "x" in log and len(points) <= 5:  # too short a range for a tick at each decade
            ax.set_xticks(points.index, [f"{at:g}" for at in points.index])
            ax.set_xticks([], minor=True)
        if "x" not in log:
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def dots(
    tables: Mapping[str, pd.DataFrame], *, log: bool = False, methods: Mapping[str, str] = {}
) -> None:
    """A panel for each table, named by what it measures, with a line of dots for each row."""
    first = next(iter(tables.values()))
    with panels(len(tables), height=0.9 + 0.27 * len(first), sharey=True) as axes:
        for ax, (measure, table) in zip(axes, tables.items(), strict=True):
            for name, look in _looks(table, methods).items():
                values = table[name].clip(lower=1e-16) if log else table[name]
                ax.plot(values, table.index, label=name, **look | {"linestyle": "none"})
            ax.set(xlabel=measure, xscale="log" if log else "linear")
            ax.grid(axis="y", color="0.92")
        axes[0].set_ylim(len(first) - 0.5, -0.5)


def gaps(differences: pd.Series, tolerances: pd.Series, measure: str) -> None:
    """Each difference as a dot, on a band that shows how large it may be."""
    with panels(height=1 + 0.3 * len(differences)) as (ax,):
        ax.barh(tolerances.index, 2 * tolerances, left=-tolerances, color="0.88", label="tolerance")
        ax.plot(differences, differences.index, label="ours", **NEUTRAL[0] | {"linestyle": "none"})
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set(xlabel=measure)
        ax.invert_yaxis()
        ax.use_sticky_edges = False


def histograms(cases: Mapping[str, Mapping[str, Any]], x: str, method: str) -> None:
    """A panel for each case, with its first group of values in the method's colour."""
    values = np.concatenate([own for groups in cases.values() for own in groups.values()])
    bins = np.linspace(values.min(), values.max(), 40)
    with panels(len(cases), height=2.5, sharex=True, sharey=True) as axes:
        for ax, (title, groups) in zip(axes, cases.items(), strict=True):
            for (name, own), colour in zip(groups.items(), [plots.colour(method), "grey"]):  # noqa: B905
                ax.hist(own, bins, density=True, color=colour, alpha=0.7, label=name)
            ax.set(title=title, xlabel=x, yticks=[])


def pictures(rows: Mapping[str, Any], title: str) -> None:
    """Up to ten 8 × 8 digits for each name."""
    with panels(len(rows), columns=1, height=0.55 + 0.35 / len(rows)) as axes:
        for ax, (name, samples) in zip(axes, rows.items(), strict=True):
            squares = np.asarray(samples[:10]).reshape(-1, 8, 8)
            strip = np.hstack(list(np.pad(squares, ((0, 0), (0, 0), (1, 1)))))
            ax.imshow(strip, cmap="Greys", vmin=0, vmax=1)
            ax.set(xticks=[], yticks=[], frame_on=False, anchor="W")
            ax.set_ylabel(name, rotation=0, ha="right", va="center")
        axes[0].set_title(title, loc="left")


def holdings(
    labels: np.ndarray,
    cases: Mapping[str, Sequence[np.ndarray]],
    row: str | Sequence[str],
    *,
    classes: Any = None,
    columns: int = 3,
) -> None:
    """A panel for each list of parts. `row` says what a part is, or names each one.

    With `classes="by part"`, the classes stand in the order of the part that holds most of each.
    """
    known, codes = np.unique(labels, return_inverse=True)
    height = 3.0 if len(cases) == 1 else 2.1
    with panels(len(cases), columns, height, sharey=True) as axes:
        for ax, (title, parts) in zip(axes, cases.items(), strict=True):
            order = classes
            if isinstance(classes, str):
                counts = [np.bincount(codes[rows], minlength=len(known)) for rows in parts]
                order = known[np.argsort(np.argmax(counts, axis=0), kind="stable")]
            plots.holdings(labels, parts, order, ax).set_title(title)
        for ax in axes[::columns]:
            if isinstance(row, str):
                ax.set_ylabel(row)
            else:
                ax.set_yticks(range(1, len(row) + 1), row)
        scale = {"label": "share of the class (%)", "ticks": [0, 10, 50, 100]}
        axes[0].figure.colorbar(axes[0].images[0], ax=axes, aspect=25, **scale)


def few(results: plots.Results) -> plots.Results:
    accuracy = {name: result["accuracy"] for name, result in results.items()}
    return {name: results[name] for name in roster.few(list(results), [accuracy], most=6)}


def curves(results: plots.Results, metrics: Mapping[str, Metric], y: str = "") -> None:
    """A panel for each metric, by its title, with a line for each of a few methods.

    With `y`, the panels share one axis of that name.
    """
    with panels(len(metrics), height=3.2, sharex=True, sharey=bool(y)) as axes:
        for ax, (title, metric) in zip(axes, metrics.items(), strict=True):
            plots.curves(few(results), metric, ax).set_title(title)
        axes[0].set_ylabel(y)


def matrices(results: plots.Results) -> None:
    with panels(len(shown := few(results)), height=2.7) as axes:
        for ax, result in zip(axes, shown.values(), strict=True):
            plots.accuracy_matrix(result, ax)


def frontiers(cases: Mapping[str, plots.Results]) -> None:
    """Accuracy against bytes, with a panel for each set of results, and a name at each point."""
    most = max(map(len, cases.values()))
    fig, axes = plt.subplots(1, len(cases), figsize=(WIDTH, 3 + most / 12), squeeze=False)
    for ax, (title, results) in zip(axes.flat, cases.items(), strict=True):
        plots.frontier(results, ax).set(title=plots.plain(title), xmargin=0.2 * len(cases) ** 0.5)
        if ax is not axes.flat[0]:
            ax.set_ylabel("")
    fig.draw_without_rendering()
    for ax in axes.flat:
        _name_points(ax)
    plt.show()


def _name_points(ax: Axes) -> None:
    """Each name goes to the nearest place where it covers no point and no other name."""
    points = {str(line.get_label()): np.asarray(line.get_xydata())[0] for line in ax.lines[1:]}
    taken = [Bbox([at - 6, at + 6]) for at in ax.transData.transform(list(points.values()))]
    places = [(side * across, up) for up in (0, 10, -10, 20, -20, 30, -30, 40, -40)
              for across, side in product((11, 30), (1, -1))]  # fmt: skip
    for name, point in points.items():
        for across, up in places:
            how: dict[str, Any] = {"ha": "left" if across > 0 else "right", "va": "center"}
            how |= {"textcoords": "offset points", "size": "small", "in_layout": False}
            how["bbox"] = {"color": "white", "pad": 0.5}
            text = ax.annotate(name.removesuffix(" (features)"), point, (across, up), **how)
            box = text.get_window_extent()
            fits = ax.bbox.contains(*box.p0) and ax.bbox.contains(*box.p1)
            if (fits and not box.count_overlaps(taken)) or (across, up) == places[-1]:
                break
            text.remove()
        taken.append(box)
        if up or abs(across) > 11:
            rule = {"arrowstyle": "-", "color": "0.7", "linewidth": 0.6, "shrinkB": 5}
            ax.annotate("", point, (across, up), textcoords="offset points", arrowprops=rule)

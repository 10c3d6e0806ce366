"""Results to figures. A method has one colour, marker and dash in all of them.

Each function draws on `ax`, by default the current axes, and returns it.

Examples
--------
>>> import fclkit
>>> from matplotlib.figure import Figure
>>> run = fclkit.run(fclkit.Scenario.si_blurry(fclkit.load("digits")), ["afcl", "ncm"])
>>> ax = fclkit.plots.curves(run.results, "average_accuracy", Figure().subplots())
>>> [line.get_label() for line in ax.lines]
['AFCL', 'Nearest class mean']
"""

import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator

from fclkit.metrics import EVALUATIONS, repeats

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = [
    "accuracy_matrix",
    "against",
    "bars",
    "colour",
    "curves",
    "frontier",
    "holdings",
    "legend",
    "look",
    "on_frontier",
    "style",
]

Results = Mapping[str, Mapping[str, Any]]

# Marker and dash tell the methods apart in greyscale too. Controls are grey and dotted.
_LOOKS = {
    "afcl": ("#0072B2", "o", "-"),
    "afcl-recursive": ("#56B4E9", "x", "--"),
    "afcl-compact": ("#E4007C", "D", "-"),
    "afcl-plus": ("#253494", "h", "-"),
    "afcl-plus-light": ("#17BECF", "p", "--"),
    "fedae": ("#D55E00", "s", "-"),
    "fedavg": ("#E69F00", "v", "--"),
    "fedprox": ("#8C6D31", "^", "-."),
    "ewc": ("#CC79A7", "<", "--"),
    "glfc": ("#009E73", "D", "-."),
    "fedspace": ("#7B3294", ">", "--"),
    "fedmgp": ("#B2182B", "d", "-."),
    "fedncm": ("#9E9AC8", "s", "--"),
    "fed3r": ("#35978F", "x", "-."),
    "fedcof": ("#C51B7D", "+", "--"),
    "ranpac": ("#7FBC41", "^", "--"),
    "stsa": ("#F4695B", "p", "--"),
    "fecam": ("#6A3D0A", "d", "--"),
    "lwf": ("#B8B000", "*", "-."),
    "gh-lda": ("#BF812D", "8", "--"),
    "fedcgs": ("#4D9221", "H", "--"),
    "joint": ("#000000", "+", ":"),
    "central": ("#404040", "*", ":"),
    "lda": ("#737373", "P", ":"),
    "ncm": ("#A6A6A6", "X", ":"),
}
_SPARE_COLOURS = ("#E7298A", "#66A61E", "#FB8072", "#01665E", "#BCBD22", "#8DA0CB", "#543005")
_SPARE_MARKERS = "hpd1234"


def style() -> None:
    """The workbook's look, for every later figure."""
    sns.set_theme(
        style="ticks",
        palette=[colour(name) for name in ("afcl", "fedae", "glfc", "fedavg", "ewc", "fedspace")],
        font="DejaVu Sans",
        font_scale=0.85,
        rc={
            "figure.figsize": (6, 3.4),
            "figure.dpi": 100,
            "figure.constrained_layout.use": True,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
            "lines.markersize": 5,
        },
    )


def look(method: str) -> dict[str, Any]:
    """Keywords for `Axes.plot`. A user's method gets a look from its name.

    Examples
    --------
    >>> look("afcl")["marker"]
    'o'
    """
    code = zlib.crc32(method.encode())
    spare = _SPARE_COLOURS[code % 7], _SPARE_MARKERS[code // 7 % 7], "-"
    color, marker, linestyle = _LOOKS.get(method.removesuffix("-paper"), spare)
    keys = {"color": color, "marker": marker, "linestyle": linestyle, "markeredgecolor": color}
    return keys | ({"fillstyle": "none", "alpha": 0.5} if method.endswith("-paper") else {})


def colour(method: str) -> str:
    """A method's colour, for marks of your own."""
    return look(method)["color"]


def plain(text: str) -> str:
    """Text that Matplotlib shows as written: not as maths, nor hidden for a leading underscore."""
    return ("\u200b" if text.startswith("_") else "") + text.replace("$", r"\$")


def curves(
    results: Results,
    metric: str | Callable[[Mapping[str, Any]], Sequence[float | None]],
    ax: Axes | None = None,
) -> Axes:
    """Draw a line for each method, with a point after each task.

    Parameters
    ----------
    results : dict
        A run's `results`, or those of a result.json.
    metric : str or callable
        The key of a result's list by task, or a function from a result to such a list.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> results = {"mine": {"label": "Mine", "retention": [None, 80, 70]}}
    >>> curves(results, "retention", Figure().subplots()).lines[0].get_ydata()
    array([nan, 80., 70.])
    """
    ax = ax or plt.gca()
    for method, result in results.items():
        values = np.array(result[metric] if isinstance(metric, str) else metric(result), float)
        ax.plot(range(1, len(values) + 1), values, label=plain(result["label"]), **look(method))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set_xlabel("after task")
    return ax


def legend(ax: Axes) -> Axes:
    """One legend for the whole figure, beside it, from the lines of `ax`."""
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside right center")
    return ax


def bars(results: Results, metric: str, fmt: str = "{:.1f}", ax: Axes | None = None) -> Axes:
    """Draw a labelled bar for each method.

    Parameters
    ----------
    results : dict
        A run's `results`.
    metric : str
        The key of one number, such as "accuracy" or "runtime_s".
    fmt : str
        How that number is written beside its bar.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> results = {"mine": {"label": "Mine", "accuracy": 91.27}}
    >>> bars(results, "accuracy", ax=Figure().subplots()).texts[0].get_text()
    '91.3'
    """
    ax = ax or plt.gca()
    drawn = ax.barh(
        range(len(results)),
        [result[metric] for result in results.values()],
        color=[colour(method) for method in results],
        tick_label=[plain(result["label"]) for result in results.values()],
    )
    ax.bar_label(drawn, fmt=fmt, padding=3, fontsize="small")
    ax.set_ylim(len(results) - 0.4, -0.6)
    ax.margins(x=0.15)
    return ax


def against(results: pd.DataFrame, x: str, y: str = "accuracy", ax: Axes | None = None) -> Axes:
    """Draw a metric against a parameter: a line for each method, as mean ± deviation over seeds.

    If the results differ in another parameter or setting too, each of its values gets lines of
    its own.

    Parameters
    ----------
    results : DataFrame
        From `fclkit.sweep` or `fclkit.results`.
    x, y : str
        Two of its columns, such as "alpha" or "fedprox.mu", and "accuracy" or "forgetting".
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> runs = {"method": "afcl", "label": "AFCL", "alpha": [1, 1, 2, 2], "seed": [0, 1] * 2}
    >>> results = pd.DataFrame(runs | {"accuracy": [70, 72, 80, 84]})
    >>> against(results, "alpha", ax=Figure().subplots()).lines[0].get_ydata().tolist()
    [71.0, 82.0]
    """
    ax = ax or plt.gca()
    points = repeats.along(results, x, y)
    if points[x].dtype == object:  # such as numbers beside "auto"
        points[x] = points[x].astype(str)
    others, drawn = points.index.names[2:], Counter[str]()
    for key, line in points.groupby(points.index.names, dropna=False, sort=False):
        method, label, *rest = key
        words = [label, *(f"{name}={value}" for name, value in zip(others, rest, strict=True))]
        own = look(method)
        if drawn[method]:
            own["linestyle"] = 0, (1, drawn[method])
        drawn[method] += 1
        line = line.sort_values(x)
        name = plain(", ".join(words))
        ax.errorbar(line[x], line["mean"], line["std"], capsize=2, label=name, **own)
    if pd.api.types.is_numeric_dtype(ticks := points[x].drop_duplicates()) and len(ticks):
        ax.set_xscale("log" if 0 < 10 * ticks.min() <= ticks.max() else "linear")
        if len(ticks) <= 10:
            ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            ax.minorticks_off()
    titles = {m.name: m.title for each in EVALUATIONS.values() for m in each.metrics}
    ax.set(xlabel=plain({"alpha": "α"}.get(x, x)), ylabel=plain(titles.get(y, y)))
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def frontier(results: Results, ax: Axes | None = None) -> Axes:
    """Draw accuracy against bytes sent, and join the methods that none beats in both.

    Parameters
    ----------
    results : dict
        A run's `results`.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> points = {"a": (1e6, 50), "b": (2e6, 40), "c": (3e6, 60)}
    >>> results = {k: {"label": k, "bytes_sent": b, "accuracy": a} for k, (b, a) in points.items()}
    >>> frontier(results, Figure().subplots()).lines[0].get_ydata().tolist()
    [50, 60]
    """
    ax = ax or plt.gca()
    best = on_frontier(results)
    sent, accuracy = ([results[name][key] for name in best] for key in ("bytes_sent", "accuracy"))
    rings: dict[str, Any] = {"marker": "o", "markersize": 15, "fillstyle": "none", "color": "grey"}
    ax.step(np.divide(sent, 1e6), accuracy, where="post", label="the frontier", **rings)
    for name, result in sorted(results.items(), key=lambda item: -item[1]["accuracy"]):
        point = result["bytes_sent"] / 1e6, result["accuracy"]
        ax.plot(*point, label=plain(result["label"]), markersize=8, **look(name))
    ax.set(xscale="log", xlabel="sent by all clients (MB)", ylabel="final accuracy (%)")
    ax.margins(0.1)
    return ax


def on_frontier(results: Results) -> list[str]:
    """The methods that are more accurate than all that send no more, from the cheapest up."""
    best: list[str] = []
    for name in sorted(results, key=lambda k: (results[k]["bytes_sent"], -results[k]["accuracy"])):
        if not best or results[name]["accuracy"] > results[best[-1]]["accuracy"]:
            best.append(name)
    return best


def accuracy_matrix(result: Mapping[str, Any], ax: Axes | None = None) -> Axes:
    """Draw a heatmap whose row i and column j is the accuracy on task j after task i.

    Parameters
    ----------
    result : dict
        One method's entry in a run's `results`.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> result = {"label": "Mine", "accuracy_matrix": [[90, None], [70, 80]]}
    >>> [text.get_text() for text in accuracy_matrix(result, Figure().subplots()).texts]
    ['90', '70', '80']
    """
    matrix = np.array(result["accuracy_matrix"], float)
    tasks, step = len(matrix), max(1, len(matrix) // 10)
    ax = sns.heatmap(
        matrix,
        vmin=0,
        vmax=100,
        cmap="Blues",
        annot=tasks <= 10,
        annot_kws={"size": 8 if tasks <= 5 else 6},
        fmt=".0f",
        cbar=tasks > 10,
        square=True,
        ax=ax,
    )
    ticks = np.arange(0, tasks, step)
    ax.set_xticks(ticks + 0.5, ticks + 1, rotation=0)
    ax.set_yticks(ticks + 0.5, ticks + 1, rotation=0)
    ax.set(title=plain(result["label"]), xlabel="tested on task", ylabel="after task")
    return ax


def holdings(
    labels: "ArrayLike",
    parts: Sequence[np.ndarray],
    classes: "ArrayLike | None" = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a heatmap of the share of each class (column) that each part (row) holds.

    The scale is a square root, so that small shares show. For a colour bar, pass `ax.images[0]`
    to `Figure.colorbar`.

    Parameters
    ----------
    labels : array-like of shape (rows,)
    parts : list of arrays
        The row numbers of each client or task, as `fclkit.partition` returns them.
    classes : array-like, optional
        The columns and their order.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> ax = holdings(["a", "a", "b"], [[0], [1, 2]], ax=Figure().subplots())
    >>> ax.images[0].get_array().tolist()
    [[50.0, 0.0], [50.0, 100.0]]
    """
    ax = ax or plt.gca()
    known = np.unique(labels) if classes is None else np.union1d(labels, classes)
    codes = np.searchsorted(known, labels)
    totals = np.bincount(codes, minlength=len(known)).clip(min=1)  # a class may have no rows
    columns = np.searchsorted(known, known if classes is None else classes)
    shares = np.array([np.bincount(codes[rows], minlength=len(known)) for rows in parts]) / totals
    extent = (-0.5, len(columns) - 0.5, len(parts) + 0.5, 0.5)
    ax.imshow(
        100 * shares[:, columns],
        cmap="Blues",
        norm=PowerNorm(0.5, 0, 100),
        aspect="auto",
        interpolation="nearest",
        extent=extent,
    )
    named = len(columns) <= 12
    names = [plain(str(label)) for label in known[columns]] if named else []
    ax.set_xticks(range(len(names)), names, rotation=90 * any(len(name) > 3 for name in names))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.spines[:].set_visible(True)
    ax.set_xlabel("class" if named else f"{len(columns)} classes")
    return ax

"""A comparison's tables and their notes. The templates and `exports` format them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from fclkit._utils import wording
from fclkit.fedae import published
from fclkit.metrics import Metric
from fclkit.metrics.base import BALANCED
from fclkit.reporting import comparing, naming, roster
from fclkit.reporting.averaging import MOST_COLUMNS, Comparison, method_order, phrases
from fclkit.reporting.cells import Key, Line, ResultTable, Stat

COSTS = {
    "runtime_s": "Runtime (s)",
    "bytes_sent": "Sent (MB)",
    "bytes_received": "Received (MB)",
    "bytes_stored": "Stored (MB)",
}
# Why a cell has no number, by its column.
DASHES = {
    COSTS["bytes_received"]: "A dash under Received is not 0: that run was stored before fclkit "
    "counted what clients receive.",
    COSTS["bytes_stored"]: "A dash under Stored is not 0: that method does not report its state.",
}
UNDEFINED = (
    "A dash for a metric means that some seed lacks it. It is a ratio to 0, or the tasks share "
    "test rows, or the run is older than the metric."
)
CITED = (
    f"Rows marked (published) are cited from: {published.FEDAE_SOURCE}, three clients. Levels "
    "compare only under protocol=authors. The supplement names no label space, so its cells "
    "stand in both."
)

Column = dict[int, Any]  # a cell for each row of the comparison


class Curves(NamedTuple):
    title: str
    axis: str
    panels: dict[str, Metric]  # by their titles


def tables(comparison: Comparison) -> list[ResultTable]:
    ranked = {m: _ranked(comparison, m, _last(comparison, m.name)) for m in _headline(comparison)}
    found = [_scores(comparison, ranked)]
    if _numbered(comparison):
        found = [_summary(comparison), *found, *_as_in_the_paper(comparison)]
    elif 1 < len(set(comparison.rows.condition)) <= MOST_COLUMNS:
        # After the last task, the accuracy on the tasks so far only repeats the final one.
        own = [metric for metric in ranked if metric.name != "seen_accuracy"]
        found[:0] = [_side_by_side(comparison, metric, ranked[metric]) for metric in own]
    found.append(_methods(comparison))
    roles = {row.name: roster.role(row.method) for row in comparison.listed}
    has_test_rows = comparison.runs.right.notna().all()
    for table in found:
        table.roles = {name: role for name, role in roles.items() if role}
        table.has_test_rows = has_test_rows
        table.brief += dict.fromkeys(
            DASHES.get(name, UNDEFINED)
            for line in table.lines
            for name, cell in line.items()
            if isinstance(cell, Stat) and math.isnan(cell.mean)
        )
        if comparison.first.slice:
            table.slice = comparison.first.slice
            table.title += f", on a slice: {table.slice}"
    return found


def curves(comparison: Comparison) -> dict[str, Curves]:
    """What is drawn by task, by the figure's name."""
    found = {
        metric.name: Curves(_title(metric).replace(" (%)", ""), metric.title, {"": metric})
        for metric in _headline(comparison)
        if metric.shape == "curve"
    }
    for metric in _numbered(comparison):
        empty = Curves(_table_title(metric), "Accuracy (%)", {})
        panel = comparison.evaluation.label_spaces[metric.space].removeprefix("among ")
        found.setdefault(f"table{metric.table}", empty).panels[panel] = metric
    return found


def _headline(comparison: Comparison) -> list[Metric]:
    metrics = [metric for metric in comparison.metrics if metric.headline]
    metrics.sort(key=lambda metric: metric.shape != "curve")
    if comparison.is_uneven:
        return [BALANCED, *(metric for metric in metrics if metric.name != BALANCED.name)]
    return metrics


def _numbered(comparison: Comparison) -> list[Metric]:
    """The metrics that have a table in their paper, in its order."""
    return sorted(filter(attrgetter("table"), comparison.metrics), key=attrgetter("table"))


def _table_title(metric: Metric, words: str = "") -> str:
    return f"{metric.title.removesuffix(' (%)')}{words}, as in FedAE's Table {metric.table}"


def _title(metric: Metric) -> str:
    return ", ".join(filter(None, [metric.title, metric.space.replace("_", " ")]))


def by_task(comparison: Comparison, metric: str) -> dict[int, list[Stat]]:
    """Each row's curve."""
    found: dict[int, list[Stat]] = {}
    columns = comparison.mean.index, comparison.mean[metric], comparison.sd[metric]
    for (row, _), mean, sd in zip(*(each.tolist() for each in columns), strict=True):
        found.setdefault(row, []).append(Stat(mean, sd))
    return found


def _last(comparison: Comparison, metric: str) -> Column:
    return {row: curve[-1] for row, curve in by_task(comparison, metric).items()}


def _cost(cell: Stat, unit: float) -> Stat:
    three_figures = 2 - math.floor(math.log10(cell.mean / unit)) if cell.mean / unit > 0 else 0
    return Stat(cell.mean / unit, cell.sd / unit, min(max(three_figures, 0), 4))


def _ranked(
    comparison: Comparison,
    metric: Metric,
    cells: Column,
    repeats: Mapping[int, comparing.Repeats] | None = None,
) -> Column:
    """The `cells`, with each condition's best marked. Pooled controls do not compete."""
    repeats = repeats or comparison.by_row
    contests: dict[str, dict[int, float]] = {}
    for row in comparison.listed:
        mean = metric.better * cells[row.Index].mean
        if roster.role(row.method) != roster.POOLED and not math.isnan(mean):
            contests.setdefault(row.condition, {})[row.Index] = mean
    for means in contests.values():
        best = max(means, key=means.__getitem__)
        for at in means if len(means) > 1 else ():
            if means[at] == means[best]:
                cells[at] = replace(cells[at], standing="best")
                continue
            gap = comparing.difference(repeats[best], repeats[at], metric.name)
            if gap and gap.low <= 0 <= gap.high:
                cells[at] = replace(cells[at], standing="level")
    return cells


def _tasks(comparison: Comparison, metric: str) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for row, curve in by_task(comparison, metric).items():
        for task, cell in enumerate(curve, 1):
            columns.setdefault(f"Task {task}", {})[row] = cell
    return columns


def _framed(comparison: Comparison, columns: Mapping[str, Column]) -> list[Line]:
    """The `columns`, between those that say what each row is."""
    return [
        {"Condition": row.condition, "Method": row.name}
        | {name: cells.get(row.Index, "") for name, cells in columns.items()}
        | {"Seeds": str(row.seeds), "Budget": row.schedule}
        for row in comparison.listed
    ]


def _by_method(comparison: Comparison) -> list[Any]:
    return sorted(comparison.listed, key=lambda row: method_order(row.method))


def _scores(comparison: Comparison, ranked: Mapping[Metric, Column]) -> ResultTable:
    """Accuracy beside what it cost."""
    columns = {_title(metric): cells for metric, cells in ranked.items()}
    for name, title in COSTS.items():
        unit = 1 if name == "runtime_s" else 1e6
        columns[title] = {row: _cost(cell, unit) for row, cell in _last(comparison, name).items()}
    if comparison.runs.bytes_received.isna().all():
        del columns[COSTS["bytes_received"]]
    timed_on = itemgetter("hardware", "device", "threads")
    machines = {
        row: sorted({wording.machine(*timed_on(run)) for run in its.values()})
        for row, its in comparison.by_row.items()
    }
    every = sorted({machine for its in machines.values() for machine in its})
    letters = {machine: f"M{at}" for at, machine in enumerate(every, 1)}
    timing = f"Timed on {every[0]}."
    if len(letters) > 1:
        columns["Timed on"] = {
            row: Key(", ".join(map(letters.__getitem__, its)), "; ".join(its))
            for row, its in machines.items()
        }
        key = "; ".join(f"{letter} is {machine}" for machine, letter in letters.items())
        timing = f"Times come from different hardware or thread counts, and do not compare: {key}."
    labels: dict[str, dict[str, None]] = {}
    for row in comparison.listed:
        labels.setdefault(row.keeps, {})[row.label] = None
    notes = [
        *(f"Stored by {', '.join(its)}: {what}." for what, its in labels.items()),
        "Runtime is client plus server training, without the backbone or evaluation.",
        timing,
    ]
    title = "Accuracy and costs after the last task"
    return ResultTable("scores", title, _framed(comparison, columns), notes)


def _side_by_side(comparison: Comparison, metric: Metric, cells: Column) -> ResultTable:
    """Methods down, conditions across."""
    heads = dict.fromkeys(row.condition for row in comparison.listed)
    methods: dict[tuple[str, ...], dict[str, Any]] = {}
    for row in _by_method(comparison):
        methods.setdefault((row.method, row.name, row.schedule), {})[row.condition] = row
    lines = []
    for (_, name, budget), its in methods.items():
        seeds = [row.seeds for row in its.values()]
        seeds = [its[k].seeds if k in its else 0 for k in heads] if len({*seeds}) > 1 else seeds[:1]
        lines.append(
            {"Method": name}
            | {head: cells[its[head].Index] if head in its else "not run" for head in heads}
            | {"Seeds": ", ".join(map(str, seeds)), "Budget": budget}
        )
    return ResultTable(metric.name, f"{_title(metric)} after the last task", lines)


def _summary(comparison: Comparison) -> ResultTable:
    """FedAE's Tables 5 to 7 in one, by their means over the tasks."""
    columns, cited = {}, {}
    for metric in sorted(_numbered(comparison), key=attrgetter("space"), reverse=True):
        model, task = metric.key.split("_")
        head = f"{model.capitalize()}, {task} task ({metric.space.replace('_', ' ')})"
        cells, repeats = {}, {}
        for row, its in comparison.by_row.items():
            curves = [metric.read(run["result"]) or [None] for run in its.values()]
            means = np.array([np.array(curve, float).mean() for curve in curves])
            cells[row] = Stat(means.mean(), means.std(ddof=1) if len(means) > 1 else math.nan)
            repeats[row] = {k: {**its[k], metric.name: m} for k, m in zip(its, means, strict=True)}
        columns[head] = _ranked(comparison, metric, cells, repeats)
        cited[head] = {k: np.mean(its) for k, its in published.FEDAE_TABLES[metric.key].items()}
    lines, notes = _with_paper(comparison, columns, cited)
    title = "Accuracy (%) as in FedAE's Tables 5 to 7, as means over the tasks"
    note = (
        "A local model is a client's own, and the global one is the server's. Task aware is among "
        "the tested task's classes, and all seen is among all classes met so far."
    )
    return ResultTable("summary", title, lines, brief=[note, *notes])


def _as_in_the_paper(comparison: Comparison) -> list[ResultTable]:
    """FedAE's Tables 5 to 7, their ratios, and the other curves by task."""
    found = []
    for metric in _numbered(comparison):
        title = _table_title(metric, f", {comparison.evaluation.label_spaces[metric.space]} (%)")
        theirs = published.FEDAE_TABLES[metric.key]
        cited = {f"Task {at + 1}": {k: its[at] for k, its in theirs.items()} for at in range(5)}
        lines, notes = _with_paper(comparison, _tasks(comparison, metric.name), cited)
        if metric.note:
            notes.append(metric.note)
        found.append(ResultTable(f"table{metric.table}_{metric.space}", title, lines, notes))
    ratios = [metric for metric in comparison.metrics if metric.no_loss and not metric.headline]
    lines = _framed(comparison, {_title(m): _last(comparison, m.name) for m in ratios})
    title = "Spatial and temporal retention after the last task"
    note = "KRS is Table 6 over Table 5, and KRT is Table 7 over its first value. 1 is no loss."
    found.append(ResultTable("retention", title, lines, [note]))
    for metric in _headline(comparison):
        if metric.shape == "curve":
            lines = _framed(comparison, _tasks(comparison, metric.name))
            found.append(ResultTable(metric.name, f"{_title(metric)} after each task", lines))
    return found


def _with_paper(
    comparison: Comparison, ours: Mapping[str, Column], theirs: Mapping[str, Mapping[str, Any]]
) -> tuple[list[Line], list[str]]:
    """The paper's rows under ours of the same method, or last if ours have several conditions."""
    first, rows, lines = comparison.first, comparison.listed, _framed(comparison, ours)
    comparable = first.dataset == "cifar100" and not first.slice and not first.validation
    if not comparable or all(row.tasks != 5 for row in rows):
        return lines, []
    several = len({row.condition for row in rows}) > 1
    both = [(row.method, line) for row, line in zip(rows, lines, strict=True)]
    for method in next(iter(theirs.values())):
        cited = dict.fromkeys(lines[0], "") | {
            "Condition": "the paper's" if several else "",
            "Method": f"{roster.METHODS[method].label.removesuffix(' (features)')} (published)",
            **{head: Stat(values[method]) for head, values in theirs.items()},
            "Seeds": "3",
            "Budget": "cited",
        }
        has_form = any(row.method == f"{method}-paper" for row in rows)
        both.append((f"{method}-paper" if has_form else method, cited))
    if not several:
        both.sort(key=lambda pair: method_order(pair[0]))
    return [line for _, line in both], [CITED]


def _methods(comparison: Comparison) -> ResultTable:
    runs: dict[tuple[str, str, str], list[Mapping[str, Any]]] = {}
    for row in _by_method(comparison):
        own = runs.setdefault((row.name, row.sends, row.keeps), [])
        own += comparison.by_row[row.Index].values()
    lines = [
        dict(zip(("Method", "Sends", "Keeps"), method, strict=True))
        | {words.capitalize(): _settings(own, source) for source, words in wording.SOURCES.items()}
        for method, own in runs.items()
    ]
    title = "What each method sends and keeps, and where its settings come from"
    notes = [
        "A tuned setting was chosen on held-out training data, and may differ between runs.",
        "A setting is also the paper's if only its authors' code gives it. AFCL's γ is inferred "
        "from the code of AFL, the same group's earlier method.",
    ]
    return ResultTable("methods", title, lines, notes, prose=True)


def _settings(runs: Iterable[Mapping[str, Any]], source: str) -> str:
    """The settings from one source, in words. A search may choose anew at each seed."""
    values: dict[str, dict[str, None]] = {}
    for run in runs:
        chosen = {name: v for name, v in run["settings"].items() if run["sources"][name] == source}
        for name, word in naming.words(chosen).items():
            values.setdefault(name, {})[word] = None
    return ", ".join(
        phrases({name: " or ".join(sorted(own)) for name, own in values.items()}).values()
    )


def cautions(comparison: Comparison) -> list[str]:
    """What a reader must know before any of a comparison's numbers."""
    runs, found = comparison.runs, []
    if comparison.first.slice:
        found.append("This is a slice of the dataset: do not set it beside full-size results.")
    ahead = runs[runs.method.isin(roster.ON_BLOCKS) & runs.backbone.str.match("resnet|vit")]
    if len(ahead) and not runs.method.isin(roster.ON_BLOCKS).all():
        found.append(
            f"The backbone's inner blocks give a head start to {', '.join(ahead.label.unique())}. "
            "Other methods get them only in the benchmark, under on_blocks=true."
        )
    if comparison.is_uneven:
        found.append(
            "The classes are uneven, so compare by balanced accuracy, the mean over the classes."
        )
        for name, own in runs.groupby("name", sort=False).never_predicted:
            if never := list(dict.fromkeys(own.sum())):
                when = "" if all(set(its) == set(never) for its in own) else " in some runs"
                found.append(f"{name} never predicts {wording.listing(never, 10)}{when}.")
    return found


def notes(comparison: Comparison) -> list[str]:
    """What else holds for all of a comparison's tables."""
    runs, rows = comparison.runs, comparison.listed
    found = [
        "A cell is the mean ± the sample standard deviation over seeds, and one seed has none.",
        "A budget is rounds a task × local epochs a round.",
    ]
    if any(row.schedule.startswith(("quick", "custom")) for row in rows):
        found.append("A quick or custom budget is not the full one.")
    if any(row.label.endswith("(features)") for row in rows):
        found.append("A (features) method trains a small network on the frozen features.")
    if any(row.method in roster.PAPER_FORMS for row in rows):
        found.append(
            "A (papers' form) method trains on the frozen features too, with one hidden layer and "
            "a loss over all classes seen. That is far from its best."
        )
    for note, times in Counter(note for its in runs.notes for note in its).items():
        found.append(note if times >= len(runs) else f"In some runs: {note}")
    if any(runs.split):
        found.append("Each saved split counts as a seed.")
    if len(comparison.copies):
        found.append("A seed that ran in several folders counts once.")
    return found


def disagreements(comparison: Comparison) -> list[str]:
    """A sentence for each second run of a seed whose accuracy differs from the first one's."""
    return [
        f"{run.label} in {run.run} repeats the seed of {run.run_counted} with another accuracy "
        f"({run.accuracy:.2f}, not {run.accuracy_counted:.2f}), and is not counted."
        for run in (comparison.copies.itertuples() if len(comparison.copies) else ())
        if not np.isclose(run.accuracy_counted, run.accuracy, equal_nan=True)
    ]

"""A comparison's tables and their notes. The templates and `exports` format them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fclkit._utils import wording
from fclkit.baselines import forms
from fclkit.catalog import METHODS
from fclkit.fedae import published
from fclkit.metrics import Metric
from fclkit.metrics.base import BALANCED
from fclkit.reporting import comparing, naming
from fclkit.reporting.averaging import MOST_COLUMNS, Comparison, method_order, phrases

COSTS = {
    "runtime_s": "Runtime (s)",
    "bytes_sent": "Sent (MB)",
    "bytes_received": "Received (MB)",
    "bytes_stored": "Stored (MB)",
}
UNFOLDED = (
    "accuracy",
    "balanced_accuracy",
    "average_accuracy",
    "table7_task_aware",
    "table7_all_seen",
)


@dataclass(frozen=True)
class Stat:
    mean: float
    sd: float = math.nan
    digits: int = 2
    standing: str = ""  # "best", or "level" if it cannot be told from the best

    def __str__(self) -> str:
        numbers = [f"{x:,.{self.digits}f}" for x in (self.mean, self.sd) if not math.isnan(x)]
        return " ± ".join(numbers) or "–"


@dataclass(frozen=True)
class Key:
    """Letters that a note explains. CSV has no notes, and gets the meaning."""

    letters: str
    meaning: str

    def __str__(self) -> str:
        return self.letters


@dataclass
class ResultTable:
    name: str
    title: str
    cells: pd.DataFrame  # of text, Stat and Key
    notes: list[str] = field(default_factory=list)
    prose: bool = False  # its cells wrap
    folded: bool = False  # on GitHub, until it is asked for
    slice: str = ""  # CSV has no title, and says this in a column
    has_test_rows: bool = True  # whether all its results say which test rows they got right

    def __post_init__(self) -> None:
        cells = self.cells.fillna("").reset_index(drop=True)
        self.cells = cells.loc[:, (cells != "").any()]
        self.numeric = {k for k, its in cells.items() if any(isinstance(c, Stat) for c in its)}

    @cached_property
    def shown(self) -> pd.DataFrame:
        """The cells as a reader sees them, with each condition named once."""
        shown = self.cells.map(str)
        if "Condition" in shown:
            shown["Condition"] = shown.Condition.mask(shown.Condition.duplicated(), "")
        return shown


class Curves(NamedTuple):
    title: str
    axis: str
    panels: dict[str, str]  # the name of each one's metric, by its title


def tables(comparison: Comparison) -> list[ResultTable]:
    found = [_scores(comparison)]
    if _numbered(comparison):
        found += _as_in_the_paper(comparison)
    elif 1 < comparison.rows.condition.nunique() <= MOST_COLUMNS:
        found[:0] = [_side_by_side(comparison, metric) for metric in _headline(comparison)]
    found.append(_methods(comparison))
    for table in found:
        table.folded = table is not found[0] and table.name not in UNFOLDED
        table.has_test_rows = comparison.runs.right.notna().all()
        if comparison.first.slice:
            table.slice = comparison.first.slice
            table.title += f", on a slice: {table.slice}"
    return found


def curves(comparison: Comparison) -> dict[str, Curves]:
    """What is drawn by task, by the figure's name."""
    found = {
        metric.name: Curves(_title(metric).replace(" (%)", ""), metric.title, {"": metric.name})
        for metric in _headline(comparison)
        if metric.shape == "curve"
    }
    for metric in _numbered(comparison):
        empty = Curves(_table_title(metric), "Accuracy (%)", {})
        panel = comparison.evaluation.label_spaces[metric.space].removeprefix("among ")
        found.setdefault(f"table{metric.table}", empty).panels[panel] = metric.name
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


def _table_title(metric: Metric) -> str:
    return f"Table {metric.table}: {metric.title.lower().removesuffix(' (%)')}"


def _title(metric: Metric) -> str:
    return ", ".join(filter(None, [metric.title, metric.space.replace("_", " ")]))


def _stats(comparison: Comparison, metric: str) -> pd.Series:
    """By row and task."""
    pairs = zip(comparison.mean[metric], comparison.sd[metric], strict=True)
    cells = [_cost(metric, *pair) if metric in COSTS else Stat(*pair) for pair in pairs]
    return pd.Series(cells, comparison.mean.index)


def _cost(metric: str, mean: float, sd: float) -> Stat:
    unit = 1 if metric == "runtime_s" else 1e6
    three_figures = 2 - math.floor(math.log10(mean / unit)) if mean / unit > 0 else 0
    return Stat(mean / unit, sd / unit, min(max(three_figures, 0), 4))


def _last(comparison: Comparison, metric: str) -> pd.Series:
    return _stats(comparison, metric).groupby("row").last()


def _ranked(comparison: Comparison, metric: Metric) -> pd.Series:
    """The last task's cells, with each condition's best marked. Pooled controls do not compete."""
    cells, rows = _last(comparison, metric.name), comparison.rows
    means = metric.better * cells.map(attrgetter("mean"))
    pooled = [name for name, method in METHODS.items() if method.pooled]
    for _, own in means[~rows.method.isin(pooled)].dropna().groupby(rows.condition):
        for row in own.index if len(own) > 1 else ():
            pair = comparison.by_row[own.idxmax()], comparison.by_row[row]
            if own[row] == own.max():
                cells[row] = replace(cells[row], standing="best")
            elif (gap := comparing.difference(*pair, metric.name)) and gap.low <= 0 <= gap.high:
                cells[row] = replace(cells[row], standing="level")
    return cells


def _by_task(comparison: Comparison, metric: str) -> pd.DataFrame:
    return _framed(comparison, _stats(comparison, metric).unstack().add_prefix("Task "))


def _framed(comparison: Comparison, cells: Any) -> pd.DataFrame:
    """`cells`, by row, between the columns that say what each row is."""
    rows = comparison.rows
    before = {"Condition": rows.condition, "Method": rows.name}
    after = {"Seeds": rows.seeds.astype(str), "Budget": rows.schedule}
    return pd.DataFrame(before | dict(cells) | after, rows.index)


def _by_method(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values("method", key=lambda names: names.map(method_order), kind="stable")


def _scores(comparison: Comparison) -> ResultTable:
    """Accuracy beside what it cost."""
    runs = comparison.runs
    cells = {_title(metric): _ranked(comparison, metric) for metric in _headline(comparison)}
    cells |= {title: _last(comparison, name) for name, title in COSTS.items()}
    if runs.bytes_received.isna().all():
        del cells[COSTS["bytes_received"]]
    machines = pd.Series(map(wording.machine, runs.hardware, runs.device, runs.threads), runs.row)
    letters = {machine: f"M{at}" for at, machine in enumerate(sorted(set(machines)), 1)}
    timing = f"Timed on {machines.iloc[0]}."
    if len(letters) > 1:
        own = machines.groupby("row").agg(lambda its: sorted(set(its)))
        cells["Timed on"] = own.map(
            lambda its: Key(", ".join(map(letters.__getitem__, its)), "; ".join(its))
        )
        key = "; ".join(f"{letter} is {machine}" for machine, letter in letters.items())
        timing = f"Times come from different hardware or thread counts, and do not compare: {key}."
    labels = comparison.rows.groupby("keeps", sort=False).label.unique()
    notes = [
        *(f"Stored by {', '.join(its)}: {what}." for what, its in labels.items()),
        "Runtime is client plus server training, without the backbone or evaluation.",
        timing,
    ]
    title = "Accuracy and costs after the last task"
    return ResultTable("scores", title, _framed(comparison, cells), notes)


def _side_by_side(comparison: Comparison, metric: Metric) -> ResultTable:
    """Methods down, conditions across."""
    heads = comparison.rows.condition.unique()
    rows = _by_method(comparison.rows.assign(cell=_ranked(comparison, metric)))
    lines = []
    for (_, name, budget), its in rows.groupby(["method", "name", "schedule"], sort=False):
        its = its.set_index("condition")
        seeds = its.seeds.reindex(heads, fill_value=0) if its.seeds.nunique() > 1 else its.seeds[:1]
        cells = dict(its.cell.reindex(heads, fill_value="not run"))
        lines.append(
            {"Method": name, **cells, "Seeds": ", ".join(map(str, seeds)), "Budget": budget}
        )
    return ResultTable(metric.name, f"{_title(metric)} after the last task", pd.DataFrame(lines))


def _as_in_the_paper(comparison: Comparison) -> list[ResultTable]:
    """FedAE's Tables 5 to 7, their ratios, and the other curves by task."""
    found = []
    for metric in _numbered(comparison):
        title = f"{_table_title(metric)}, {comparison.evaluation.label_spaces[metric.space]} (%)"
        cells, notes = _with_paper(comparison, _by_task(comparison, metric.name), metric.key)
        if metric.note:
            notes.append(metric.note)
        found.append(ResultTable(f"table{metric.table}_{metric.space}", title, cells, notes))
    ratios = [metric for metric in comparison.metrics if metric.no_loss and not metric.headline]
    cells = _framed(comparison, {_title(m): _last(comparison, m.name) for m in ratios})
    title = "Spatial and temporal retention after the last task"
    note = "KRS is Table 6 over Table 5, and KRT is Table 7 over its first value. 1 is no loss."
    found.append(ResultTable("retention", title, cells, [note]))
    return found + [
        ResultTable(
            metric.name, f"{_title(metric)} after each task", _by_task(comparison, metric.name)
        )
        for metric in _headline(comparison)
        if metric.shape == "curve"
    ]


def _with_paper(
    comparison: Comparison, ours: pd.DataFrame, table: str
) -> tuple[pd.DataFrame, list[str]]:
    """The paper's rows under ours of the same method, or last if ours have several conditions."""
    first, rows = comparison.first, comparison.rows
    if first.dataset != "cifar100" or first.slice or first.validation or (rows.tasks != 5).all():
        return ours, []
    several = rows.condition.nunique() > 1
    cited = pd.DataFrame(
        {
            "method": f"{method}-paper" if f"{method}-paper" in set(rows.method) else method,
            "Condition": "the paper's" if several else "",
            "Method": f"{METHODS[method].label.removesuffix(' (features)')} (published)",
            **{f"Task {task}": Stat(value) for task, value in enumerate(values, 1)},
            "Seeds": "3",
            "Budget": "cited",
        }
        for method, values in published.FEDAE_TABLES[table].items()
    )
    both = pd.concat([ours.assign(method=rows.method), cited])
    return (both if several else _by_method(both)).drop(columns="method"), [
        f"Rows marked (published) are cited from: {published.FEDAE_SOURCE}, three clients. Levels "
        "compare only under protocol=authors. The supplement names no label space, so its cells "
        "stand in both."
    ]


def _methods(comparison: Comparison) -> ResultTable:
    cells = pd.DataFrame(
        {"Method": row.name, "Sends": row.sends, "Keeps": row.keeps}
        | {
            words.capitalize(): _settings(comparison.by_row[row.Index].values(), source)
            for source, words in wording.SOURCES.items()
        }
        for row in _by_method(comparison.rows).itertuples()
    )
    title = "What each method sends and keeps, and where its settings come from"
    remark = (
        "A setting is also the paper's if only its authors' code gives it. AFCL's γ is inferred "
        "from the code of AFL, the same group's earlier method."
    )
    return ResultTable("methods", title, cells.drop_duplicates(), [remark], prose=True)


def _settings(runs: Iterable[Mapping[str, Any]], source: str) -> str:
    """The settings from one source, in words. A search may choose anew at each seed."""
    values: dict[str, dict[str, None]] = {}
    for run in runs:
        chosen = {name: v for name, v in run["settings"].items() if run["sources"][name] == source}
        for name, word in naming.words(chosen).items():
            values.setdefault(name, {})[word] = None
    return ", ".join(phrases({name: " or ".join(own) for name, own in values.items()}).values())


def _uneven(runs: pd.DataFrame) -> list[str]:
    found = [
        "The classes are uneven, so balanced accuracy, the mean over the classes, comes first."
    ]
    for name, own in runs.groupby("name", sort=False).never_predicted:
        if never := list(dict.fromkeys(own.sum())):
            when = "" if all(set(its) == set(never) for its in own) else " in some runs"
            found.append(f"{name} never predicts {wording.listing(never)}{when}.")
    return found


def notes(comparison: Comparison) -> list[str]:
    """What holds for all of a comparison's tables."""
    runs = comparison.runs
    found = [
        f"All runs: {comparison.shared}.",
        "Mean ± sample standard deviation over seeds; one seed has none. A dash is undefined"
        " for some seed, as a ratio to 0 is.",
        "A budget is rounds a task × local epochs a round.",
    ]
    if comparison.is_uneven:
        found[:0] = _uneven(runs)
    if runs.schedule.str.startswith(("quick", "custom")).any():
        found.append("A quick or custom budget is not the full one.")
    if comparison.first.slice:
        found.insert(0, "This is a slice of the dataset: do not set it beside full-size results.")
    if runs.label.str.endswith("(features)").any():
        found.append("A (features) method trains a small network on the frozen features.")
    if runs.method.isin(forms.PAPERS).any():
        found.append(
            "A (papers' form) method trains on the frozen features too, with one hidden layer and "
            "a loss over all classes seen. That is far from its best."
        )
    for note, times in runs.notes.explode().value_counts(sort=False).items():
        found.append(note if times >= len(runs) else f"In some runs: {note}")
    by_label = runs[["settings", "sources"]].groupby(runs.label, sort=False)
    tuned = {label: _settings(own.to_dict("records"), "tuned") for label, own in by_label}
    if choices := [f"{label} {words}" for label, words in tuned.items() if words]:
        found.append(f"Tuned on held-out training data: {'; '.join(choices)}.")
    if (runs.split != "").any():
        found.append("Each saved split counts as a seed.")
    if len(comparison.copies):
        found.append("A seed that ran in several folders counts once.")
    return found


def disagreements(comparison: Comparison) -> list[str]:
    """A sentence for each second run of a seed whose accuracy differs from the first one's."""
    return [
        f"{run.label} in {run.run} repeats the seed of {run.run_counted} with another accuracy "
        f"({run.accuracy:.2f}, not {run.accuracy_counted:.2f}), and is not counted."
        for run in comparison.copies.itertuples()
        if not np.isclose(run.accuracy_counted, run.accuracy, equal_nan=True)
    ]

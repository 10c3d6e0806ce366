"""A comparison's tables and the notes that go with them, in no format yet."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fclkit._utils import wording
from fclkit.catalog import BUILTINS
from fclkit.fedae import published
from fclkit.reporting.averaging import (
    MOST_COLUMNS,
    Comparison,
    Group,
    grouped,
    method_order,
    on_validation,
    phrases,
)
from fclkit.reporting.collect import Entry

CITED = "cited"  # in place of a budget
SPACES = {"task_aware": "among the task's classes", "all_seen": "among all classes seen"}
FEWER_CLASSES = "A local model that knows only its client's classes has fewer ways to be wrong."
FEDAE_TITLES = {
    "local_current": "local model on the current task",
    "global_current": "global model on the current task",
    "local_first": "local model on the first task",
}
TITLES = {
    "average_accuracy": "Average accuracy (%)",
    "retention": "Retention (%)",
    "accuracy": "Pooled accuracy (%)",
    "global_accuracy": "Global accuracy (%)",
}
COSTS = {"runtime_s": "Runtime (s)", "bytes_sent": "Sent (MB)", "bytes_stored": "Stored (MB)"}
SOURCES = {source: words.capitalize() for source, words in wording.SOURCES.items()}


class Stat(NamedTuple):
    mean: float
    sd: float = math.nan
    digits: int = 2


class Key(NamedTuple):
    """A letter that a note explains. CSV has no notes, and gets the meaning."""

    letter: str
    meaning: str


Cell = str | Stat | Key
Row = dict[str, Cell]


@dataclass
class Table:
    name: str
    title: str
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    prose: bool = False  # its cells wrap
    folded: bool = False  # on GitHub, until it is asked for
    slice: str = ""  # CSV has no title, and says this in a column

    def __post_init__(self) -> None:
        names = dict.fromkeys(name for row in self.rows for name, cell in row.items() if cell != "")
        order = {"Condition": -2, "Method": -1, "Seeds": 1, "Budget": 2}
        if self.prose:
            order |= {source: at for at, source in enumerate(SOURCES.values(), 1)}
        self.columns = sorted(names, key=lambda name: order.get(name, 0))
        self.numeric = {name for row in self.rows for name in row if isinstance(row[name], Stat)}


def tables(comparison: Comparison) -> list[Table]:
    own = _afcl if comparison.first.kind == "afcl" else _fedae
    found = [*own(comparison), _methods(comparison)]
    headline = ("accuracy", "average_accuracy", "table7_task_aware", "table7_all_seen")
    for table in found[1:]:
        table.folded = table.name not in headline
    for table in found if comparison.first.slice else []:
        table.slice = comparison.first.slice
        table.title += f", on a slice: {table.slice}"
    return found


def _afcl(comparison: Comparison) -> list[Table]:
    metrics = ["average_accuracy", "retention", "accuracy"]
    across = metrics if 1 < len(comparison.conditions) <= MOST_COLUMNS else []
    return [*(_side_by_side(comparison, name) for name in across), _scores(comparison, metrics)]


def _fedae(comparison: Comparison) -> list[Table]:
    found = [_scores(comparison, ["global_accuracy"])]
    for metric, number in published.FEDAE_TABLE_NUMBERS.items():
        for space, among in SPACES.items():
            title = f"Table {number}: {FEDAE_TITLES[metric]}, {among} (%)"
            rows = _by_task(comparison, f"{space}.{metric}")
            rows, cited = _with_paper(comparison, rows, metric)
            caveat = [FEWER_CLASSES] * (space == "all_seen" and metric.startswith("local"))
            found.append(Table(f"table{number}_{space}", title, rows, [*cited, *caveat]))
    ratios = {
        f"{name.upper()}, {space.replace('_', ' ')}": f"{space}.{name}"
        for space in SPACES
        for name in ("krs", "krt")
    }
    rows = _rows(comparison, lambda g: {head: _last(g, name) for head, name in ratios.items()})
    note = "KRS is Table 6 over Table 5, and KRT is Table 7 over its first value. 1 is no loss."
    by_task = _by_task(comparison, "global_accuracy")
    return [
        *found,
        Table("retention", "Spatial and temporal retention after the last task", rows, [note]),
        Table("global_accuracy", f"{TITLES['global_accuracy']} after each task", by_task),
    ]


def _rows(comparison: Comparison, cells: Callable[[Group], Row]) -> list[Row]:
    return [
        {"Condition": group.condition, "Method": group.name, **cells(group)}
        | {"Seeds": str(len(group.entries)), "Budget": group.budget}
        for group in comparison.groups
    ]


def _last(group: Group, metric: str) -> Stat:
    mean, sd = (float(values[-1]) for values in group.spread(metric))
    if metric not in COSTS:
        return Stat(mean, sd)
    unit = 1 if metric == "runtime_s" else 1e6
    three_figures = 2 - math.floor(math.log10(mean / unit)) if mean / unit > 0 else 0
    return Stat(mean / unit, sd / unit, min(max(three_figures, 0), 4))


def _scores(comparison: Comparison, metrics: list[str]) -> Table:
    """Accuracy beside what it cost."""
    machines = sorted({_machine(entry) for group in comparison.groups for entry in group.entries})
    letters = {machine: f"M{at}" for at, machine in enumerate(machines, 1)}

    def cells(group: Group) -> Row:
        row: Row = {(TITLES | COSTS)[name]: _last(group, name) for name in (*metrics, *COSTS)}
        if len(machines) > 1:
            own = sorted({_machine(entry) for entry in group.entries})
            row["Timed on"] = Key(", ".join(letters[each] for each in own), "; ".join(own))
        return row

    timing = f"Timed on {machines[0]}."
    if len(machines) > 1:
        key = "; ".join(f"{letter} is {machine}" for machine, letter in letters.items())
        timing = f"Times come from different hardware or thread counts, and do not compare: {key}."
    keeps = {group.first.label: group.first.keeps for group in comparison.groups}
    alike = grouped(keeps, keeps.get)
    notes = [
        *(f"Stored by {', '.join(labels)}: {what}." for what, labels in alike.items()),
        "Runtime is client plus server training, without the backbone or evaluation.",
        timing,
    ]
    rows = _rows(comparison, cells)
    return Table("scores", "Accuracy and costs after the last task", rows, notes)


def _machine(entry: Entry) -> str:
    return wording.machine(str(entry.hardware), entry.device, entry.threads)


def _side_by_side(comparison: Comparison, metric: str) -> Table:
    """Methods down, conditions across."""
    rows: list[Row] = []
    heads = list(comparison.conditions)
    in_order = sorted(comparison.groups, key=lambda group: method_order(group.first.method))
    for groups in grouped(in_order, lambda g: (g.first.method, g.name, g.budget)).values():
        counts = dict.fromkeys(heads, 0) | {group.condition: len(group.entries) for group in groups}
        same = set(counts.values()) - {0}
        seeds = ", ".join(map(str, same if len(same) == 1 else counts.values()))
        cells: Row = dict.fromkeys(heads, "not run")
        cells |= {group.condition: _last(group, metric) for group in groups}
        rows.append({"Method": groups[0].name, **cells, "Seeds": seeds, "Budget": groups[0].budget})
    return Table(metric, f"{TITLES[metric]} after the last task", rows)


def _tasks(stats: Iterable[Stat]) -> Row:
    return {f"Task {task}": stat for task, stat in enumerate(stats, 1)}


def _by_task(comparison: Comparison, metric: str) -> list[Row]:
    return _rows(comparison, lambda group: _tasks(map(Stat, *group.spread(metric))))


def _with_paper(comparison: Comparison, rows: list[Row], metric: str) -> tuple[list[Row], list]:
    """The paper's rows under ours of the same method, or last if ours have several conditions."""
    first, cells = comparison.first, published.FEDAE_TABLES[metric]
    five_tasks = any(group.first.tasks == 5 for group in comparison.groups)
    other_data = first.slice or on_validation(first)
    if first.parameters["dataset"] != "cifar100" or other_data or not five_tasks:
        return rows, []
    several = len(comparison.conditions) > 1
    rows = rows + [
        {
            "Condition": "the paper's" if several else "",
            "Method": f"{BUILTINS[method].label.removesuffix(' (features)')} (paper)",
            **_tasks(map(Stat, values)),
            "Seeds": "3",
            "Budget": CITED,
        }
        for method, values in cells.items()
    ]
    if not several:
        methods = [*(group.first.method for group in comparison.groups), *cells]
        pairs = sorted(zip(methods, rows, strict=True), key=lambda pair: method_order(pair[0]))
        rows = [row for _, row in pairs]
    return rows, [
        f"Rows marked (paper) are cited from: {published.FEDAE_SOURCE}, three clients. Our feature "
        "extractor is not the authors', so compare patterns, not levels. The supplement names no "
        "label space, so its cells stand in both."
    ]


def _methods(comparison: Comparison) -> Table:
    rows: list[Row] = []
    for group in sorted(comparison.groups, key=lambda group: method_order(group.first.method)):
        entry = group.first
        row: Row = {"Method": group.name, "Sends": entry.sends, "Keeps": entry.keeps}
        for source, head in SOURCES.items():
            row[head] = _settings(entry, source)
        rows.append(row)
    rows = list({tuple(row.values()): row for row in rows}.values())
    title = "What each method sends and keeps, and where its settings come from"
    remark = (
        "A setting is also the paper's if only its authors' code gives it. AFCL's γ is inferred "
        "from the code of AFL, the same group's earlier method."
    )
    return Table("methods", title, rows, [remark], prose=True)


def _settings(entry: Entry, source: str) -> str:
    chosen = {name: v for name, v in entry.settings.items() if entry.sources[name] == source}
    return ", ".join(phrases(chosen).values())


def notes(comparison: Comparison) -> list[str]:
    """What holds for all of a comparison's tables."""
    groups = comparison.groups
    entries = [entry for group in groups for entry in group.entries]
    found = [
        f"All runs: {comparison.shared}." if comparison.shared else "",
        "Mean ± sample standard deviation over seeds; one seed has none. A dash is undefined"
        " for some seed, as a ratio to 0 is.",
        "A budget is rounds a task × local epochs a round.",
    ]
    if any(group.budget.startswith(("quick", "custom")) for group in groups):
        found.append("A quick or custom budget is not the full one.")
    if comparison.first.slice:
        found.insert(0, "This is a slice of the dataset: do not set it beside full-size results.")
    if any(entry.label.endswith("(features)") for entry in entries):
        found.append("A (features) method trains a small network on the frozen features.")
    for note, times in grouped((note for entry in entries for note in entry.notes), str).items():
        found.append(note if len(times) >= len(entries) else f"In some runs: {note}")
    tuned = dict.fromkeys(f"{e.label} {w}" for e in entries if (w := _settings(e, "tuned")))
    if tuned:
        found.append(f"Tuned on held-out training data: {'; '.join(tuned)}.")
    mixed = dict.fromkeys(g.name for g in groups if len({entry.code for entry in g.entries}) > 1)
    if mixed:
        found.append(f"Seeds ran on different versions of the code of: {'; '.join(mixed)}.")
    if comparison.repeats:
        found.append("A seed that ran in several folders counts once.")
    return [note for note in found if note]


def disagreements(comparison: Comparison) -> list[str]:
    """The repeats that were left out although their accuracy is another."""
    return [
        f"{again.label} in {again.folder} repeats the seed of {kept.folder} with another accuracy "
        f"({again.totals['accuracy']:.2f}, not {kept.totals['accuracy']:.2f}), and is not counted."
        for kept, again in comparison.repeats
        if not np.isclose(kept.totals["accuracy"], again.totals["accuracy"], equal_nan=True)
    ]

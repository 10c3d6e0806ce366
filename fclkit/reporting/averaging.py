"""Which runs may be averaged, and what tells the others apart."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import mode
from typing import Any, TypeVar

import numpy as np

from fclkit.catalog import BUILTINS
from fclkit.reporting import records
from fclkit.reporting.collect import Entry

T = TypeVar("T")
Phrases = dict[str, str]  # as in {"alpha": "α=0.1"}
SYMBOLS = {"alpha": "α", "gamma": "γ"}
MOST_COLUMNS = 6  # of conditions side by side


@dataclass
class Group:
    """One method under one condition: an entry for each seed."""

    entries: list[Entry]
    condition: str  # the parameters in which the comparison's runs differ
    name: str  # the method's label, and the settings in which its runs differ
    budget: str

    @property
    def first(self) -> Entry:
        return self.entries[0]

    def spread(self, metric: str) -> tuple[np.ndarray, np.ndarray]:
        """Mean and sample standard deviation, by task. Undefined for one seed is undefined."""
        values = np.array([e.curves.get(metric, [e.totals.get(metric)]) for e in self.entries])
        mean = values.mean(axis=0)
        return mean, values.std(axis=0, ddof=1) if len(values) > 1 else mean * np.nan


@dataclass
class Comparison:
    """The runs of one notebook on one dataset."""

    groups: list[Group]
    shared: str  # the parameters that all of them have
    repeats: list[tuple[Entry, Entry]]  # a seed that ran twice: counted, and left out

    @property
    def first(self) -> Entry:
        return self.groups[0].first

    @property
    def conditions(self) -> dict[str, list[Group]]:
        return grouped(self.groups, lambda group: group.condition)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def method_order(method: str) -> tuple[int, str]:
    """Users' methods, then the built-in ones."""
    return list(BUILTINS).index(method) if method in BUILTINS else -1, method


def on_validation(entry: Entry) -> bool:
    return entry.parameters.get("evaluate") == "validation"


def compare(entries: Iterable[Entry]) -> list[Comparison]:
    sets = grouped(
        entries, lambda e: (e.notebook, e.kind, e.parameters["dataset"], e.slice, on_validation(e))
    )
    return [_comparison(sets[key]) for key in sorted(sets)]


def _comparison(entries: list[Entry]) -> Comparison:
    conditions = _conditions(entries)
    variants = {entry: _variant(entry) for entry in entries}
    backbones = _backbones_to_rows(conditions)
    differing = _differing(list(conditions.values()))
    by_method = {
        method: _differing([variants[entry] for entry in its])
        for method, its in grouped(entries, lambda entry: (entry.method, entry.label)).items()
    }

    def identity(entry: Entry) -> Hashable:
        phrases = frozenset(conditions[entry].items()), frozenset(variants[entry].items())
        return *phrases, entry.method, entry.label, backbones.get(entry), _budget(entry)

    def order(entry: Entry) -> list[Any]:
        values = [
            _rank(entry.parameters.get(name, conditions[entry].get(name))) for name in differing
        ]
        settings = [(name, _rank(value)) for name, value in sorted(entry.settings.items())]
        row = method_order(entry.method), entry.label, backbones.get(entry, "")
        return [values, row, settings, _budget(entry)]

    groups, repeats = [], []
    for alike in sorted(grouped(entries, identity).values(), key=lambda alike: order(alike[0])):
        seeds = grouped(alike, _seed).values()
        repeats += [(runs[0], again) for runs in seeds for again in runs[1:]]
        entry = alike[0]
        label = entry.label
        if entry.method not in BUILTINS and any(label == ours.label for ours in BUILTINS.values()):
            label += " (yours)"
        own = _among(variants[entry], by_method[entry.method, entry.label])
        name = ", ".join(filter(None, [label, backbones.get(entry), *own]))
        condition = ", ".join(_among(conditions[entry], differing)) or "default" * bool(differing)
        groups.append(Group([runs[0] for runs in seeds], condition, name, _budget(entry)))
    shared = [words for name, words in conditions[entries[0]].items() if name not in differing]
    unless = " (unless a row names another backbone)" if backbones else ""
    return Comparison(groups, ", ".join(shared) + unless, repeats)


def _backbones_to_rows(conditions: dict[Entry, Phrases]) -> dict[Entry, str]:
    """The rarer backbones name rows, if as conditions they would make a table wide or gappy."""
    by_backbone = grouped(conditions, lambda entry: conditions[entry]["backbone"]).values()
    swept = len({frozenset(entry.method for entry in its) for its in by_backbone}) == 1
    if swept and len({frozenset(each.items()) for each in conditions.values()}) <= MOST_COLUMNS:
        return {}
    usual = mode(each["backbone"] for each in conditions.values())
    rare = {
        entry: each["backbone"] for entry, each in conditions.items() if each["backbone"] != usual
    }
    for entry in rare:
        conditions[entry]["backbone"] = usual
    return rare


def _conditions(entries: list[Entry]) -> dict[Entry, Phrases]:
    """What each entry ran on. Hashes appear only where the parameters do not explain them."""
    conditions = {}
    for entry in entries:
        given = entry.parameters | {"tasks": entry.tasks}
        names = [name for name in (*records.LEADING, *sorted(given)) if name in given]
        hidden = ("dataset", "seed", "fingerprint")
        conditions[entry] = phrases({name: given[name] for name in names if name not in hidden})

    data = grouped(entries, lambda entry: entry.parameters["backbone"]).values()
    if any(len({entry.data_key for entry in same}) > 1 for same in data):
        for entry in entries:
            conditions[entry]["data"] = f"data {entry.data_key[:8]}"

    # A table's own client and task columns change the split, and nothing else that is stored.
    for alike in grouped(entries, lambda entry: frozenset(conditions[entry].items())).values():
        if any(len({e.split for e in same}) > 1 for same in grouped(alike, _seed).values()):
            for entry in alike:
                conditions[entry]["split"] = f"split {entry.split[:8]}"
    return conditions


def _variant(entry: Entry) -> Phrases:
    """How a method was set up, apart from its budget."""
    settings = {name: "None" if v is None else v for name, v in sorted(entry.settings.items())}
    if settings.get("gamma") == entry.parameters.get("gamma"):
        settings.pop("gamma", None)  # the condition names it
    variant = {f"settings.{name}": words for name, words in phrases(settings).items()}
    variant["device"] = f"on {entry.device}"
    if entry.file:
        variant["file"] = f"from {entry.file}"
    if entry.method not in BUILTINS:  # an edit to a user's method is as a rule a new method
        variant["code"] = f"code {entry.code[:6]}"
    return variant


def _budget(entry: Entry) -> str:
    if entry.epochs is not None:
        return f"{entry.budget} {entry.rounds} × {entry.epochs}"
    # Rounds matter to a one-shot method only when they decide who is drawn.
    everyone = entry.parameters.get("participation", 1) == 1
    return "one shot" if everyone else f"one shot, {entry.rounds} draws"


def _seed(entry: Entry) -> str:
    return str(entry.parameters.get("seed"))


def phrases(values: Mapping[str, Any]) -> Phrases:
    words = records.flat(values)
    return {name: f"{SYMBOLS.get(name, name)}={word}" for name, word in words.items()}


def _differing(all_phrases: Sequence[Phrases]) -> list[str]:
    names = dict.fromkeys(name for each in all_phrases for name in each)
    return [name for name in names if len({each.get(name) for each in all_phrases}) > 1]


def _among(each: Phrases, names: list[str]) -> list[str]:
    return [each[name] for name in names if name in each]


def _rank(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (np.inf, str(value))

"""Which runs may be averaged, what tells the others apart, and their means over seeds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fclkit.metrics import EVALUATIONS, Evaluation, Metric, repeats
from fclkit.metrics.balance import is_uneven
from fclkit.reporting import collect, comparing, naming
from fclkit.reporting.parameters import READING_DEFAULTS
from fclkit.reporting.roster import METHODS

SYMBOLS = {"alpha": "α", "gamma": "γ"}
MOST_COLUMNS = 6  # of conditions side by side


@dataclass
class Comparison:
    """The runs of one notebook on one dataset. A `row` is one method under one condition.

    Its `condition` names the parameters in which the runs differ, and its `name` is the method's
    label with the settings in which that method's runs differ.
    """

    runs: pd.DataFrame  # each counted seed after its last task, with `row`, `condition` and `name`
    rows: pd.DataFrame  # the first of those for each row, with the count of `seeds`
    mean: pd.DataFrame  # of each metric, by row and task
    sd: pd.DataFrame
    shared: str  # the parameters that all runs have
    copies: pd.DataFrame  # seeds that ran again, beside the `run_counted` and `accuracy_counted`

    @cached_property
    def listed(self) -> list[Any]:
        """The `rows` as named tuples."""
        return list(self.rows.itertuples())

    @property
    def first(self) -> Any:
        return self.listed[0]

    @property
    def evaluation(self) -> Evaluation:
        return EVALUATIONS[self.first.evaluation]

    @cached_property
    def is_uneven(self) -> bool:
        return any(map(is_uneven, self.runs.result))

    @cached_property
    def by_row(self) -> dict[int, comparing.Repeats]:
        return comparing.by_repeat(self.runs, "row")

    @cached_property
    def metrics(self) -> list[Metric]:
        """Those that fit in a cell. One that is newer than all these results changes no table."""
        return [
            metric
            for metric in self.evaluation.metrics
            if metric.fits_a_cell and self.runs.result.map(metric.read).notna().any()
        ]


def method_order(method: str) -> tuple[int, str]:
    """Users' methods, then the built-in ones."""
    return list(METHODS).index(method) if method in METHODS else -1, method


def phrases(values: Mapping[str, Any]) -> dict[str, str]:
    """As in {"alpha": "α=0.1"}."""
    return {k: f"{SYMBOLS.get(k, k)}={word}" for k, word in naming.words(values).items()}


def comparisons(frame: pd.DataFrame) -> list[Comparison]:
    apart = ["notebook", "evaluation", "dataset", "slice", "by_authors", "validation"]
    return [_comparison(runs) for _, runs in frame.groupby(apart)] if len(frame) else []


def _comparison(frame: pd.DataFrame) -> Comparison:
    runs, shared = _named(collect.last_task(frame))
    runs["row"] = runs.groupby(["condition", "method", "name", "effort"], sort=False).ngroup()
    again = runs.duplicated(repeat := ["row", *repeats.REPEAT])
    copies = runs[again].merge(runs[~again], on=repeat, suffixes=("", "_counted"))
    runs = runs[~again]
    rows = runs.drop_duplicates("row").set_index("row").assign(seeds=runs.value_counts("row"))

    names = collect.measures(EVALUATIONS[runs.evaluation.iloc[0]])
    seeds = frame.merge(runs[["run", "method", "row"]]).groupby(["row", "task"])[names]
    defined = seeds.count().eq(seeds.size(), axis=0)  # undefined for one seed is undefined
    mean, sd = seeds.mean().where(defined), seeds.std().where(defined)
    return Comparison(runs, rows, mean, sd, shared, copies)


def _named(runs: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The runs sorted as in the tables, with `condition` and `name`; and the shared parameters."""
    given = [own | dict.fromkeys(("dataset", "seed", "split")) for own in collect.parameters(runs)]
    words = (phrases(naming.in_order(own)) for own in given)
    conditions = pd.DataFrame(words, runs.index).fillna("")
    for name, hashes in repeats.unstated(runs, conditions).items():
        conditions[f".{name}"] = (f"{name} " + hashes).where(hashes != "", "")
    usual = conditions.backbone.value_counts(sort=False).idxmax()
    rare = pd.Series("", runs.index)
    # As conditions, the rarer backbones may make a table too wide or gappy. They then name rows.
    gappy = not pd.crosstab(runs.backbone, runs.method).all(axis=None)
    if gappy or len(conditions.drop_duplicates()) > MOST_COLUMNS:
        rare = conditions.backbone.replace(usual, "")
        conditions["backbone"] = usual

    differing = conditions.columns[conditions.nunique() > 1]
    condition = _headings(conditions[differing], runs.defaults.iloc[0]) if len(differing) else ""
    unsaid = phrases(READING_DEFAULTS).values()
    shared = ", ".join(w for w in conditions.drop(columns=differing).iloc[0] if w not in unsaid)
    if (rare != "").any():
        shared += " (unless a row names another backbone)"

    def order(run: Any, own: dict[str, Any], said: dict[str, str]) -> list[Any]:
        values = [_rank(own.get(name, said[name])) for name in differing]
        settings = [(name, _rank(value)) for name, value in sorted(run.identity.settings.items())]
        method = [method_order(run.method), run.label, rare[run.Index]]
        return [values, method, settings, run.variant, run.schedule, run.Index]

    keys = sorted(map(order, runs.itertuples(), given, conditions.to_dict("records")))
    named = runs.assign(condition=condition, name=_names(runs, rare))
    return named.loc[[key[-1] for key in keys]], shared


def _headings(differing: pd.DataFrame, defaults: dict[str, Any]) -> pd.Series:
    """Where several parameters differ, a heading leaves out the minor ones at their defaults."""
    minor = phrases({name: value for name, value in defaults.items() if name not in naming.ALWAYS})
    full, short = _joined(differing), _joined(differing.replace(list(minor.values()), ""))
    is_clear = differing.shape[1] > 1 and short.nunique() == full.nunique()
    return (short if is_clear else full).replace("", "default")


def _names(runs: pd.DataFrame, backbones: pd.Series) -> pd.Series:
    """Each method's label, and then whatever differs between that method's runs."""
    taken = ~runs.method.isin(METHODS) & runs.label.isin([m.label for m in METHODS.values()])
    labels = runs.label.mask(taken, runs.label + " (yours)")
    return _joined(pd.concat([labels, backbones, repeats.variants(runs)], axis=1))


def _joined(words: pd.DataFrame) -> pd.Series:
    return pd.Series([", ".join(filter(None, row)) for row in words.to_numpy()], words.index)


def _rank(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (np.inf, str(value))

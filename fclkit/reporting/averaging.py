"""Which runs may be averaged, what tells the others apart, and their means over seeds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fclkit.catalog import METHODS
from fclkit.metrics import EVALUATIONS, Evaluation, Metric
from fclkit.reporting import collect, identity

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
    repeats: pd.DataFrame  # seeds that ran again, beside the `run_counted` and `accuracy_counted`

    @cached_property
    def first(self) -> Any:
        return next(self.rows.itertuples())

    @property
    def evaluation(self) -> Evaluation:
        return EVALUATIONS[self.first.evaluation]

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
    return {k: f"{SYMBOLS.get(k, k)}={word}" for k, word in identity.words(values).items()}


def comparisons(frame: pd.DataFrame) -> list[Comparison]:
    apart = ["notebook", "evaluation", "dataset", "slice", "by_authors", "validation"]
    return [_comparison(runs) for _, runs in frame.groupby(apart)] if len(frame) else []


def _comparison(frame: pd.DataFrame) -> Comparison:
    runs, shared = _named(collect.last_task(frame))
    runs["row"] = runs.groupby(["condition", "method", "name", "schedule"], sort=False).ngroup()
    again = runs.duplicated(["row", "seed"])
    repeats = runs[again].merge(runs[~again], on=["row", "seed"], suffixes=("", "_counted"))
    runs = runs[~again]
    rows = runs.drop_duplicates("row").set_index("row").assign(seeds=runs.value_counts("row"))

    names = collect.measures(EVALUATIONS[runs.evaluation.iloc[0]])
    seeds = frame.merge(runs[["run", "method", "row"]]).groupby(["row", "task"])[names]
    defined = seeds.count().eq(seeds.size(), axis=0)  # undefined for one seed is undefined
    mean, sd = seeds.mean().where(defined), seeds.std().where(defined)
    return Comparison(runs, rows, mean, sd, shared, repeats)


def _named(runs: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The runs in the tables' order, each with its condition and name; and what they share."""
    conditions = _conditions(runs)
    usual = conditions.backbone.value_counts(sort=False).idxmax()
    rare = pd.Series("", runs.index)
    # As conditions, the rarer backbones may make a table too wide or gappy. They then name rows.
    gappy = not pd.crosstab(runs.backbone, runs.method).all(axis=None)
    if gappy or len(conditions.drop_duplicates()) > MOST_COLUMNS:
        rare = conditions.backbone.replace(usual, "")
        conditions["backbone"] = usual

    differing = conditions.columns[conditions.nunique() > 1]
    condition = _joined(conditions[differing]).replace("", "default") if len(differing) else ""
    shared = ", ".join(conditions.drop(columns=differing).iloc[0])
    if (rare != "").any():
        shared += " (unless a row names another backbone)"

    def order(run: Any) -> list[Any]:
        given = conditions.loc[run.Index].to_dict() | run.parameters | {"tasks": run.tasks}
        values = [_rank(given[name]) for name in differing]
        settings = [(name, _rank(value)) for name, value in sorted(run.settings.items())]
        method = [method_order(run.method), run.label, rare[run.Index]]
        return [values, method, settings, run.schedule]

    in_order = [run.Index for run in sorted(runs.itertuples(), key=order)]
    return runs.assign(condition=condition, name=_names(runs, rare)).loc[in_order], shared


def _names(runs: pd.DataFrame, backbones: pd.Series) -> pd.Series:
    """Each method's label, and then whatever differs between that method's runs."""
    taken = ~runs.method.isin(METHODS) & runs.label.isin([m.label for m in METHODS.values()])
    labels = runs.label.mask(taken, runs.label + " (yours)")
    variants = _variants(runs)
    differs = variants.groupby([runs.method, runs.label]).transform("nunique") > 1
    return _joined(pd.concat([labels, backbones, variants.where(differs, "")], axis=1))


def _conditions(runs: pd.DataFrame) -> pd.DataFrame:
    """What each run ran on, in phrases. Hashes appear only where parameters do not explain them."""
    hidden = {"dataset": None, "seed": None, "fingerprint": None}
    given = (run.parameters | hidden | {"tasks": run.tasks} for run in runs.itertuples())
    words = [phrases(identity.other_than(identity.IMPLIED, each)) for each in given]
    conditions = pd.DataFrame(words, runs.index).fillna("")
    # A seed may draw the test part too. Its data is then the same rows, cut another way.
    rows = runs.rows.where(runs.rows != "").groupby(runs.data).transform("first")
    data = runs.data.groupby(rows.fillna(runs.data)).transform("min")
    if (data.groupby(runs.backbone).nunique() > 1).any():
        conditions[".data"] = "data " + data.str[:8]
    # A table's own client and task columns change the split, and nothing else that is stored.
    alike = _joined(conditions)
    splits_of_seed = runs.groupby([alike, "seed"]).split.transform("nunique")
    unexplained = alike.isin(alike[splits_of_seed > 1])
    if unexplained.any():
        conditions[".split"] = ("split " + runs.split.str[:8]).where(unexplained, "")
    return conditions


def _variants(runs: pd.DataFrame) -> pd.DataFrame:
    """How each method was set up, apart from its budget, in phrases."""

    def settings(run: Any) -> dict[str, str]:
        values = {name: "None" if value is None else value for name, value in run.settings.items()}
        if values.get("gamma") == run.parameters.get("gamma"):
            values.pop("gamma", None)  # the condition names it
        return phrases(values)

    variants = pd.DataFrame(map(settings, runs.itertuples()), runs.index).sort_index(axis=1)
    yours = ~runs.method.isin(METHODS)  # an edit to a user's method is as a rule a new method
    variants[".device"] = "on " + runs.device
    variants[".file"] = ("from " + runs.file).where(runs.file != "")
    variants[".code"] = ("code " + runs.code.str[:6]).where(yours)
    variants[".version"] = ("version " + runs.version).where(yours & (runs.version != ""))
    return variants.fillna("")


def _joined(words: pd.DataFrame) -> pd.Series:
    return pd.Series([", ".join(filter(None, row)) for row in words.to_numpy()], words.index)


def _rank(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (np.inf, str(value))

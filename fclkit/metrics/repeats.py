"""Which results repeat one experiment, in a frame with a row for each run and method.

The columns `source`, `split_hash` and `variant` spell out each result's identity. A frame that a
user has made by hand may lack them.
"""

import re
from itertools import takewhile

import pandas as pd

from fclkit.data.options import Options
from fclkit.errors import FclkitError, unknown

REPEAT = ["seed", "split_hash"]  # what tells the repeats of one experiment apart
MAY_LACK = ("dataset", "backbone", "source", "split", "split_hash", "variant")
# These make other data.
LOADING = (*Options.model_fields, "classes", "per_class", "evaluate", "on_blocks")


def variants(runs: pd.DataFrame) -> pd.Series:
    """The words of each run's `variant` that some other run of its method lacks."""

    def distinct(own: pd.Series) -> pd.Series:
        words = [variant.split(", ") for variant in own]
        common = {"", *set.intersection(*map(set, words))}
        return pd.Series([", ".join(w for w in its if w not in common) for its in words], own.index)

    return runs.groupby(["method", "label"]).variant.transform(distinct)


def names(runs: pd.DataFrame) -> pd.Series:
    """Each run's label, and then its `variants`."""
    return (runs.label + ", " + variants(runs)).str.removesuffix(", ")


def unstated(runs: pd.DataFrame, conditions: pd.DataFrame) -> pd.DataFrame:
    """The hashes of the data and the split, where runs differ in those and no parameter says so.

    A `split` that the user names is a repeat, as a seed is.
    """
    hashes = pd.DataFrame(index=runs.index)
    loading = [own for name, own in conditions.items() if name.split(".")[-1] in LOADING]
    if (runs.source.groupby([runs.dataset, *loading], dropna=False).nunique() > 1).any():
        hashes["data"] = runs.source.str[:8]
    alike = pd.concat([conditions, hashes], axis=1).astype(str).agg(tuple, axis=1)
    splits = runs.split_hash.where(runs.split == "").groupby([alike, runs.seed])
    unexplained = alike.isin(alike[splits.transform("nunique") > 1])
    if unexplained.any():
        hashes["split"] = runs.split_hash.str[:8].where(unexplained, "")
    return hashes


def checked(results: pd.DataFrame, metric: str, *further: str) -> pd.DataFrame:
    """`results` with the columns that it may lack, if it has those that are named."""
    if not isinstance(results, pd.DataFrame) or not {"method", "label", "seed"} <= set(results):
        raise FclkitError("Give the DataFrame of fclkit.sweep or fclkit.results, with its seeds.")
    for name in {metric, *further} - set(results):
        raise unknown("column", name, results)
    if results.dropna(subset=list(further)).empty:
        raise FclkitError("The DataFrame has no results. Check how it was filtered.")
    if not pd.api.types.is_numeric_dtype(results[metric]):
        raise FclkitError(f"The column {metric} does not hold numbers. Name a metric.")
    texts = results.reindex(columns=MAY_LACK).astype(object).fillna("").astype(str)
    runs = results.assign(**texts).reset_index(drop=True)
    return runs.map(lambda cell: str(cell) if isinstance(cell, list | dict) else cell)


def by_condition(runs: pd.DataFrame, metric: str, *further: str) -> tuple[pd.DataFrame, list[str]]:
    """The runs without mere copies, and the names of the columns that make their conditions.

    Those are the `further` columns, and the parameters in which the runs differ.
    """
    # The parameters end where the metrics begin.
    leading = takewhile(lambda name: name not in ("accuracy", "task", metric), runs)
    others = ("run", "method", "label", "seed", "split", "fingerprint")
    varying = [k for k in leading if k not in others and runs[k].nunique(dropna=False) > 1]
    keys = list(dict.fromkeys([*varying, *further]))
    hashes = unstated(runs, runs[["dataset", *set(keys) - {"dataset"}]]).add_suffix(" hash")
    runs, keys = runs.join(hashes), [*keys, *hashes]
    identity = list(dict.fromkeys(["method", "label", "variant", *keys, *REPEAT]))
    outcome = "accuracy" if metric == "runtime_s" and "accuracy" in runs else metric
    runs = runs.drop_duplicates([*identity, outcome])  # a copy never takes quite the same time
    if (twice := runs.duplicated(identity)).any():
        raise FclkitError(
            f"{runs.label[twice].iloc[0]} has two results for one seed under one condition. Keep "
            "one, by filtering the rows on `run` or `task`."
        )
    return runs, keys


def along(results: pd.DataFrame, x: str, metric: str) -> pd.DataFrame:
    """The mean and deviation over the repeats at each `x`, by method, name and other conditions."""
    if x in ("method", "label", "seed"):
        raise FclkitError(f"The {x} is no parameter to draw against. Name another column.")
    runs = checked(results, metric, x).dropna(subset=[x])
    # A setting that is drawn against does not make another line.
    own = rf"(^|, ){re.escape(x.rpartition('.')[2])}=(\[.*?\]|[^,]*)"
    runs, keys = by_condition(
        runs.assign(variant=runs.variant.str.replace(own, "", regex=True)), metric, x
    )
    runs = runs.assign(label=names(runs))
    lines = runs.groupby(["method", "label", *keys], dropna=False)[metric]
    return lines.agg(["mean", "std"]).reset_index(x).dropna(subset="mean")

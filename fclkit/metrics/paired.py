"""Differences between methods, paired by seed."""

import math
from itertools import takewhile

import pandas as pd
from scipy import stats

from fclkit.errors import FclkitError, unknown

LEVEL = 0.95
FEWEST_SEEDS = 3


def interval(differences: pd.Series) -> tuple[float, float]:
    """Student's interval for their mean, or NaN if there are too few to trust one."""
    if len(differences) < FEWEST_SEEDS:
        return math.nan, math.nan
    half = stats.t.ppf((1 + LEVEL) / 2, len(differences) - 1) * differences.sem()
    return differences.mean() - half, differences.mean() + half


def by_seed(results: pd.DataFrame, metric: str, *further: str) -> pd.DataFrame:
    """A column for each seed, and a row for each method under each condition.

    A condition is the `further` columns, and the parameters in which the results differ.
    """
    if not isinstance(results, pd.DataFrame) or not {"method", "label", "seed"} <= set(results):
        raise FclkitError("Give the DataFrame of fclkit.sweep or fclkit.results, with its seeds.")
    for name in {metric, *further} - set(results):
        raise unknown("column", name, results)
    if len(results) and not pd.api.types.is_numeric_dtype(results[metric]):
        raise FclkitError(f"The column {metric} does not hold numbers. Name a metric.")
    for name in {"method", "label", "seed"}.intersection(further):
        raise FclkitError(f"The {name} is no parameter to draw against. Name another column.")
    results = results.dropna(subset=list(further))
    # The parameters end where the metrics begin.
    leading = takewhile(lambda name: name not in ("accuracy", "task"), results)
    varying = [name for name in leading if results[name].astype(str).nunique(dropna=False) > 1]
    apart = [name for name in varying if name not in ("run", "seed", "fingerprint")]
    keys = list(dict.fromkeys(["method", "label", *apart, *further]))
    frame = results[[*keys, "seed"]].map(lambda cell: str(cell) if isinstance(cell, list) else cell)
    frame = frame.assign(value=results[metric].to_numpy()).drop_duplicates()  # a mere repeat
    if (twice := frame.duplicated([*keys, "seed"])).any():
        raise FclkitError(
            f"{frame.label[twice].iloc[0]} has two results for one seed under one condition. Keep "
            "one, by filtering the rows on `run`, `settings`, `epochs` or `task`."
        )
    return frame.set_index([*keys, "seed"]).value.unstack()


def compare(results: pd.DataFrame, a: str, b: str, metric: str = "accuracy") -> pd.DataFrame:
    """Say whether two methods differ by more than their seeds do.

    Seeds are paired, since one seed gives both methods the same split. The interval is Student's,
    at 95%. It covers the draw of the split and of training, and not that of a fixed test set.

    Parameters
    ----------
    results : DataFrame
        From `fclkit.sweep` or `fclkit.results`.
    a, b : str
        Two methods, by name or by label.
    metric : str, default="accuracy"
        A column of `results`.

    Returns
    -------
    DataFrame
        A row for each condition, such as each α: the mean `difference` a − b, the `low` and
        `high` ends of its interval, the number of `seeds`, and a `verdict` in words. With fewer
        than three seeds there is no interval, and the verdict says so.

    Examples
    --------
    >>> runs = {"method": list("aaabbb"), "label": list("AAABBB"), "seed": [0, 1, 2] * 2}
    >>> compare(pd.DataFrame(runs | {"accuracy": [71, 74, 72, 69, 71, 70]}), "a", "b").round(2)
       difference  low  high  seeds      verdict
    0        2.33  0.9  3.77      3  A is higher
    """
    by_seed(results[:0] if isinstance(results, pd.DataFrame) else results, metric)
    sides = [(results.method == str(name)) | (results.label == str(name)) for name in (a, b)]
    for name, side in zip((a, b), sides, strict=True):
        if not side.any():
            raise unknown("method", name, results.method.unique())
    labels = [results.label[side].iloc[0] for side in sides]
    both = [results[side].assign(method=at, label=labels[at]) for at, side in enumerate(sides)]
    values = by_seed(pd.concat(both, ignore_index=True), metric).droplevel("label")
    differences = values.loc[0] - values.loc[1]
    if differences.ndim == 1:  # there is one condition
        differences = differences.to_frame().T
    if differences.dropna(how="all").empty:
        raise FclkitError(
            f"{a} and {b} have {metric} for no common seed and condition. Run both alike, or "
            "drop the column of a parameter in which they are meant to differ."
        )
    rows = [_row(own.dropna(), labels) for _, own in differences.iterrows()]
    return pd.DataFrame(rows, differences.index)


def _row(differences: pd.Series, labels: list[str]) -> dict[str, object]:
    low, high = interval(differences)
    if math.isnan(low):
        verdict = f"too few seeds: run at least {FEWEST_SEEDS}"
    elif low > 0 or high < 0:
        verdict = f"{labels[int(high < 0)]} is higher"
    else:
        verdict = "cannot be told apart"
    ends = {"difference": differences.mean(), "low": low, "high": high}
    return ends | {"seeds": len(differences), "verdict": verdict}

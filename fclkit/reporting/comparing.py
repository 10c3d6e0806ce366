"""`fclkit.compare`, and the test behind it, which also marks the tables."""

import json
import math
from collections.abc import Hashable, Mapping
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fclkit.errors import FclkitError, unknown
from fclkit.experiment.identity import read_right
from fclkit.metrics import EVALUATIONS, paired, repeats
from fclkit.metrics.balance import is_uneven
from fclkit.reporting import collect

Repeats = Mapping[Hashable, Mapping[str, Any]]  # one method's runs, by seed and split

SEEDS, ROWS, ROUGHLY = "seeds alone", "seeds and test rows", "seeds, and test rows roughly"
# These are exact functions of which rows the final model gets right.
OF_FINAL_ROWS = ("accuracy", "balanced_accuracy")


class Difference(NamedTuple):
    difference: float
    low: float
    high: float
    seeds: int
    covers: str


def compare(results: Any, a: str, b: str, metric: str | None = None) -> pd.DataFrame:
    """Say whether two methods differ by more than chance.

    The methods are paired by seed, since one seed gives both the same split, and by test row. The
    95% interval therefore covers the draws of the split, of training and of the test set.

    Parameters
    ----------
    results : DataFrame, Run or list of Run
        From `fclkit.sweep`, `fclkit.results` or `fclkit.run`.
    a, b : str
        Two methods, by name or by label. Other settings, another budget or other code make another
        method, and each gets its own row. Name one method twice to compare those with each other.
    metric : str, optional
        A column of `results`. By default "accuracy", or "balanced_accuracy" if the classes are
        uneven in every run, as the verdict then says.

    Returns
    -------
    DataFrame
        A row for each condition, such as each α: the mean `difference` a − b, the `low` and
        `high` ends of its interval, the number of `seeds`, a `verdict` in words, and what the
        interval `covers`. With fewer than three seeds there is no interval, as the verdict says.

    Examples
    --------
    >>> import fclkit
    >>> data = fclkit.load("digits")
    >>> scenarios = [fclkit.Scenario.si_blurry(data, seed=seed) for seed in range(3)]
    >>> runs = [fclkit.run(scenario, ["afcl", "lda"]) for scenario in scenarios]
    >>> compare(runs, "afcl", "lda").verdict.item()
    'cannot be told apart'
    """
    if not isinstance(results, pd.DataFrame):
        results = collect.results(results)
    is_balanced = metric is None and _are_uneven(results)
    metric = metric or ("balanced_accuracy" if is_balanced else "accuracy")
    runs = repeats.checked(results, metric)
    runs["name"] = repeats.names(runs)
    sides = [runs.name[runs[["method", "label", "name"]].eq(str(m)).any(axis=1)] for m in (a, b)]
    for name, side in zip((a, b), sides, strict=True):
        if side.empty:
            raise unknown("method", name, runs.method.unique())
    first, second = (list(side.unique()) for side in sides)
    pairs = [pair for pair in product(first, second) if first != second or pair[0] < pair[1]]
    if not pairs:
        raise FclkitError(f"{a} and {b} are the same method. Name two.")
    runs, keys = repeats.by_condition(runs[runs.name.isin(first + second)], metric)

    rows = []
    for _, own in runs.groupby(keys or (lambda _: 0), dropna=False):
        held, condition = by_repeat(own, "name"), dict(own[keys].iloc[0])
        for one, other in pairs:
            if found := difference(held.get(one, {}), held.get(other, {}), metric):
                verdict = _verdict(found, one, other, "right" in runs and _in_points(metric) > 0)
                verdict += ", by balanced accuracy" if is_balanced else ""
                rows.append(
                    condition | {"a": one, "b": other, "verdict": verdict} | found._asdict()
                )
    if not rows:
        raise FclkitError(_why_unpaired(a, b, metric, keys))
    keys += ["a", "b"] if len(pairs) > 1 or first == second else []
    covers = ["covers"] if "right" in runs else []
    table = pd.DataFrame(rows).set_index(keys) if keys else pd.DataFrame(rows)
    # The verdict is last, as pandas prints a wide table without its middle.
    return table[["difference", "low", "high", "seeds", *covers, "verdict"]]


def _are_uneven(results: pd.DataFrame) -> bool:
    if not {"class_rows", "balanced_accuracy"} <= set(results):
        return False
    sizes = results.class_rows.fillna("[]").astype(str)  # a frame may hold the lists as text
    return all(is_uneven({"class_rows": json.loads(each)}) for each in sizes)


def by_repeat(runs: pd.DataFrame, column: str) -> dict[Any, Repeats]:
    """The repeats of each value of `column`."""
    found: dict[Any, Any] = {}
    for run in runs.to_dict("records"):
        found.setdefault(run[column], {})[tuple(run[key] for key in repeats.REPEAT)] = run
    return found


def difference(a: Repeats, b: Repeats, metric: str) -> Difference | None:
    """a − b over the repeats that both have, or None if there are none."""
    pairs = [
        (a[key], b[key]) for key in a if key in b and pd.notna(a[key][metric] - b[key][metric])
    ]
    if not pairs:
        return None
    by_split: dict[str, list[float]] = {}
    for one, other in pairs:
        by_split.setdefault(one["split_hash"], []).append(one[metric] - other[metric])
    # Seeds that share a saved split are not independent, so the splits count if there are enough.
    enough = len(by_split) >= paired.FEWEST_SEEDS
    gaps = np.hstack([np.mean(own) if enough else own for own in by_split.values()])

    error, covers = 0.0, SEEDS
    stored = all(map(_has_rows, chain(*pairs)))
    if stored and (points := _in_points(metric)):
        error = _row_error(pairs, balanced=metric == "balanced_accuracy") / points
        covers = ROWS if metric in OF_FINAL_ROWS else ROUGHLY
    return Difference(gaps.mean(), *paired.interval(gaps, error), len(gaps), covers)


def _has_rows(run: Mapping[str, Any]) -> bool:
    return isinstance(run.get("right"), str) and {"class_rows", "test_set"} <= run.keys()


def _in_points(metric: str) -> int:
    """How many points of accuracy make one unit of the metric; 0 if no test row affects it."""
    known = {each.name: each for own in EVALUATIONS.values() for each in own.metrics}
    return 0 if metric not in known else 100 if known[metric].no_loss == 1 else 1


def _row_error(pairs: list[tuple[Any, Any]], balanced: bool) -> float:
    by_test_set: dict[tuple[str, tuple[int, ...]], list[np.ndarray]] = {}
    for one, other in pairs:
        if any(one[key] != other[key] for key in ("test_set", "class_rows")):
            raise FclkitError(
                f"{one['label']} and {other['label']} have other test rows. Run both on one split."
            )
        sizes = json.loads(str(one["class_rows"]))  # a frame may hold the list as text
        first, second = (read_right({**run, "class_rows": sizes}) for run in (one, other))
        test_set = one["test_set"], tuple(filter(None, sizes))
        by_test_set.setdefault(test_set, []).append(first.astype(int) - second)
    errors = []
    for (_, sizes), wins in by_test_set.items():
        weights = np.repeat(1 / np.array(sizes) if balanced else np.ones(len(sizes)), sizes)
        errors.append(paired.row_error(np.mean(wins, axis=0), weights / weights.sum()))
    # Seeds that draw their own test rows draw them from one dataset, so they count as one draw.
    return math.sqrt(np.square(errors).mean())


def _verdict(found: Difference, a: str, b: str, needs_rows: bool) -> str:
    if math.isnan(found.low):
        return f"too few seeds: run at least {paired.FEWEST_SEEDS}"
    if found.low <= 0 <= found.high:
        return "cannot be told apart"
    higher = f"{a if found.low > 0 else b} is higher"
    return f"{higher} on these test rows" if needs_rows and found.covers == SEEDS else higher


def _why_unpaired(a: str, b: str, metric: str, keys: list[str]) -> str:
    if "data hash" in keys:
        return (
            f"The data differ between the runs of {a} and of {b}. Run both on the same data, or "
            "drop the column `source` if they are meant to differ."
        )
    if "split hash" in keys:
        return f"The splits differ between the runs of {a} and of {b}. Run both on the same split."
    return (
        f"{a} and {b} have {metric} for no common seed and condition. Run both alike, or drop "
        "the column of a parameter in which they are meant to differ."
    )

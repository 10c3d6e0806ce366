"""The scenario of 14_bench, and our stored runs of it."""

from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any

import pandas as pd

import fclkit
from fclkit.errors import FclkitError
from fclkit.metrics import repeats
from fclkit.reporting import notebooks, records
from fclkit.reporting.parameters import DEFAULTS
from fclkit.scenario import Scenario, incremental
from fclkit.scenario.clients import ClientOptions, awkward
from fclkit.workbook.lessons import experiments

FOLDER = notebooks.COMMITTED / "bench"
IMAGE_SETS = ("cifar100", "cifar10", "tiny-imagenet")
ALPHAS = (0.5, 0.1, 0.05)


def scenario(p: SimpleNamespace) -> Scenario:
    """The split that `p` asks for. What plays no part is cleared from `p`, which gets stored."""
    how = {name: getattr(p, name) for name in ClientOptions.model_fields}
    options = ClientOptions.checked(**how)
    data = experiments.load(p)
    if p.split:
        _refuse(p, "split=", "scenario", "domain_order", "partition")
        saved = incremental.as_benchmark(Scenario.load(p.split, data))
        made = awkward(saved, options, p.seed)
        p.alpha = p.class_order = None
    elif p.scenario == "domain":
        made = Scenario.domain_incremental(data, p.clients, p.alpha, p.domain_order, p.seed, **how)
        if p.tasks != made.tasks:
            _refuse(p, "scenario=domain", "tasks")
        p.class_order = None
    else:
        _refuse(p, "scenario=class", "domain_order")
        tasks = p.tasks or incremental.usual_tasks(data)
        made = Scenario.class_incremental(
            data, tasks, p.clients, p.alpha, p.class_order, p.seed, **how
        )
    p.clients = made.clients
    if p.partition not in ("per-class", "dirichlet"):
        p.alpha = None
    return made


def _refuse(p: SimpleNamespace, choice: str, *names: str) -> None:
    for name in names:
        if getattr(p, name) != DEFAULTS["bench"][name]:
            raise FclkitError(f"{name} plays no part beside {choice}. Leave one of them out.")


def usual_runs() -> dict[str, dict[str, Any]]:
    """The results on the image benchmarks at α = 0.5 and seed 0, by their dataset's title."""
    found = {}
    runs = stored_cases({name: {"dataset": name, "alpha": 0.5, "seed": 0} for name in IMAGE_SETS})
    for folder in runs.run.unique():
        record = records.read(FOLDER / folder / records.RESULT)
        name, cut = record["data"]["name"], record["data"].get("slice")
        found[f"{name} ({cut})" if cut else name] = record["results"]
    return found


@cache
def stored_runs() -> pd.DataFrame:
    return fclkit.results(FOLDER)


def stored_cases(cases: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """The stored runs that have a case's parameters, with its name as `case`.

    The clients are not awkward, unless the case says so. Runs that are not repeats of each other
    stay apart: what differs is added to their `case` or their `label`.
    """
    runs, found = stored_runs(), []
    names = ("scenario", "on_blocks", *ClientOptions.model_fields)
    usual = {name: DEFAULTS["bench"][name] for name in names}
    for case, given in cases.items():
        wanted = pd.Series(usual | dict(given)).dropna()
        # Older results do not state the newer parameters.
        fits = pd.DataFrame(usual | dict(runs))[wanted.index].eq(wanted).all(axis=1)
        own = runs[fits].assign(case=case)
        found.append(_told_apart(own) if len(own) else own)
    return pd.concat(found, ignore_index=True)


def _told_apart(runs: pd.DataFrame) -> pd.DataFrame:
    runs, keys = repeats.by_condition(repeats.checked(runs, "accuracy"), "accuracy")
    for key in keys:
        runs["case"] += f", {key}=" + runs[key].map(str)
    return runs.assign(label=repeats.names(runs))


def over_seeds(runs: pd.DataFrame) -> pd.DataFrame:
    """Mean ± deviation, with a column for each case and the methods from the best down."""

    def cell(values: pd.Series) -> str:
        spread = f" ± {values.std():.1f}" if len(values) > 1 else " (one seed)"
        return f"{values.mean():.2f}{spread}"

    cases = runs.case.unique()
    table = runs.groupby(["label", "case"]).accuracy.agg(cell).unstack()[cases]
    first = runs[runs.case == cases[0]].groupby("label").accuracy.mean().reindex(table.index)
    order = first.round(2).sort_values(ascending=False, kind="stable").index
    return table.loc[order].fillna("not run").rename_axis(index=None, columns=None)


def stored_table(dataset: str, on_blocks: bool = False) -> pd.DataFrame:
    """Final accuracy at each α, and the forgetting and the bytes at the first."""
    given = {"dataset": dataset, "on_blocks": on_blocks}
    runs = stored_cases({f"α = {alpha}": given | {"alpha": alpha} for alpha in ALPHAS})
    usual = runs[runs.alpha == ALPHAS[0]].groupby("label")
    table = over_seeds(runs)
    table["forgetting"] = usual.forgetting.mean().round(1)
    table["sent (MB)"] = (usual.bytes_sent.mean() / 1e6).map("{:,.1f}".format)
    return table

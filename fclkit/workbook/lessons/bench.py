"""The scenario of 14_bench, and our stored runs of it."""

from functools import cache
from types import SimpleNamespace
from typing import Any

import pandas as pd

import fclkit
from fclkit.errors import FclkitError
from fclkit.reporting import notebooks, records
from fclkit.reporting.parameters import DEFAULTS
from fclkit.scenario import Scenario, incremental
from fclkit.scenario.clients import ClientOptions, awkward
from fclkit.workbook.lessons import experiments

FOLDER = notebooks.COMMITTED / "bench"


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
    """The results at α = 0.5 and seed 0, by their dataset's title."""
    found = {}
    for path in sorted(FOLDER.glob(f"*alpha=0.5_*seed=0*/{records.RESULT}")):
        record = records.read(path)
        name, cut = record["data"]["name"], record["data"].get("slice")
        found[f"{name} ({cut})" if cut else name] = record["results"]
    return found


@cache
def stored_runs() -> pd.DataFrame:
    return fclkit.results(FOLDER)


def stored_table(dataset: str) -> pd.DataFrame:
    """Final accuracy at each α, as mean ± deviation over the seeds, and the bytes at α = 0.5."""

    def cell(values: pd.Series) -> str:
        spread = f" ± {values.std():.1f}" if len(values) > 1 else " (one seed)"
        return f"{values.mean():.2f}{spread}"

    runs = stored_runs()[lambda frame: frame.dataset == dataset]
    usual = (
        runs[runs.alpha == 0.5].groupby("label")[["accuracy", "forgetting", "bytes_sent"]].mean()
    )
    table = runs.groupby(["label", "alpha"]).accuracy.agg(cell).unstack(fill_value="not run")
    table = table.iloc[:, ::-1].rename(columns="α = {:g}".format)
    table["forgetting"] = usual.forgetting.round(1)
    table["sent (MB)"] = (usual.bytes_sent / 1e6).map("{:,.1f}".format)
    order = usual.accuracy.round(2).sort_values(ascending=False, kind="stable").index
    return table.loc[order].rename_axis(index=None, columns=None)

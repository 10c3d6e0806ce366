"""The stored results that count as evidence, as tables of splits by methods."""

from typing import Any

import numpy as np
import pandas as pd

from fclkit.fedae import published
from fclkit.workbook.paper import grid, stored


class Evidence:
    """The two papers' part of the grid under `folder`, which by default is the committed one."""

    def __init__(self, folder: str | None = None) -> None:
        self.cells = [cell for cell in grid.cells() if cell.experiment in ("afcl", "fedae")]
        everything = stored.evidence(folder)
        self.found = {cell: everything[cell] for cell in self.cells if cell in everything}
        measured = {cell: _measures(by_task) for cell, by_task in self.found.items()}
        self.runs = pd.DataFrame(vars(cell) | measured.get(cell, {}) for cell in self.cells)

    def by_method(self, measure: str, query: str) -> pd.DataFrame:
        """A row for each split and a column for each method. What has not been run is NaN."""
        chosen = self.runs.query(query).set_index(["dataset", "seed", "alpha", "tasks", "method"])
        return chosen.reindex(columns=[measure])[measure].unstack("method")

    def counts(self) -> pd.DataFrame:
        marked = self.runs.assign(done=[cell in self.found for cell in self.cells])
        done = marked.groupby(["experiment", "dataset", "part"], sort=False)["done"]
        return done.agg(lambda own: f"{own.sum()} of {len(own)}").unstack(
            fill_value="–", sort=False
        )


def _measures(by_task: pd.DataFrame) -> dict[str, Any]:
    """The numbers that the claims need, from one method's stored result."""
    last = by_task.iloc[-1]
    row = {"pooled": last.accuracy, "runtime": last.runtime_s}
    row |= {"features": last.result["environment"].get("data")}
    row |= {"machine": f"{last.hardware} {last.device} {last.threads}"}
    if last.evaluation == "afcl":
        row["average"] = last.average_accuracy
        return row | {"weight_error": last.result.get("weight_error")}
    for space in ("task_aware", "all_seen"):
        table5, table6, table7 = (by_task[f"{space}.{n}"].values for n in published.FEDAE_TABLES)
        row |= {f"fusion_{space}": np.mean(table6 - table5)}
        row |= {f"first_{space}": table7[0], f"last_{space}": table7[-1]}
    return row


def mean_of_method(table: Any) -> Any:
    """Each method's mean on a dataset, in the place of each of its runs."""
    return table * 0 + table.groupby("dataset").transform("mean")


def each_method(table: pd.DataFrame, form: str = "+.1f") -> str:
    return ", ".join(f"{name} {value:{form}}" for name, value in table.mean().dropna().items())

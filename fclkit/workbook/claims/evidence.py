"""The stored results that count as evidence, as tables of splits by methods."""

from typing import Any

import numpy as np
import pandas as pd

from fclkit.fedae import published
from fclkit.reporting import collect
from fclkit.workbook.paper import grid, stored


class Evidence:
    """The two papers' part of the grid in a folder or a frame, by default the committed one."""

    def __init__(self, source: str | pd.DataFrame | None = None) -> None:
        self.cells = [cell for cell in grid.cells() if cell.experiment in ("afcl", "fedae")]
        frame = stored.on_whole_data(
            source if isinstance(source, pd.DataFrame) else stored.read(source)
        )
        places = stored.places(frame, self.cells)
        last = frame.iloc[[rows.stop - 1 for rows in places.values()]].itertuples()
        self.found: dict[grid.Cell, Any] = dict(zip(places, last, strict=True))
        measured = {cell: measures(run) for cell, run in self.found.items()}
        self.runs = pd.DataFrame(vars(cell) | measured.get(cell, {}) for cell in self.cells)
        self.by_the_authors = [
            run
            for run in (collect.last_task(frame).itertuples() if len(frame) else ())
            if (run.method, run.dataset) == ("fedae", "cifar100")
            and run.by_authors
            and not (run.slice or run.validation)
        ]
        self._chosen: dict[str, pd.DataFrame] = {}

    def by_method(self, measure: str, query: str) -> pd.DataFrame:
        """A row for each split and a column for each method. What has not been run is NaN."""
        if query not in self._chosen:
            split = ["dataset", "seed", "alpha", "tasks"]
            self._chosen[query] = self.runs.query(query).set_index([*split, "method"])
        return self._chosen[query].reindex(columns=[measure])[measure].unstack("method")

    def counts(self) -> pd.DataFrame:
        marked = self.runs.assign(done=[cell in self.found for cell in self.cells])
        done = marked.groupby(["experiment", "dataset", "part"], sort=False)["done"]
        return done.agg(lambda own: f"{own.sum()} of {len(own)}").unstack(
            fill_value="–", sort=False
        )


def measures(last: Any) -> dict[str, Any]:
    """The numbers that the claims need, from one method's stored result."""
    row = {"pooled": last.accuracy, "runtime": last.runtime_s}
    row |= {"features": last.result["environment"].get("data")}
    row |= {"machine": f"{last.hardware} {last.device} {last.threads}"}
    if last.evaluation == "afcl":
        row["average"] = last.average_accuracy
        return row | {"weight_error": last.result.get("weight_error")}
    for space in ("task_aware", "all_seen"):
        table5, table6, table7 = (
            np.array(last.result[space][n], float) for n in published.FEDAE_TABLES
        )
        row |= {f"fusion_{space}": np.mean(table6 - table5)}
        row |= {f"first_{space}": table7[0], f"last_{space}": table7[-1]}
    return row


def mean_of_method(table: Any) -> Any:
    """Each method's mean on a dataset, in the place of each of its runs."""
    return table * 0 + table.groupby("dataset").transform("mean")


def each_method(table: pd.DataFrame, form: str = "+.1f") -> str:
    return ", ".join(f"{name} {value:{form}}" for name, value in table.mean().dropna().items())

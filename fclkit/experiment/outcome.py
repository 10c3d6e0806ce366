"""What `fclkit.run` returns, and how it shows itself."""

import html
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fclkit._utils.escaping import markdown_text
from fclkit._utils.wording import SOURCES, listing, machine
from fclkit.experiment.evaluation import NO_CLASS
from fclkit.experiment.loop import Log
from fclkit.metrics.balance import is_uneven
from fclkit.scenario import Scenario


@dataclass(repr=False)
class Run:
    """What `fclkit.run` returns. Each dict is by method.

    Attributes
    ----------
    scenario : Scenario
        What the methods ran on.
    budget : {"quick", "full", "custom"}
        The name of its rounds and epochs.
    results : dict of dict
        Metrics, costs and settings, as in result.json.
    predictions : dict of ndarray
        The final global model's label for each test row, or None where it knows no class.
    weights : dict of ndarray
        The (classes, features) weights of the closed-form methods.
    models : dict
        The methods themselves, if they were trained now and did not come from the cache.
    search_s : dict of float
        The seconds spent on choosing settings, which are in no runtime. `results` has the trials.

    Examples
    --------
    >>> import fclkit
    >>> run = fclkit.run(fclkit.Scenario.si_blurry(fclkit.load("digits")), ["afcl", "ncm"])
    >>> run.table().index.tolist()
    ['AFCL', 'Nearest class mean']
    >>> run.weights["afcl"].shape
    (10, 64)
    """

    scenario: Scenario
    budget: str
    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    predictions: dict[str, np.ndarray] = field(default_factory=dict)
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    models: dict[str, Any] = field(default_factory=dict)
    search_s: dict[str, float] = field(default_factory=dict)

    def add(self, name: str, result: dict[str, Any], log: Log, model: Any) -> None:
        self.results[name] = result
        codes = log.predictions.numpy()
        labels = self.scenario.data.classes[codes]
        if (codes == NO_CLASS).any():
            labels = labels.astype(object)
            labels[codes == NO_CLASS] = None
        self.predictions[name] = labels
        if log.weights is not None:
            self.weights[name] = log.weights.numpy()
        if model is not None:
            self.models[name] = model

    @property
    def cached(self) -> list[str]:
        """The methods whose results came from the cache."""
        return [name for name in self.results if name not in self.models]

    def table(self) -> pd.DataFrame:
        """Accuracies in percent, with the budget that gave them.

        Where the classes are uneven, the balanced accuracy comes first.
        """
        rows = {}
        for result in self.results.values():
            row = {"balanced accuracy": result["balanced_accuracy"]} if is_uneven(result) else {}
            row |= {
                metric.column: metric.summary(metric.read(result))
                if metric.shape == "curve"
                else metric.read(result)
                for metric in self.scenario.evaluation.metrics
                if metric.column
            }
            numbers = {key: np.nan if value is None else value for key, value in row.items()}
            rows[result["label"]] = numbers | {"budget": describe_budget(result["budget"])}
        return self._headed(pd.DataFrame.from_dict(rows, orient="index").round(2))

    def costs(self) -> pd.DataFrame:
        """Training time, and what the clients and the server send and store in all."""
        rows = {
            result["label"]: {
                "runtime (s)": round(result["runtime_s"], 2),
                "sent (MB)": round(result["bytes_sent"] / 1e6, 2),
                "received (MB)": round((result["bytes_received"] or np.nan) / 1e6, 2),
                "sends": result["sends"],
                "stored (MB)": round((result["bytes_stored"] or np.nan) / 1e6, 2),
                "keeps": result["keeps"],
            }
            for result in self.results.values()
        }
        table = self._headed(pd.DataFrame.from_dict(rows, orient="index"))
        machines = [_machine(result) for result in self.results.values()]
        return table.assign(**{"timed on": machines}) if len(set(machines)) > 1 else table

    def settings(self) -> pd.DataFrame:
        """Every setting in force, and where its value comes from."""
        rows = [
            (result["label"], name, str(value), SOURCES[result["setting_sources"][name]])
            for result in self.results.values()
            for name, value in result["settings"].items()
        ]
        columns = ["method", "setting", "value", "source"]
        return pd.DataFrame(rows, columns=columns).set_index(columns[:2])

    def provenance(self) -> str:
        """A paragraph of Markdown: the data, the backbone, the hardware and the cache."""
        data = self.scenario.data
        machines = dict.fromkeys(map(_machine, self.results.values()))
        sentences = [f"Data: {data.name}, with {data.backbone} as the backbone."]
        if data.backbone_s:
            sentences.append(f"Extraction took {data.backbone_s:,.0f} s, in no method's runtime.")
        sentences += [*data.notes, *self.remarks(), f"Trained on: {'; '.join(machines)}."]
        sentences.append(f"From the cache: {', '.join(self.cached) or 'nothing'}.")
        return markdown_text(" ".join(sentences))

    def remarks(self) -> list[str]:
        """What a reader of the table must know about the split, the classes and the settings."""
        said = list(self.scenario.notes)
        if uneven := next(filter(is_uneven, self.results.values()), None):
            sizes = [size for size in uneven["class_rows"] if size]
            said.append(
                f"The classes are uneven, with {min(sizes):,} to {max(sizes):,} test rows each, so "
                "go by the balanced accuracy."
            )
        for result in self.results.values():
            if never := result["never_predicted"]:
                classes = "the class" if len(never) == 1 else f"{len(never)} classes:"
                said.append(f"{result['label']} never predicts {classes} {listing(never, 8)}.")
        for result in self.results.values():
            if search := result.get("search"):
                tuned = [k for k, source in result["setting_sources"].items() if source == "tuned"]
                chosen = ", ".join(f"{name}={result['settings'][name]}" for name in tuned)
                said.append(
                    f"{result['label']} chose {chosen} in {len(search['trials'])} trials on "
                    f"{search['rows']:,} held-out training rows, outside its runtime."
                )
        return said

    def _headed(self, table: pd.DataFrame) -> pd.DataFrame:
        """A slice is named in the table itself, so that no copy of it passes for the whole."""
        data = self.scenario.data
        return table.rename_axis(data.title) if data.slice else table

    def _summary(self) -> pd.DataFrame:
        return self.table().join(self.costs().drop(columns=["sends", "keeps"]))

    def __repr__(self) -> str:
        return "\n".join([self._summary().to_string(na_rep="–"), *self.remarks()])

    def _repr_html_(self) -> str:
        remarks = "<br>".join(map(html.escape, self.remarks()))
        return self._summary().to_html(na_rep="–") + (f"<p>{remarks}</p>" if remarks else "")


def describe_budget(budget: dict[str, Any]) -> str:
    if budget["epochs"] is None:
        return "one shot"
    return f"{budget['name']}: {budget['rounds']} rounds × {budget['epochs']} epochs"


def _machine(result: dict[str, Any]) -> str:
    return machine(*(result["environment"][key] for key in ("hardware", "device", "threads")))

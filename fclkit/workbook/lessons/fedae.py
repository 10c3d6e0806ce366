"""The run of 08_fedae, and its tables beside the paper's."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from IPython.display import display

import fclkit
from fclkit import catalog, workbook
from fclkit.fedae import published
from fclkit.scenario import Scenario
from fclkit.workbook.lessons import experiments, figures
from fclkit.workbook.paper import authors, grid

SPACES = {"task_aware": "task-aware", "all_seen": "all seen"}
TITLES = {
    "local_current": "Table 5: local, current task",
    "global_current": "Table 6: global, current task",
    "local_first": "Table 7: local, first task",
}
FUSION, FIRST = "Table 6 − Table 5", "change in Table 7"
Tables = Mapping[str, Any]  # by the keys of TITLES


def patterns(tables: Tables) -> dict[str, float]:
    """The two differences that carry the paper's claims."""
    return {
        FUSION: np.mean(tables["global_current"]) - np.mean(tables["local_current"]),
        FIRST: tables["local_first"][-1] - tables["local_first"][0],
    }


class Experiment:
    """It trains the methods that the notebook's parameters `p` ask for."""

    def __init__(self, p: SimpleNamespace) -> None:
        self.p, self.switches = p, authors.chosen(p)
        blocks = p.blocks or catalog.takes_blocks(p.methods)
        self.load = cache(partial(workbook.load, p, blocks=blocks))
        self.scenario = self.switches.scenario(p, self.load)
        self.data = data = self.scenario.data
        usual = ["fedae", "afcl", "ncm", "lda"]
        if p.protocol == "authors" and not p.model:
            usual = ["fedae", "afcl", *grid.PAPER_FORMS]
        elif p.dataset == "digits" or p.model:
            usual = ["fedae", "afcl", *grid.BASELINES, "ncm", "lda", "central"]
        methods, self.settings = p.methods or usual, dict(p.settings or {})
        if "fedae" in methods:
            self.settings["fedae"] = self.switches.settings(self.settings.get("fedae"))
        own = {"settings": self.settings, "model": p.model, "gamma": p.gamma}
        self.run = fclkit.run(self.scenario, methods, **own, **experiments.how(p))
        self.results = self.run.results
        self.has_paper = data.title.startswith("cifar100") and len(data.classes) == 100
        self.has_paper &= not data.slice

    def opening(self, tasks: int) -> Scenario:
        whole = self.scenario
        return replace(whole, train=whole.train[:tasks], test=whole.test[:tasks])

    def draw(self, space: str) -> None:
        metrics = {
            title.replace(": ", f", {SPACES[space]}:\n"): partial(_read, space, table)
            for table, title in TITLES.items()
        }
        figures.curves(self.results, metrics, y=f"{SPACES[space]} accuracy (%)")

    def draw_retention(self) -> None:
        ratios = {
            f"{key.upper()}, all seen": partial(_read, "all_seen", key) for key in ("krs", "krt")
        }
        figures.curves(self.results, {"global accuracy (%)": "global_accuracy", **ratios})

    def sources(self, name: str) -> dict[str, Tables]:
        """A method's three tables: ours in each label space, and the paper's."""
        ours = self.results.get(name)
        found = {words: ours[space] for space, words in SPACES.items()} if ours else {}
        cited = name.removesuffix("-paper")
        if self.has_paper and cited in published.FEDAE_TABLES["local_first"]:
            found["paper"] = {table: rows[cited] for table, rows in published.FEDAE_TABLES.items()}
        return found

    def _side_by_side(self, cells: Callable[[Tables], Iterable[tuple[Any, float]]]) -> pd.DataFrame:
        labels = {name: result["label"] for name, result in self.results.items()}
        for name in published.FEDAE_TABLES["local_first"] if self.has_paper else ():
            if f"{name}-paper" not in labels:
                label = catalog.METHODS[name].label.removesuffix(" (features)")
                labels.setdefault(name, f"{label} (not run)")
        rows = {
            label: {
                (source, key): value
                for source, tables in self.sources(name).items()
                for key, value in cells(tables)
            }
            for name, label in labels.items()
        }
        frame = pd.DataFrame.from_dict(rows, orient="index", dtype=float).reindex(list(rows))
        frame.index.name = self.data.title if self.data.slice else None
        return frame.map(lambda value: "–" if np.isnan(value) else f"{value:.1f}")

    def show_tables(self) -> None:
        if self.has_paper:
            workbook.say(
                f"The paper's cells are from {published.FEDAE_SOURCE}. Ours are one seed. The "
                "levels depend on the features, so they compare only under `protocol=authors`."
            )
        for table, title in TITLES.items():
            workbook.say(f"**{title}**")
            frame = self._side_by_side(lambda own, key=table: enumerate(own[key], 1))  # type: ignore[misc]
            display(frame.rename_axis(columns=[None, "after task"]))

    def differences(self) -> pd.DataFrame:
        both = self._side_by_side(lambda tables: patterns(tables).items())
        return both.swaplevel(axis=1)[[FUSION, FIRST]]

    def check_first_task(self) -> None:
        """If no client meets a first-task class again, FedAE's task-aware Table 7 is flat."""
        data, scenario, switches = self.data, self.scenario, self.switches
        held = [[set(data.train_y[rows]) for rows in task] for task in scenario.train]
        tested = [set(data.test_y[rows]) for rows in scenario.test[0]]
        learned_once = self.p.participation == 1 and all(
            classes <= held[0][client] and not any(classes & task[client] for task in held[1:])
            for client, classes in enumerate(tested)
        )
        if not learned_once:
            workbook.say("Here a client can meet a first-task class again, so the row can move.")
        elif "fedae" in self.results and switches.personalize and switches.score != "draw":
            workbook.say("In this scenario no client meets a first-task class again.")
            spread = np.ptp(self.results["fedae"]["task_aware"]["local_first"])
            workbook.check("range of FedAE's task-aware Table 7, in points", spread, below=0.2)


def _read(space: str, key: str, result: Mapping[str, Any]) -> list[float | None]:
    return result[space][key]

"""FedAE's experiment as its authors' code runs it, and the steps from there to ours."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any, Literal

import numpy as np
import pandas as pd

from fclkit._utils import devices
from fclkit.data.dataset import Dataset
from fclkit.experiment.running import named_budget, run
from fclkit.fedae import published
from fclkit.reporting import notebooks, records
from fclkit.scenario import Scenario
from fclkit.workbook.paper.extractor import extracted

Extractor = Literal["frozen", "scratch"]
LocalTest = Literal["test", "training"]
Load = Callable[..., Dataset]  # the notebook's dataset, given further keywords of `fclkit.load`

TRAINING_SHARE = 0.7
# The extractor's (epochs, pixels a side). The authors' take a CPU about a day.
ON_A_CARD, ON_A_CPU, QUICK = (500, 32), (30, 16), (2, 8)


@dataclass(frozen=True)
class Protocol:
    """The switches in which the two protocols may differ. The defaults are ours."""

    extractor: Extractor = "frozen"
    local_test: LocalTest = "test"
    overlap: bool = True
    score: str | None = None
    scaling: str = "logistic"
    personalize: bool = True
    latents: str | None = None

    def settings(self, given: dict[str, Any] | None) -> dict[str, Any]:
        """FedAE's `given` settings, and those of these switches that are not ours."""
        names = ("score", "scaling", "personalize", "latents")
        own = {name: getattr(self, name) for name in names}
        kept = {name: value for name, value in (given or {}).items() if name not in own}
        return kept | {name: value for name, value in own.items() if value != getattr(OURS, name)}

    def scenario(self, p: Any, load: Load) -> Scenario:
        """The split that the parameters `p` of 08_fedae ask for."""
        epochs, side = _extractor_budget(p)
        if chosen(p).extractor == "scratch":  # then these two are the extractor's alone
            load = partial(load, size=None, precision="float32")
        data = load(backbone="pixels", size=side) if self.extractor == "scratch" else load()
        if p.evaluate == "validation":
            data = data.validation()
        if self.extractor == "scratch":
            data = extracted(data, epochs, p.device, p.precision or "float32")
        scenario = Scenario.private_classes(
            data, p.tasks, p.clients, p.alpha, p.floor, self.overlap, p.public, p.per_task, p.seed
        )
        return tested_on_own_rows(scenario) if self.local_test == "training" else scenario


OURS = Protocol()
AUTHORS = Protocol(extractor="scratch", local_test="training", score="draw", scaling="none")
# Here the authors' code contradicts their supplement, which both protocols follow.
CODE_DEFAULTS = {"personalize": False, "latents": "uniform"}

# Each step's words, its switch, and whether the next step goes on from it.
STEPS: list[tuple[str, dict[str, Any], bool]] = [
    ("the authors' protocol", {}, True),
    ("aside: replace, in place of distillation", {"personalize": False}, False),
    ("aside: pseudo-samples from uniform latents", {"latents": "uniform"}, False),
    ("aside: no overlap between clients", {"overlap": False}, False),
    ("tested on test rows", {"local_test": "test"}, True),
    ("scored at the latent mean", {"score": None}, True),
    ("features scaled", {"scaling": "logistic"}, True),
    ("a frozen backbone, which makes it ours", {"extractor": "frozen"}, True),
]


def chosen(p: Any) -> Protocol:
    """The protocol that `p` names, with the switches that it sets."""
    switches = {"extractor": p.extractor, "local_test": p.local_test, "overlap": p.overlap}
    switches |= (p.settings or {}).get("fedae", {})
    given = {name: value for name in vars(OURS) if (value := switches.get(name)) is not None}
    return replace(AUTHORS if p.protocol == "authors" else OURS, **given)


def _extractor_budget(p: Any) -> tuple[int, int]:
    full = ON_A_CPU if devices.resolve(p.device).type == "cpu" else ON_A_CARD
    epochs, side = QUICK if named_budget(p.budget, p.dataset) == "quick" else full
    return p.extractor_epochs or epochs, p.size or side


def tested_on_own_rows(scenario: Scenario) -> Scenario:
    """Each client sets 30% of each task's rows aside. Those take the place of the test part."""
    data, generator = scenario.data, np.random.default_rng(scenario.seed)
    cuts = [
        [np.split(generator.permutation(rows), [int(TRAINING_SHARE * len(rows))]) for rows in task]
        for task in scenario.train
    ]
    held = np.unique(np.concatenate([aside for task in cuts for _, aside in task]))
    images = data.train_images
    tested = replace(
        data,
        test_x=data.train_x[held],
        test_y=data.train_y[held],
        test_task=None if data.train_task is None else data.train_task[held],
        test_blocks=None if data.train_blocks is None else data.train_blocks[held],
        test_images=None if images is None else [images[row] for row in held],
    )
    train = [[np.sort(kept) for kept, _ in task] for task in cuts]
    leaked = np.isin(held, np.concatenate([rows for task in train for rows in task])).mean()
    note = (
        f"Each client is tested on {1 - TRAINING_SHARE:.0%} of its own rows, and the pooled "
        f"accuracy is on all of those. Some client trains on {leaked:.0%} of them."
    )
    test = [[np.searchsorted(held, np.sort(aside)) for _, aside in task] for task in cuts]
    return replace(scenario, data=tested, train=train, test=test, notes=(*scenario.notes, note))


def ladder(p: Any, load: Load, top: dict[str, Any], **how: Any) -> list[dict[str, Any]]:
    """FedAE's task-aware Tables 5 and 6 at each step, on the first `p.ladder` tasks.

    `top` is FedAE's result under the protocol that `p` asks for, where the ladder starts.
    """
    rows: list[dict[str, Any]] = []
    last, given, result = chosen(p), (p.settings or {}).get("fedae"), top
    for words, switch, goes_on in STEPS:
        protocol = replace(last, **switch)
        if rows and protocol == last:  # the user has thrown this switch already
            continue
        whole = protocol.scenario(p, load)
        opening = replace(whole, train=whole.train[: p.ladder], test=whole.test[: p.ladder])
        if rows:
            settings = {"fedae": protocol.settings(given)}
            result = run(opening, "fedae", settings=settings, **how).results["fedae"]
        names = ("local_current", "global_current")
        means = {name: fmean(result["task_aware"][name][: p.ladder]) for name in names}
        tested = sum(len(own) for task in opening.test for own in task)
        rows.append({"step": words, "tasks": opening.tasks, "test_rows": tested, **means})
        last = protocol if goes_on else last
    return rows


def beside_the_paper(results: dict[str, Any]) -> pd.DataFrame:
    """Tables 5 to 7 by task, in the label space that the authors' code seems to give a method."""
    rows = {}
    for table, cited in published.FEDAE_TABLES.items():
        title = f"Table {published.FEDAE_TABLE_NUMBERS[table]}"
        for name, result in results.items():
            if cells := cited.get(name.removesuffix("-paper")):
                ours = result["task_aware" if name == "fedae" else "all_seen"][table]
                rows[title, result["label"]] = [*ours, fmean(ours), *cells, fmean(cells)]
    columns = pd.MultiIndex.from_product([["ours", "the paper's"], [1, 2, 3, 4, 5, "mean"]])
    return pd.DataFrame(rows, index=columns).T


def committed(**settings: Any) -> dict[str, Any]:
    """The result.json of our run of the authors' protocol on CIFAR-100 with FedAE's `settings`."""
    paths = (notebooks.COMMITTED / "fedae").glob(f"cifar100_*/{records.RESULT}")
    return next(
        run
        for run in map(records.read, paths)
        if run["parameters"].get("protocol") == "authors"
        and (run["parameters"].get("settings") or {}).get("fedae", {}) == settings
    )

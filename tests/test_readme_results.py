"""Each figure under the README's "Results" is that of a committed file."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from fclkit.fedae import published
from fclkit.paper import authors, stored
from fclkit.paper.published import CLAIMS
from fclkit.paper.published import stored as published_rows

ROOT = Path(__file__).parents[1]
FIGURE = re.compile(r"(?<![\w.-])\d[\d,]*(?:\.\d+)?(?:e-\d+)?")
BASELINES = ["glfc", "fedspace", "fedprox", "fedavg", "ewc"]
ROWS = [
    "afcl-plus",
    "lda",
    "afcl",
    "fedae",
    *BASELINES,
    *(f"{b}-paper" for b in BASELINES),
    "central",
]
TABLES = {"afcl": ["cifar100", "tiny-imagenet"], "fedae": ["cifar100", "cifar10", "mnist"]}
RUNS = {"afcl": 12, "fedae": 3}


@pytest.fixture(scope="module")
def quoted():
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    section = text.partition("## Results\n")[2].partition("\n## ")[0]
    return FIGURE.findall(re.sub(r"\d+_\w+", "", section))  # without the names of notebooks


@pytest.fixture(scope="module")
def runs():
    found = stored.evidence()

    def of(experiment, method, dataset="cifar100"):
        wanted = experiment, dataset, method, "features"
        return [
            entry
            for cell, entry in found.items()
            if (cell.experiment, cell.dataset, cell.method, cell.part) == wanted
        ]

    return of


def span(values, form=".1f"):
    """The least and the greatest value, or one if they print alike."""
    return list(dict.fromkeys(f"{value:{form}}" for value in (min(values), max(values))))


def totals(entries, name="accuracy"):
    return [entry[name].iloc[-1] for entry in entries]


def others():
    for row in filter(None, map(published_rows().get, CLAIMS)):
        yield from (str(row["published"]), f"{row['ours']:.2f}")


def tables(runs):
    for experiment, datasets in TABLES.items():
        for method, dataset in product(ROWS, datasets):
            if not (entries := runs(experiment, method, dataset)):
                continue
            assert len(entries) == RUNS[experiment]
            yield f"{np.mean(totals(entries)):.1f}"
            yield f"{np.std(totals(entries), ddof=1):.1f}"
            if experiment == "afcl":
                yield f"{np.mean(totals(entries, 'bytes_sent')) / 1e6:,.0f}"


def invariance(runs):
    for method in ("afcl", "afcl-recursive"):
        entries = [entry for dataset in TABLES["afcl"] for entry in runs("afcl", method, dataset)]
        worst = max(entry.result.iloc[-1]["weight_error"] for entry in entries)
        yield f"1e{np.ceil(np.log10(worst)):.0f}"
    yield from span(totals(runs("afcl", "afcl"), "average_accuracy"), ".2f")
    uneven = totals(runs("fedae", "afcl", "cifar10"), "result")
    yield f"{np.mean([one['accuracy_if_balanced'] - one['accuracy'] for one in uneven]):.1f}"


def fedae(runs):
    def curve(name, method="fedae"):
        return np.mean([entry[name] for entry in runs("fedae", method)], axis=0)

    local = curve("task_aware.local_current")
    cited = {name: np.mean(rows["fedae"]) for name, rows in published.FEDAE_TABLES.items()}
    assert np.ptp(curve("task_aware.local_first")) < 0.05
    yield f"{local.mean():.1f}"
    for method in ("fedae", "central", "fedavg-paper"):
        first = curve("all_seen.local_first", method)
        yield f"{first[0] - first[-1]:.1f}"
    yield f"{(local - curve('task_aware.global_current')).mean():.1f}"
    yield f"{cited['global_current'] - cited['local_current']:.1f}"
    theirs = authors.committed()["results"]["fedae"]["task_aware"]
    yield f"{np.mean(theirs['local_current']) - np.mean(theirs['global_current']):.1f}"
    yield from (f"{np.mean(theirs['local_current']):.1f}", f"{cited['local_current']:.1f}")


def speed():
    page = (ROOT / "docs/speed.md").read_text(encoding="utf-8")
    for row in ("AFL's code, fed as", "training, ms a step"):
        (ratio,) = re.findall(rf"^\| {row}.* ([\d.]+) × \|$", page, flags=re.MULTILINE)
        yield ratio


def test_they_are_the_committed_ones_and_there_are_no_others(quoted, runs):
    assert quoted == [*others(), *tables(runs), *invariance(runs), *fedae(runs), *speed()]

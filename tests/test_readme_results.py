"""Each figure under the README's "Results" is that of a committed file."""

import re
from pathlib import Path

import numpy as np
import pytest

from fclkit.fedae import published
from fclkit.workbook.paper import stored
from fclkit.workbook.paper.published import stored as published_rows

ROOT = Path(__file__).parents[1]
FIGURE = re.compile(r"(?<![\w.-])\d[\d,]*(?:\.\d+)?(?:e-\d+)?")
ALPHA = 0.5
ROWS = ["afcl-compact", "afcl", "glfc", "fedncm", "fedavg"]


@pytest.fixture(scope="module")
def runs():
    found = stored.evidence()

    def of(experiment, method, alpha=None):
        wanted = experiment, "cifar100", method, "features"
        return [
            entry
            for cell, entry in found.items()
            if (cell.experiment, cell.dataset, cell.method, cell.part) == wanted
            and alpha in (None, cell.alpha)
        ]

    return of


def totals(entries, name="accuracy"):
    return [entry[name].iloc[-1] for entry in entries]


def benchmark(runs):
    yield str(ALPHA)
    for method in ROWS:
        entries = runs("bench", method, ALPHA)
        assert len(entries) == 3
        yield f"{np.mean(totals(entries)):.1f}"
        yield f"{np.std(totals(entries), ddof=1):.1f}"
        yield f"{np.mean(totals(entries, 'bytes_sent')) / 1e6:,.0f}"
    yield "0.05"
    for method in ("afcl", "glfc", "fedavg"):
        yield f"{np.mean(totals(runs('bench', method, 0.05))):.1f}"


def others():
    rows = published_rows()
    yield from (f"{rows['afl/cifar100'][whose]:.2f}" for whose in ("published", "ours"))
    near = [abs(row["ours"] - row["published"]) <= row["tolerance"] for row in rows.values()]
    yield from (str(len(near)), str(sum(near)))


def afcl(runs):
    worst = max(result["weight_error"] for result in totals(runs("afcl", "afcl"), "result"))
    yield f"1e{np.ceil(np.log10(worst)):.0f}"
    for method in ("afcl", "glfc", "glfc-paper"):
        yield f"{np.mean(totals(runs('afcl', method))):.1f}"


def fedae(runs):
    def curve(name, method="fedae"):
        return np.mean([entry[name] for entry in runs("fedae", method)], axis=0)

    assert np.ptp(curve("task_aware.local_first")) < 0.05
    for method in ("fedae", "central"):
        first = curve("all_seen.local_first", method)
        yield f"{first[0] - first[-1]:.1f}"
    cited = {name: np.mean(rows["fedae"]) for name, rows in published.FEDAE_TABLES.items()}
    yield f"{cited['global_current'] - cited['local_current']:.1f}"
    yield f"{(curve('task_aware.local_current') - curve('task_aware.global_current')).mean():.1f}"


def test_they_are_the_committed_ones_and_there_are_no_others(runs):
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    quoted = FIGURE.findall(text.partition("## Results\n")[2].partition("\n## ")[0])
    assert quoted == [*benchmark(runs), *others(), *afcl(runs), *fedae(runs)]


def test_afcl_ends_at_one_accuracy_in_both_scenarios_at_every_alpha(runs):
    benchmark = totals(runs("bench", "afcl"))
    assert len(benchmark) == 9
    assert set(benchmark) == set(totals(runs("afcl", "afcl")))

"""Each figure under the README's "Results" is that of a committed file."""

import re
from pathlib import Path

import numpy as np
import pytest

from fclkit.fedae import published
from fclkit.workbook.lessons import bench
from fclkit.workbook.paper import authors, stored
from fclkit.workbook.paper.published import stored as published_rows

ROOT = Path(__file__).parents[1]
FIGURE = re.compile(r"(?<![\w.-])\d[\d,]*(?:\.\d+)?(?:e-\d+)?")
ALPHAS = 0.5, 0.05
ROWS = ["fecam", "ranpac", "glfc", "stsa", "gh-lda", "fed3r", "afcl", "fedcof", "fedavg"]
ON_BLOCKS = ["afcl-compact", "fecam", "gh-lda", "fed3r", "glfc", "afcl"]


@pytest.fixture(scope="module")
def runs():
    found = stored.evidence()

    def of(experiment, method):
        wanted = experiment, "cifar100", method, "features"
        return [
            entry
            for cell, entry in found.items()
            if (cell.experiment, cell.dataset, cell.method, cell.part) == wanted
        ]

    return of


def totals(entries, name="accuracy"):
    return [entry[name].iloc[-1] for entry in entries]


def row(on_blocks, method, alphas):
    cases = {alpha: {"dataset": "cifar100", "alpha": alpha} for alpha in alphas}
    found = bench.stored_cases({k: case | {"on_blocks": on_blocks} for k, case in cases.items()})
    by_alpha = [found[(found.method == method) & (found.alpha == alpha)] for alpha in alphas]
    for own in by_alpha:
        assert len(own) == (1 if on_blocks and method == "fecam" else 3)
        yield f"{own.accuracy.mean():.1f}"
        yield from [f"{own.accuracy.std():.1f}"] * (len(own) > 1)
    for way in ("bytes_sent", "bytes_received"):
        yield f"{by_alpha[0][way].mean() / 1e6:,.0f}"


def benchmark():
    yield from map(str, ALPHAS)
    for method in ROWS:
        yield from ["2,000"] * (method == "ranpac")
        yield from row(False, method, ALPHAS)
    yield from map(str, ALPHAS)
    for method in ON_BLOCKS:
        yield from row(True, method, ALPHAS)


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
    for settings in ({}, authors.CODE_DEFAULTS):
        tables = authors.committed(**settings)["results"]["fedae"]["task_aware"]
        yield f"{np.mean(tables['global_current']) - np.mean(tables['local_current']):.1f}"


def test_they_are_the_committed_ones_and_there_are_no_others(runs):
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    quoted = FIGURE.findall(text.partition("## Results\n")[2].partition("\n## ")[0])
    assert quoted == [*benchmark(), *others(), *afcl(runs), *fedae(runs)]


def test_afcl_ends_at_one_accuracy_in_both_scenarios_at_every_alpha(runs):
    benchmark = totals(runs("bench", "afcl"))
    assert len(benchmark) == 9
    assert set(benchmark) == set(totals(runs("afcl", "afcl")))

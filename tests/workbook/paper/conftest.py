"""A grid of four cells on digits, and runs of it that need no kernel."""

from types import SimpleNamespace

import pytest

import fclkit
from fclkit.reporting import figures, records
from fclkit.workbook import claims
from fclkit.workbook.paper import grid, overview, reproduce, running
from fclkit.workbook.paper.grid import Cell


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(
        figures, "draw", lambda figure, stamp: dict.fromkeys((".pdf", ".png"), stamp.encode())
    )


@pytest.fixture
def small_grid(monkeypatch, undrawn):
    cells = [
        Cell("afcl", "digits", name, seed, 0.1, 5) for seed in (0, 1) for name in ("afcl", "ncm")
    ]
    monkeypatch.setattr(grid, "cells", lambda: cells)
    # No claim of the papers is about these cells.
    monkeypatch.setattr(claims, "from_results", lambda evidence: {})
    monkeypatch.setattr(overview, "PAPERS", {})
    monkeypatch.setattr(reproduce, "DEFAULT", ("seed=0",))
    return cells


@pytest.fixture
def ran(monkeypatch, digits, small_grid):
    """The seed and methods of each job so far."""
    log = []

    def run_all(jobs, root, size, force, on_stored=lambda *_: None):
        for job in jobs:
            p = SimpleNamespace(**job.parameters)
            log.append((p.seed, p.methods))
            run = fclkit.run(
                fclkit.Scenario.si_blurry(digits, seed=p.seed), p.methods, settings=p.settings
            )
            on_stored(records.store(root, records.new("afcl", job.parameters, run)), p.methods)
        return 0

    for module in (running, reproduce):
        monkeypatch.setattr(module, "run_all", run_all)
    return log

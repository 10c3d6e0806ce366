"""Small result files, written by hand."""

import json
from pathlib import Path

import pandas as pd
import pytest

from fclkit.reporting import figures
from fclkit.reporting.index import build_index


def result(label, accuracy, kind, /, **changes):
    """Two tasks. Every list ends at `accuracy`, give or take a round number."""
    metrics = {"average_accuracy": [90, accuracy + 1], "retention": [None, accuracy + 2]}
    if kind == "fedae":
        metrics = {"global_accuracy": [10, 20, 30, 40, accuracy]}
        for space, less in {"task_aware": 0, "all_seen": 10}.items():
            tables = {"local_current": 5, "global_current": 6, "local_first": 7}
            metrics[space] = {name: [accuracy + n - less] * 5 for name, n in tables.items()}
            metrics[space] |= {"krs": [1.5 - less / 10] * 5, "krt": [0.75] * 5}
    environment = {"device": "cpu", "hardware": "Abacus", "threads": 2, "code": "c0de"}
    return {
        "label": label,
        "accuracy": accuracy,
        **metrics,
        "runtime_s": 4.0,
        "cumulative_runtime_s": [1.0, 4.0] if kind == "afcl" else [1.0, 2.0, 2.5, 3.0, 4.0],
        "bytes_sent": 2_000_000,
        "bytes_stored": None,
        "sends": "weights",
        "keeps": "real samples",
        "budget": {"name": "full", "rounds": 5, "epochs": 2},
        "settings": {"mu": 0.1},
        "setting_sources": {"mu": "tuned"},
        "environment": environment | changes.pop("environment", {}),
    } | changes


@pytest.fixture
def stored(tmp_path):
    """Writes a run of one method into tmp_path/FOLDER, and returns the file."""

    def write(folder, accuracy=50, *, kind="afcl", method="fedprox", data=(), own=(), **parameters):
        label = "FedProx (features)" if method == "fedprox" else method
        parameters = {"dataset": "digits", "alpha": 0.1, "seed": 0, "evaluate": "test"} | parameters
        split = f"of seed {parameters['seed']}"
        record = {
            "format": 1,
            "notebook": kind,
            "parameters": parameters,
            "data": {"backbone": "pixels", "notes": [], "fingerprint": "f00d", "split": split}
            | dict(data),
            "results": {method: result(label, accuracy, kind, **dict(own))},
        }
        path = tmp_path / folder / "result.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(record), encoding="utf-8")
        return path

    return write


@pytest.fixture
def as_copy():
    """Marks a notebook as a copy of one of ours."""

    def mark(name, original):
        content = json.loads(Path(name).read_bytes())
        content["metadata"]["fclkit"] = {"notebook": original}
        Path(name).write_text(json.dumps(content), encoding="utf-8")
        return name

    return mark


@pytest.fixture
def drawn(monkeypatch):
    """The titles of the figures drawn so far. Drawing is slow, so a file holds its stamp alone."""
    titles = []

    def draw(chart, stamp):
        titles.append(chart.title)
        return dict.fromkeys((".pdf", ".png"), stamp.encode())

    monkeypatch.setattr(figures, "draw", draw)
    return titles


@pytest.fixture
def table(tmp_path, drawn):
    """Builds the index of tmp_path, and reads one of its tables."""

    def read(name="scores"):
        build_index(tmp_path)
        (path,) = tmp_path.glob(f"tables/*_{name}.csv")
        return pd.read_csv(path)

    return read

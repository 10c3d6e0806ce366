"""`workbook.save`: a notebook's run, stored as result.json."""

import hashlib
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from pandas import DataFrame
from pandas.util import hash_pandas_object

from fclkit.reporting import records

if TYPE_CHECKING:
    from fclkit.data.dataset import Dataset


def save(notebook: str, p: SimpleNamespace, run: Any = None, *, measured: Any = None) -> None:
    """If `p.output_dir` is set, write result.json under it, beside the methods already there.

    Parameters
    ----------
    notebook : str
        The name under which the index lists the run.
    p : SimpleNamespace
        From `parameters`.
    run : Run, optional
        From `fclkit.run`.
    measured : dict, optional
        Further figures, in plain JSON.
    """
    if hasattr(p, "finish"):
        p.finish()
    if getattr(p, "output_dir", None) is None:
        return
    record = records.new(notebook, vars(p))
    if run is not None:
        stored = record["parameters"]
        if "tasks" in stored:
            stored["tasks"] = run.scenario.tasks
        if "methods" in stored:
            stored["methods"] = stored["methods"] or list(run.results)
        data = _data_record(run.scenario) | {"from_file": bool(records.user_files(vars(p)))}
        record |= {"data": data, "results": run.results}
    if measured is not None:
        record["measured"] = measured
    records.store(Path(p.output_dir), record)


def _rows_digest(data: "Dataset") -> str:
    """Of all rows and their labels, in whatever order and part they stand."""
    parts = ((data.train_x, data.train_y), (data.test_x, data.test_y))
    rows = [hash_pandas_object(DataFrame(x).assign(y=y), index=False) for x, y in parts]
    return hashlib.sha256(np.sort(np.concatenate(rows)).tobytes()).hexdigest()[:16]


def _data_record(scenario: Any) -> dict[str, Any]:
    # A table's own client and task columns change the split, but not the fingerprint.
    split = hashlib.sha256()
    for task in scenario.train:
        for rows in task:
            split.update(rows.astype("<i8").tobytes() + b"client")
        split.update(b"task")
    data = scenario.data
    return {
        "name": data.name,
        **({"slice": data.slice} if data.slice else {}),
        "backbone": data.backbone,
        "backbone_s": data.backbone_s,
        "notes": [*data.notes, *scenario.notes],
        "fingerprint": data.fingerprint,
        **({} if data.is_named else {"rows": _rows_digest(data)}),
        "split": split.hexdigest()[:16],
        "table": data.columns is not None,
    }

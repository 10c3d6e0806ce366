"""`workbook.save`: a notebook's run, stored as result.json."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fclkit.reporting import records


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
    record = records.new(notebook, vars(p), run)
    if measured is not None:
        record["measured"] = measured
    records.store(Path(p.output_dir), record)

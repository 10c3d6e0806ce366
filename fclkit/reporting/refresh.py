"""`python -m fclkit.reporting.refresh NOTEBOOK ...` rewrites the outputs that nbval compares."""

import sys
import tempfile
from pathlib import Path

import nbformat

from fclkit._utils.files import atomic
from fclkit._utils.progress import note
from fclkit.reporting import notebooks
from fclkit.reporting.kernel import execute, tidy
from fclkit.reporting.sweep import NotebookJob


def refresh(path: Path) -> bool:
    """Run the notebook as nbval will: nothing injected, and an empty cache."""
    notebook = notebooks.Notebook(path.stem, path.read_text(encoding="utf-8"), {})
    with tempfile.TemporaryDirectory() as cache:
        outcome = execute(
            NotebookJob(notebook, {}, {}), {"FCLKIT_CACHE": cache}, lambda: False, note
        )
    if outcome.error or outcome.notebook is None:
        note(f"{path} failed, and is unchanged. {outcome.error}")
        return False
    tidy(outcome.notebook)
    with atomic(path) as scratch:
        scratch.write_bytes(nbformat.writes(outcome.notebook).encode() + b"\n")
    note(f"Refreshed {path}")
    return True


if __name__ == "__main__":
    paths = [Path(name) for name in sys.argv[1:]] or list(notebooks.workbook().values())
    sys.exit(0 if all([refresh(path) for path in paths]) else 1)  # noqa: C419 (try them all)

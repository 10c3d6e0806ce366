"""Executing one job with papermill, here or on a worker. All that it makes is handed back."""

import asyncio
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from fclkit.reporting.sweep import NotebookJob

# A keyword of `load` that a user's notebook does not declare reaches it only through the workbook.
UNREAD = """import sys, fclkit
if "fclkit.workbook" not in sys.modules:
    raise fclkit.FclkitError("Unknown parameter {name!r}. Add it to the parameters cell.")"""


@dataclass
class Outcome:
    error: str | None = None
    notebook: NotebookNode | None = None
    files: dict[str, bytes] = field(default_factory=dict)  # what it wrote under `output_dir`
    code: str = ""  # the digest of the fclkit that ran it, if that was on another machine


def execute(
    job: NotebookJob,
    environment: Mapping[str, str],
    stopped: Callable[[], bool],
    tell: Callable[[str], None],
) -> Outcome:
    """Run `job`, with the kernel's standard error going to `tell`, until it ends or is stopped."""
    if stopped():
        return Outcome("Stopped.")
    # papermill would log each failure, which the outcome already holds.
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(prefix="fclkit-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        written, executed = scratch / "out", scratch / "executed.ipynb"
        written.mkdir()
        given = dict(job.given)
        if "output_dir" in job.notebook.defaults:
            given["output_dir"] = str(written)
        source = nbformat.reads(job.notebook.text, as_version=4)
        undeclared = [name for name in given if name not in job.notebook.defaults]
        if undeclared:
            source.cells.append(nbformat.v4.new_code_cell(UNREAD.format(name=undeclared[0])))
        managers: list[AsyncKernelManager] = []
        stderr: SimpleQueue[str] = SimpleQueue()
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(
                papermill.execute_notebook,
                source,
                str(executed).replace("{", "{{").replace("}", "}}"),  # papermill formats paths
                given,
                kernel_name="python3",
                language="python",
                kernel_manager_class=_manager_class(scratch, environment, managers),
                progress_bar=False,
                stderr_file=SimpleNamespace(write=stderr.put, flush=lambda: None),
                coalesce_streams=True,
                record_timing=False,
                start_timeout=300,
                iopub_timeout=120,
            )
            done = False
            while not done:
                done = bool(wait([running], timeout=0.5).done)
                while not stderr.empty():
                    tell(stderr.get())
                if stopped() and managers and managers[0].provisioner:
                    asyncio.run(managers[0].provisioner.kill())
        notebook = nbformat.read(executed, as_version=4) if executed.exists() else None
        files = {
            path.relative_to(written).as_posix(): path.read_bytes()
            for path in written.rglob("*")
            if path.is_file() and path.suffix != ".lock"
        }
    error = _error(running.exception(), notebook)
    if undeclared and notebook and not error:
        notebook.cells.pop()
    return Outcome(error, notebook, files)


def _manager_class(
    scratch: Path, environment: Mapping[str, str], managers: list[AsyncKernelManager]
) -> type[AsyncKernelManager]:
    """A manager that starts this very interpreter, whatever kernels the user has installed."""
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    # A kernel is interrupted as it is shut down, and would now and then log that as an error.
    command.append("--log-level=CRITICAL")
    # MPLBACKEND=Agg, which is common on servers, would leave a report without its figures.
    inline = {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    spec = KernelSpec(argv=command, language="python", env={**inline, **environment})
    connection = {"connection_file": str(scratch / "kernel.json")}
    # Local sockets cannot clash as ports do, but their paths must be short.
    if os.name == "posix" and len(os.fsencode(scratch)) < 90:
        connection |= {"transport": "ipc", "ip": str(scratch / "socket")}

    class Manager(AsyncKernelManager):
        kernel_spec = spec

        def __init__(self, **options: Any) -> None:
            super().__init__(**options, **connection)
            managers.append(self)

    return Manager


def _error(raised: BaseException | None, notebook: NotebookNode | None) -> str | None:
    if isinstance(raised, papermill.PapermillExecutionError):
        if raised.ename == "FclkitError":
            return str(raised.evalue)
        return f"{raised.ename} in cell [{raised.exec_count}]: {raised.evalue}"
    if isinstance(raised, DeadKernelError):
        return "The kernel died, most often for lack of memory. Try fewer --jobs or less data."
    if raised is not None or notebook is None:
        return f"The notebook could not be run: {raised!r}"
    # papermill takes sys.exit(0) for a success.
    if any(cell.metadata.papermill.status != "completed" for cell in notebook.cells):
        return "The notebook exited before its end. Remove the call of sys.exit."
    return None


def tidy(notebook: NotebookNode) -> None:
    """Drop what differs between two equal runs, or names this machine: clocks, paths, stderr."""
    notebook.metadata = nbformat.from_dict(
        {
            "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
            "language_info": {"name": "python"},
        }
        | {key: own for key, own in notebook.metadata.items() if key == "fclkit"}
    )
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number:02d}"
        kept = {key: own for key in ("tags", "jupyter") if (own := cell.metadata.get(key))}
        cell.metadata = nbformat.from_dict(kept)  # "jupyter" says if it starts collapsed
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]

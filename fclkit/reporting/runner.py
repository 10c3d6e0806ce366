"""Running a sweep: skip what is finished, start the rest, and store each outcome."""

import json
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Future, as_completed
from contextlib import suppress
from pathlib import Path, PurePosixPath

import nbformat
from nbformat import NotebookNode
from papermill.translators import translate_parameters

from fclkit._utils.files import atomic
from fclkit._utils.progress import note
from fclkit.errors import FclkitError
from fclkit.reporting import inputs, naming, page, pools, records
from fclkit.reporting.kernel import Outcome, tidy
from fclkit.reporting.sweep import NotebookJob

Finished = tuple[Path, list[str]]  # a run's folder, and the methods that it ran


def run_all(
    jobs: list[NotebookJob],
    root: Path,
    size: int = 1,
    scheduler: str | None = None,
    force: bool = False,
    on_stored: Callable[[Path, list[str]], None] = lambda folder, methods: None,
    classes: Mapping[str, type] = {},
) -> int:
    """Run `jobs` into `root`, and return how many of them failed.

    `on_stored` hears of the folder and the methods of each run that is finished, now or before.
    """
    inputs.check(jobs, classes)
    finished, left = {} if force else _finished(root), []
    for job, stamp in zip(jobs, inputs.stamps(jobs), strict=True):
        if stamp and stamp in finished:
            folder, methods = finished[stamp]
            on_stored(folder, job.value("methods") or methods)
        else:
            left.append((job, stamp))
    if skipped := len(jobs) - len(left):
        note(f"Skipping {skipped} of {len(jobs)} runs: finished, and unchanged. --force reruns.")
    if not left:
        return 0
    with atomic(root / ".writable") as scratch:  # rather now than after hours of training
        scratch.touch()
    (root / ".writable").unlink(missing_ok=True)

    failures: list[Path] = []
    jobs = [job for job, _ in left]
    with pools.cluster(jobs, scheduler) if scheduler else pools.local(jobs, size) as start:
        tags = [f"[{number}/{len(left)}]" for number in range(1, len(left) + 1)]
        running = {
            start(job, tag): (job, stamp, tag) for (job, stamp), tag in zip(left, tags, strict=True)
        }
        for future in as_completed(running):
            job, stamp, tag = running.pop(future)  # so that its outcome is freed
            outcome = _outcome(future)
            if outcome.code not in ("", inputs.library()):
                note(f"{tag} ran on a worker whose fclkit differs from this one.")
                stamp = None
            failure = _failure_folder(job, root)
            if outcome.error is None:
                try:
                    kept = _store(job, outcome, stamp, root)
                    note(f"{tag} Done: {kept[-1][0] / 'report.html'}")
                    for each in kept:
                        on_stored(*each)
                except FclkitError as error:
                    outcome.error = str(error)
            if outcome.error is not None:
                failures.append(failure)
                with suppress(FclkitError):  # a full disk must not hide the cause
                    _store_failure(job, outcome, failure)
                note(f"{tag} FAILED: {job} (see {failure})\n{outcome.error}")
            elif failure not in failures:  # else other methods of this run have just failed
                _clear_failure(failure)
    return len(failures)


def _finished(root: Path) -> dict[str | None, Finished]:
    stamps = {}
    for path in root.glob(f"*/*/{records.RESULT}"):
        if all(path.with_name(f"report.{kind}").exists() for kind in ("html", "ipynb")):
            with suppress(FclkitError):
                record = records.read(path)
                stamps[record.get("inputs")] = path.parent, list(record["results"])
    return stamps


def _outcome(future: Future[Outcome]) -> Outcome:
    try:
        return future.result()
    except (Exception, CancelledError) as error:  # such as a run that kills every worker it is on
        return Outcome(f"The run was lost: {type(error).__name__}: {error}")


def _blank(job: NotebookJob) -> records.RunRecord:
    name, original = job.notebook.name, job.notebook.original
    return records.new(name, job.parameters) | (
        {} if original in (None, name) else {"copy_of": original}
    )


def _store(job: NotebookJob, outcome: Outcome, stamp: str | None, root: Path) -> list[Finished]:
    """Write the report, and last of all result.json, which marks the run as finished."""
    blank = _blank(job)
    saved, others = [], {}
    for name, content in sorted(outcome.files.items()):
        if PurePosixPath(name).match(f"*/*/{records.RESULT}"):
            record = json.loads(content)
            # A user's copy of our notebook saves under our name, and may not save all it was given.
            parameters = blank["parameters"] | record["parameters"]
            names = {key: blank[key] for key in ("notebook", "copy_of") if key in blank}
            saved.append(record | names | {"parameters": parameters})
        else:
            others[name] = content
    record, *further = saved or [blank]
    results = [result for each in saved for result in each["results"].values()]
    if any("file" in result["environment"] for result in results):
        stamp = None  # a cell has brought in a user's method, whose code only its identity follows
    kept = [(records.store(root, each), list(each["results"])) for each in further]
    assert outcome.notebook is not None
    notebook = _presentable(outcome.notebook, job)
    with records.joining(root, record | {"inputs": stamp}) as (folder, joined):
        earlier = {k: v for k, v in joined["results"].items() if k not in record["results"]}
        others["report.ipynb"] = nbformat.writes(notebook).encode()
        others["report.html"] = page.render(notebook, record, earlier).encode(errors="replace")
        for name, content in others.items():
            with atomic(folder / name) as scratch:
                scratch.write_bytes(content)
    return [*kept, (folder, list(record["results"]))]


def _presentable(notebook: NotebookNode, job: NotebookJob) -> NotebookNode:
    """A report gets passed around, so its injected cell knows files by their names alone."""
    tidy(notebook)
    for cell in notebook.cells:
        if "injected-parameters" in cell.metadata.get("tags", []):
            given = records.without_paths(job.given)
            cell.source = translate_parameters("python3", "python", given)
    return notebook


def _failure_folder(job: NotebookJob, root: Path) -> Path:
    name = naming.safe_name(*naming.title(_blank(job), methods=False))
    return root / naming.safe_name(job.notebook.name) / f"{name}.failed"


def _clear_failure(folder: Path) -> None:
    with suppress(OSError):  # the folder stays if the user has put a file there
        for name in (records.FAILURE, "failed.ipynb"):
            (folder / name).unlink(missing_ok=True)
        folder.rmdir()


def _store_failure(job: NotebookJob, outcome: Outcome, folder: Path) -> None:
    _clear_failure(folder)
    failure = {
        "format": records.FORMAT,
        "notebook": job.notebook.name,
        "parameters": records.without_paths(job.parameters),
        "error": outcome.error,
    }
    records.write(folder / records.FAILURE, failure)
    if outcome.notebook is not None:
        with atomic(folder / "failed.ipynb") as scratch:
            scratch.write_bytes(nbformat.writes(outcome.notebook).encode())

"""Where jobs run: kernels on this machine, or on the workers of a Dask cluster."""

import logging
import os
import shutil
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from fclkit._utils.progress import note
from fclkit.errors import FclkitError
from fclkit.reporting import inputs, records
from fclkit.reporting.kernel import Outcome, execute
from fclkit.reporting.sweep import NotebookJob

# Starts a job, given a tag for its lines of progress.
Start = Callable[[NotebookJob, str], Future[Outcome]]

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@contextmanager
def local(jobs: list[NotebookJob], size: int) -> Iterator[Start]:
    """Up to `size` kernels at a time. Leaving the block ends those that still run."""
    inputs.check_devices({job.value("device") for job in jobs})
    size = min(size, len(jobs))
    stop = threading.Event()
    slots: SimpleQueue[dict[str, str]] = SimpleQueue()
    for environment in shares(size, _cards() if size > 1 else []):
        slots.put(environment)

    def run(job: NotebookJob, tag: str) -> Outcome:
        slot = slots.get()
        environment = dict(slot)
        if str(job.parameters.get("device")).startswith("cuda:"):  # the user chose the card
            environment.pop("CUDA_VISIBLE_DEVICES", None)
        as_it_comes = partial(print, end="", file=sys.stderr, flush=True)
        try:
            note(f"{tag} Running {job}")
            tell = as_it_comes if size == 1 else partial(_tagged, note, tag)
            return execute(job, environment, stop.is_set, tell)
        finally:
            slots.put(slot)

    threads = ThreadPoolExecutor(size)  # each only waits for its kernel, which is a process
    try:
        yield lambda job, tag: threads.submit(run, job, tag)
    finally:
        stop.set()
        threads.shutdown(cancel_futures=True)


def shares(size: int, cards: list[str]) -> list[dict[str, str]]:
    """The environment of each of `size` kernels: a share of the cores, and one card."""
    threads = {}
    if size > 1 and "OMP_NUM_THREADS" not in os.environ:
        from joblib import cpu_count  # it knows the limits of a container or a SLURM job

        threads = dict.fromkeys(THREAD_VARIABLES, str(max(cpu_count() // size, 1)))
    if len(cards) < 2:
        return [threads] * size
    return [threads | {"CUDA_VISIBLE_DEVICES": cards[slot % len(cards)]} for slot in range(size)]


def _cards() -> list[str]:
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return visible.split(",")
    if not shutil.which("nvidia-smi"):
        return []
    import torch

    return [str(card) for card in range(torch.cuda.device_count())]


def _tagged(write: Callable[[str], None], tag: str, text: str) -> None:
    """Runs side by side cannot share one redrawn line, so each update gets its own."""
    for line in text.splitlines():
        if line.strip():
            write(f"{tag} {line.rstrip()}")


@contextmanager
def cluster(jobs: list[NotebookJob], address: str) -> Iterator[Start]:
    """The workers of the Dask scheduler at `address`. Leaving the block ends their kernels."""
    try:
        import distributed
    except ImportError as error:
        raise FclkitError("--scheduler needs Dask: pip install 'fclkit[dask]'.") from error
    # It would log a traceback for a lost scheduler, which is told in a line below.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=15)
    except (OSError, ValueError) as error:
        raise FclkitError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        if not client.nthreads():
            note(f"Waiting for a worker. Start one with: dask worker {address} --nthreads 1")
        executor = client.get_executor(pure=False)
        try:
            executor.submit(inputs.check_devices, {job.value("device") for job in jobs}).result()
        except FclkitError:
            raise
        except Exception as error:  # Dask passes on whatever a remote import raised
            raise FclkitError(
                f"The cluster at {address} cannot run fclkit ({error!r}). Install the same "
                "'fclkit[dask]' for the scheduler and every worker, and start them again."
            ) from error
        stop = distributed.Event(f"fclkit-stop-{uuid.uuid4()}")

        def start(job: NotebookJob, tag: str) -> Future[Outcome]:
            sources = {spec: path.read_bytes() for spec, path in inputs.method_files(job).items()}
            # A partial, as Dask would otherwise look through the arguments for tasks of its own.
            return executor.submit(partial(_on_worker, _anchored(job), sources, stop.name, tag))

        try:
            yield start
        finally:
            if client.status == "running":
                stop.set()
            else:
                note(
                    f"The scheduler at {address} was lost. Start the cluster again, and the same "
                    "command picks up what is left."
                )


def _anchored(job: NotebookJob) -> NotebookJob:
    """A worker's working directory is not the caller's."""
    files = records.user_files(job.parameters)
    paths = {name: f"{prefix}{path}" for name, (prefix, path) in files.items()}
    return replace(job, given=job.given | paths)


def _on_worker(job: NotebookJob, sources: dict[str, bytes], stop: str, tag: str) -> Outcome:
    import distributed

    with tempfile.TemporaryDirectory(prefix="fclkit-") as folder:
        moved: dict[str, str] = {}
        for number, (spec, source) in enumerate(sources.items()):
            path = Path(folder, str(number), inputs.method_file(spec).name)
            path.parent.mkdir()
            path.write_bytes(source)
            moved[spec] = f"{path}:{spec.rpartition(':')[2]}"
        if moved:
            given = job.parameters["methods"]
            methods = moved[given] if isinstance(given, str) else [moved.get(m, m) for m in given]
            job = replace(job, given=job.given | {"methods": methods})
        tell = partial(_tagged, partial(distributed.print, file=sys.stderr), tag)
        tell(f"Running {job}")
        outcome = execute(job, {}, _unwanted(stop), tell)
    return replace(outcome, code=inputs.library())


def _unwanted(stop: str) -> Callable[[], bool]:
    """On a worker: whether the sweep was stopped, or no scheduler is left to take the outcome."""
    import distributed

    worker, event = distributed.get_worker(), distributed.Event(stop)

    def is_unwanted() -> bool:
        try:
            return worker.status.name in ("closing", "closed") or event.is_set()
        except (OSError, RuntimeError):
            return True

    return is_unwanted

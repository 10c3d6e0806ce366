import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import MagicMock

import joblib
import psutil
import pytest

from fclkit import FclkitError
from fclkit.reporting import pools
from fclkit.reporting.runner import run_all
from fclkit.reporting.sweep import from_shell

PARAMETERS = "seed = 0\nmethods = None\nmarks = '.'\noutput_dir = None"
# Seed 1 says who it is, then hangs, the first time that it runs.
WORK = """
import os, pathlib, random, runpy, sys, time
from fclkit import workbook

p = workbook.parameters(seed=seed, output_dir=output_dir)  # methods would import torch
print("a note from seed", seed, file=sys.stderr, flush=True)
mark = pathlib.Path(marks, "pid")
if seed == 1 and not mark.exists():
    mark.with_suffix(".new").write_text(str(os.getpid()))
    mark.with_suffix(".new").rename(mark)
    time.sleep(600)
factor = runpy.run_path(methods[0].rpartition(":")[0])["FACTOR"] if methods else 1
pathlib.Path(output_dir, "value.txt").write_text(str(factor * random.Random(seed).random()))
"""
METHOD = """
FACTOR = 3
class Mine:
    start = client_step = server_step = scores = lambda *arguments: None
"""


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def hanging_kernel():
    until(Path("pid").exists)
    return psutil.Process(int(Path("pid").read_text(encoding="utf-8")))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def values(root):
    return {path.parent.name: path.read_bytes() for path in Path(root).rglob("value.txt")}


@pytest.fixture
def start():
    started = []

    def start(*words, **options):
        # A shell that put the tests in the background makes its children ignore Ctrl-C.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        started.append(psutil.Popen([sys.executable, "-m", *words], **options))
        signal.signal(signal.SIGINT, before)
        return started[-1]

    yield start
    for process in started:
        if not is_gone(process):
            process.kill()
        process.communicate()


def test_cores_and_cards_are_shared_out(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 10)
    shares = pools.shares(3, ["4", "7"])
    assert [share["OMP_NUM_THREADS"] for share in shares] == ["3"] * 3
    assert [share["CUDA_VISIBLE_DEVICES"] for share in shares] == ["4", "7", "4"]
    assert pools.shares(1, []) == [{}]
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert pools.shares(2, ["0"]) == [{}, {}]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_leaves_no_kernel_and_keeps_what_is_finished(write_notebook, start):
    notebook = write_notebook("work.ipynb", PARAMETERS, WORK)
    command = start("fclkit", "run", notebook, "seed=0,1,2", stderr=subprocess.PIPE, text=True)
    kernel = hanging_kernel()
    until(lambda: list(Path().rglob("result.json")))
    command.send_signal(signal.SIGINT)
    _, stderr = command.communicate(timeout=60)
    assert command.returncode == 130
    assert "Traceback" not in stderr
    assert is_gone(kernel)
    assert [path.name[:6] for path in Path("reports/local/work").glob("seed*")] == ["seed=0"]


def test_a_cluster_without_fclkit_is_named(monkeypatch):
    distributed = MagicMock()
    first_task = distributed.Client().get_executor().submit()
    first_task.result.side_effect = ModuleNotFoundError("No module named 'fclkit'")
    monkeypatch.setitem(sys.modules, "distributed", distributed)
    with pytest.raises(FclkitError, match=r"No module named.*Install"), pools.cluster([], "there"):
        pass


def test_a_cluster_gives_the_local_results_though_a_worker_is_killed_and_leaves_no_kernel(
    write_notebook, start, tmp_path, capsys
):
    pytest.importorskip("distributed")
    notebook = write_notebook("work.ipynb", PARAMETERS.replace("'.'", repr(str(tmp_path))), WORK)
    Path("method.py").write_text(METHOD, encoding="utf-8")
    remote = tmp_path / "remote"  # no relative path of ours leads anywhere from here
    remote.mkdir()
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    common += ["--scheduler-file", "scheduler.json"]
    scheduler = start("dask", "scheduler", "--port", "0", *common, cwd=remote)
    for _ in range(2):
        start("dask", "worker", "--nthreads", "1", "--no-nanny", *common, cwd=remote)
    described = remote / "scheduler.json"
    until(lambda: described.exists() and described.read_text(encoding="utf-8").endswith("}"))
    address = json.loads(described.read_text(encoding="utf-8"))["address"]

    def kill_a_busy_worker():
        kernel = hanging_kernel()
        kernel.parent().kill()
        until(lambda: is_gone(kernel))

    jobs = from_shell([notebook, "seed=0,1,2", "methods=[method.py:Mine]"])
    with ThreadPoolExecutor(1) as thread:
        killed = thread.submit(kill_a_busy_worker)
        assert run_all(jobs, Path("cluster"), scheduler=address) == 0
        killed.result()
    assert "[3/3] a note from seed 2" in capsys.readouterr().err
    assert run_all(jobs, Path("local"), size=2) == 0
    assert len(values("local")) == len(list(Path("cluster").rglob("report.html"))) == 3
    assert values("cluster") == values("local")
    assert not list(remote.rglob("report.*"))

    Path("pid").unlink()  # so seed 1 hangs again, and this time the scheduler dies
    with ThreadPoolExecutor(1) as thread:
        failed = thread.submit(run_all, jobs[1:2], Path("lost"), scheduler=address)
        try:
            kernel = hanging_kernel()
        finally:
            scheduler.kill()
        assert failed.result() == 1
    assert "was lost. Start the cluster again" in capsys.readouterr().err
    until(lambda: is_gone(kernel), 60)

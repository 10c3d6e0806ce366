"""What a user waits for at the command line. Each job starts a new Python, in a new folder."""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow.csv
from PIL import Image
from safetensors.torch import save_file

from fclkit.data.loading import load
from fclkit.errors import FclkitError
from fclkit.experiment.running import run
from fclkit.reporting import records
from fclkit.scenario import Scenario
from fclkit.speed import backbones

# The peak is read by the process itself, as the system's count would include its parent's.
REPORT_PEAK = """
import atexit, pathlib, sys
status, copy = pathlib.Path("/proc/self/status"), pathlib.Path("status")
atexit.register(lambda: copy.write_text(status.read_text() if status.exists() else ""))
"""
TYPE = "from fclkit.cli import main\nmain()"
TYPE_ALL = """
from fclkit.cli import main
for line in sys.argv[1:]:
    sys.argv[1:] = line.split()
    try:
        main()
    except SystemExit as end:
        if end.code:
            raise
"""
FIRST_RESULT = """
import fclkit
fclkit.run(fclkit.Scenario.si_blurry(fclkit.load("digits")), "afcl")
"""
NEEDS = {"run": "papermill", "index": "papermill", "paper": "papermill", "text": "transformers"}
Cost = dict[str, float]


def costs(sizes: dict[str, tuple[int, ...]]) -> pd.DataFrame:
    """Seconds and peak memory, once for each job that `sizes` names, at each of its sizes."""
    rows = {}
    for name, some in sizes.items():
        if not find_spec(NEEDS.get(name.split()[0].strip(","), "fclkit")):
            continue
        for size in some:
            with TemporaryDirectory() as folder:
                rows[name, size] = JOBS[name](Path(folder), size)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["job", "size"])


def _python(folder: Path, program: str, *arguments: str, status: int = 0) -> Cost:
    own = {"FCLKIT_CACHE": str(folder / "cache"), "FCLKIT_STATE": str(folder / "state")}
    command = [sys.executable, "-c", REPORT_PEAK + program, *arguments]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=os.environ | own, capture_output=True)
    seconds = time.perf_counter() - start
    if done.returncode != status:
        said = done.stderr.decode(errors="replace")[-500:]
        raise FclkitError(f"A timed command ended with status {done.returncode}: {said}")
    _, found, rest = (folder / "status").read_text().partition("VmHWM:")
    peak = int(rest.split()[0]) * 1024 / 1e6 if found else math.nan
    return {"seconds": seconds, "peak_mb": peak}


def _fclkit(folder: Path, line: str, status: int = 0) -> Cost:
    return _python(folder, TYPE, *line.split(), status=status)


def _table(file: Path, rows: int, seed: int = 0, width: int = 32) -> None:
    x = np.random.default_rng(seed).standard_normal((width, rows)).round(4)
    columns = {f"x{at}": column for at, column in enumerate(x)} | {"label": x[:3].argmax(0)}
    pyarrow.csv.write_csv(pyarrow.table(columns), file)


def _client(folder: Path, rows: int) -> Cost:
    _table(folder / "site.csv", rows)
    return _fclkit(folder, "client site.csv --out upload")


def _images(folder: Path, count: int) -> Cost:
    save_file(backbones.image_model(backbones.RESNET).state_dict(), folder / "weights.safetensors")
    x = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    for at, image in enumerate(x):
        (place := folder / "images" / "ab"[at % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(place / f"{at}.png")
    return _fclkit(folder, "client images --backbone weights.safetensors --min-rows 1 --out up")


def _text(folder: Path, count: int) -> Cost:
    backbones.save_text_model(folder / "model")
    table = {"text": backbones.random_sentences(count), "label": np.arange(count) % 2}
    pyarrow.csv.write_csv(pyarrow.table(table), folder / "site.csv")
    return _fclkit(folder, "client site.csv --text text --backbone model --min-rows 1 --out up")


def _notebook(folder: Path, rows: int) -> Cost:
    _table(folder / "data.csv", rows)
    return _run(folder, "bench dataset=data.csv tasks=3 methods=[afcl,lda]")


def _run(folder: Path, line: str) -> Cost:
    """Its memory is mostly the kernel's, which is another process."""
    return _fclkit(folder, f"run {line}") | {"peak_mb": math.nan}


def _server(folder: Path, uploads: int) -> Cost:
    for site in range(uploads):
        x = np.random.default_rng(site).random((20, 256), dtype=np.float32)
        np.savez(folder / f"{site}.npz", train_x=x, train_y=np.arange(20) % 10)
    lines = (f"client {at}.npz --site s{at} --min-rows 1 --out {at}.up" for at in range(uploads))
    _python(folder, TYPE_ALL, *lines)
    return _fclkit(folder, "server *.up --out model")


def _predict(folder: Path, rows: int) -> Cost:
    _table(folder / "site.csv", 178)
    _table(folder / "new.csv", rows, seed=1)
    _python(folder, TYPE_ALL, "client site.csv --out upload", "server upload --out model")
    return _fclkit(folder, "predict model new.csv")


def _masked_round(folder: Path, rows: int) -> Cost:
    """The seven commands of three sites and the server, which start Python only once."""
    for seed, site in enumerate("abc"):
        _table(folder / f"{site}.csv", rows, seed)
    offers = (f"offer {site}.csv --site {site} --out offers/{site}.json" for site in "abc")
    masked = (f"client {site}.csv --site {site} --round offers --out {site}.up" for site in "abc")
    return _python(folder, TYPE_ALL, *offers, *masked, "server a.up b.up c.up --out model")


def _index(folder: Path, runs: int) -> Cost:
    """Copies of one real result, as ten seeds of each value of α."""
    record = records.of_run(run(Scenario.si_blurry(load("digits")), "afcl", device="cpu"))
    for at in range(runs):
        alpha, seed = 1 + at // 10, at % 10
        record["notebook"] = "afcl"
        record["parameters"] = {"dataset": "digits", "alpha": alpha, "seed": seed}
        record["results"]["afcl"]["identity"] |= {"seed": seed, "split": f"{at:016x}"}
        place = folder / "runs" / "afcl" / str(at)
        place.mkdir(parents=True)
        (place / records.RESULT).write_text(json.dumps(record), encoding="utf-8")
    return _fclkit(folder, "index runs")


JOBS: dict[str, Callable[[Path, int], Cost]] = {
    "--help": lambda folder, _: _fclkit(folder, "--help"),
    "init": lambda folder, _: _fclkit(folder, "init copies"),
    "cache": lambda folder, _: _fclkit(folder, "cache"),
    "import to a first result": lambda folder, _: _python(folder, FIRST_RESULT),
    "run, refusing a parameter": lambda folder, _: _fclkit(folder, "run afcl alpah=1", status=1),
    "run afcl": lambda folder, _: _run(folder, "afcl"),
    "run bench, rows": _notebook,
    "paper --dry-run": lambda folder, _: _fclkit(folder, "paper --dry-run"),
    "client, rows": _client,
    "images through client": _images,
    "text through client": _text,
    "server, uploads": _server,
    "predict, rows": _predict,
    "a masked round, rows a site": _masked_round,
    "index, runs": _index,
}

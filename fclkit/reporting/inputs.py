"""What a job depends on: checking it before a kernel starts, and knowing if it has changed."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path

from fclkit._utils.digests import digest
from fclkit.data.backbones.checkpoints import check_backbone
from fclkit.data.downloads import roots
from fclkit.data.names import NAMES
from fclkit.errors import FclkitError
from fclkit.reporting import records
from fclkit.reporting.notebooks import COMMITTED, PACKAGE
from fclkit.reporting.sweep import NotebookJob

LIBRARIES = ("torch", "timm", "numpy", "scipy", "scikit-learn", "pandas", "matplotlib", "seaborn")


def method_file(spec: str) -> Path:
    """The file in `file.py:Class`."""
    return Path(spec.rpartition(":")[0]).expanduser()


def method_files(job: NotebookJob) -> dict[str, Path]:
    methods = job.parameters.get("methods")
    specs = methods if isinstance(methods, list | tuple) else [methods]
    files = {spec: method_file(spec) for spec in specs if isinstance(spec, str) and ".py:" in spec}
    return {spec: path for spec, path in files.items() if path.is_file()}


def check_devices(names: Iterable[str | None]) -> None:
    for name in set(names) - {None, "auto", "cpu"}:
        from fclkit._utils.devices import resolve

        resolve(str(name))


def check(jobs: list[NotebookJob], classes: Mapping[str, type] = {}) -> None:
    """Backbones and users' methods. Torch is imported only if there is one to check.

    `classes` stand in for the files that hold their pickles. Loading one here would alter it.
    """
    for backbone in {job.value("backbone") for job in jobs} - {None}:
        check_backbone(backbone)
    for job in jobs:
        for spec in method_files(job) if job.notebook.original else ():
            from fclkit import catalog

            settings = dict((job.value("settings") or {}).get(catalog.settings_key(spec), {}))
            settings.pop(catalog.EPOCHS, None)
            try:
                catalog.build_method(classes.get(spec, spec), settings)
            except FclkitError:
                raise
            except Exception as error:
                raise FclkitError(
                    f"{spec} cannot be built: {error!r}. Mend its __init__."
                ) from error


def stamp(job: NotebookJob) -> str | None:
    """A digest of all that the run depends on, or None if that includes a file of the user's."""
    if not job.notebook.bundled or method_files(job) or records.user_files(job.parameters):
        return None
    if ... in job.notebook.defaults.values():  # a default that is computed may be anything
        return None
    dataset = job.value("dataset")
    files = _dataset_digest(dataset) if dataset in NAMES and dataset != "digits" else None
    if "results" in job.parameters:  # it reads the committed ones
        paths = sorted(COMMITTED.rglob(records.RESULT))
        files = digest([path.read_text(encoding="utf-8") for path in paths])
    parts = [job.notebook.text, repr(job.parameters), files, code_digest(), _versions()]
    return digest(parts)[:16]


@cache
def code_digest() -> str:
    paths = sorted(path for kind in ("py", "json", "html") for path in PACKAGE.rglob(f"*.{kind}"))
    return digest(sorted(path.read_text(encoding="utf-8") for path in paths))


@cache
def _versions() -> list[str]:
    return [sys.version, *map(version, LIBRARIES)]


@cache
def _dataset_digest(name: str) -> str:
    """The sizes and dates of all that is named like the dataset under the data roots."""

    def letters(text: str) -> str:
        return re.sub(r"[^a-z0-9]", "", text.lower())

    files = []
    for top in (top for root in roots() for top in root.glob("*")):
        if letters(top.name).startswith(letters(name)):
            below = os.walk(top, followlinks=True)
            files += [top, *(Path(folder, file) for folder, _, names in below for file in names)]
    stats = ((str(file), file.stat()) for file in files if file.exists())
    return digest(sorted((file, stat.st_size, stat.st_mtime_ns) for file, stat in stats))

"""What a job depends on: checking it before a kernel starts, and knowing if it has changed."""

import ast
import json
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
from fclkit.errors import FclkitError
from fclkit.reporting import records
from fclkit.reporting.notebooks import COMMITTED, PACKAGE
from fclkit.reporting.sweep import NotebookJob

LIBRARIES = ("torch", "timm", "numpy", "scipy", "scikit-learn", "pandas", "matplotlib", "seaborn")
HAS_DOCSTRING = (ast.Module, ast.ClassDef, ast.FunctionDef)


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
    """Refuse an unknown backbone, and a user's method that cannot be built.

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


def stamps(jobs: Iterable[NotebookJob]) -> list[str | None]:
    """Each job's `stamp`, from the files as they are now: one Python may run many sweeps."""
    library.cache_clear()
    _dataset_files.cache_clear()
    return list(map(stamp, jobs))


def stamp(job: NotebookJob) -> str | None:
    """A hash of what the report is made from, or None if that includes a user's file or code.

    A result's `Identity` is known only once a kernel has loaded the data. This is known before.
    """
    computed = ... in job.notebook.defaults.values()
    settings = [each for own in (job.value("settings") or {}).values() for each in own.values()]
    paths = [os.path.expanduser(each) for each in settings if isinstance(each, str)]  # noqa: PTH111
    has_files = method_files(job) or records.user_files(job.parameters)
    if not job.notebook.bundled or computed or has_files or any(map(os.path.exists, paths)):
        return None
    cells = [cell["source"] for cell in json.loads(job.notebook.text)["cells"]]
    data = _dataset_files(job.value("dataset") or "digits")
    committed = sorted(COMMITTED.rglob(records.RESULT)) if "results" in job.parameters else []
    evidence = [path.read_text(encoding="utf-8") for path in committed]
    return digest([cells, job.parameters, data, evidence, library()])[:16]


@cache
def library() -> str:
    """A hash of what fclkit does, so without comments and docstrings, and of what it runs on."""
    paths = sorted(path for kind in ("py", "json", "html") for path in PACKAGE.rglob(f"*.{kind}"))
    texts = {path: path.read_text(encoding="utf-8") for path in paths}
    parts = [_code(text) if path.suffix == ".py" else text for path, text in texts.items()]
    return digest([sorted(parts), sys.version, *map(version, LIBRARIES)])


@cache
def _code(source: str) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, HAS_DOCSTRING) and ast.get_docstring(node):
            del node.body[0]
    return ast.dump(tree)


@cache
def _dataset_files(dataset: str) -> str:
    """The names, sizes and dates of all that is named like the dataset under the data roots."""

    def letters(text: str) -> str:
        return re.sub(r"[^a-z0-9]", "", text.lower())

    files = []
    for top in (top for root in roots() for top in root.glob("*")):
        if letters(top.name).startswith(letters(dataset)):
            below = os.walk(top, followlinks=True)
            files += [top, *(Path(folder, file) for folder, _, names in below for file in names)]
    stats = ((str(file), file.stat()) for file in files if file.exists())
    return digest(sorted((file, stat.st_size, stat.st_mtime_ns) for file, stat in stats))

"""What the unit tests and the notebook tests share."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


NOTEBOOK_CACHES = pytest.StashKey[str]()


def pytest_configure(config):
    caches = tempfile.TemporaryDirectory(prefix="fclkit-", ignore_cleanup_errors=True)
    config.add_cleanup(caches.cleanup)
    config.stash[NOTEBOOK_CACHES] = caches.name
    config.addinivalue_line("markers", "cuda: compares a CUDA path with the CPU")


def pytest_collectstart(collector):
    # Progress bars and warnings differ from run to run.
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("stderr",)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.path.suffix == ".ipynb":  # nbval takes no fixtures, and its kernel starts next
        os.environ["FCLKIT_CACHE"] = str(Path(item.config.stash[NOTEBOOK_CACHES], item.path.stem))
        os.environ["FCLKIT_STATE"] = os.environ["FCLKIT_CACHE"]
    if item.get_closest_marker("cuda"):
        from fclkit._utils import devices

        if devices.resolve("auto").type != "cuda":
            pytest.skip("needs a CUDA card")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FCLKIT_CACHE", str(cache))
    monkeypatch.setenv("FCLKIT_STATE", str(tmp_path_factory.mktemp("state")))
    return cache


@pytest.fixture(scope="session")
def real_data():
    root = os.environ.get("FCLKIT_DATA")

    def find(name):
        if not root or not (Path(root) / name).exists():
            pytest.skip(f"needs {name} under FCLKIT_DATA")
        return Path(root) / name

    return find


@pytest.fixture(scope="session")
def digits():
    import fclkit

    return fclkit.load("digits")


@pytest.fixture
def write_notebook(tmp_path, monkeypatch):
    """Writes a notebook in the working directory. The first cell is its parameters cell."""
    import nbformat

    monkeypatch.chdir(tmp_path)

    def write(name, parameters, *cells):
        tagged = nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]})
        notebook = nbformat.v4.new_notebook(
            cells=[tagged, *map(nbformat.v4.new_code_cell, cells)],
            metadata={"kernelspec": {"name": "python3", "display_name": "", "language": "python"}},
        )
        Path(name).parent.mkdir(exist_ok=True)
        nbformat.write(notebook, name)
        return name

    return write

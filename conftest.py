"""What the unit tests and the notebook tests share."""

import os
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


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: compares a CUDA path with the CPU")


def pytest_collectstart(collector):
    # Progress bars and warnings differ from run to run.
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("stderr",)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA card")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FCLKIT_CACHE", str(cache))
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

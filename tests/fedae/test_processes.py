"""A run in another process, which is killed, or which meets its twin."""

import json
import subprocess
import sys

import pytest
import torch

import fclkit
from fclkit._utils import files
from fclkit.experiment import loop

OPTIONS = {
    "settings": {"fedae": {"hidden": 16, "latent": 4, "pseudo_samples": 20, "lr": 0.01}},
    "budget": (2, 2),
    "device": "cpu",
}

# It stops in the third of four rounds, with that round's checkpoint written but not yet in place.
PAUSING_RUN = f"""
import json, os
import torch  # first, as under pytest: with conda, the order of imports picks the BLAS
import fclkit

fsync, writes = os.fsync, []

def pausing(descriptor):
    writes.append(descriptor)
    if len(writes) == 3:
        print("paused", flush=True)
        input()
    fsync(descriptor)

os.fsync = pausing
scenario = fclkit.Scenario.private_classes(fclkit.load("digits"), tasks=2)
print(json.dumps(fclkit.run(scenario, "fedae", cache=True, **{OPTIONS}).results))
"""


@pytest.fixture
def other(empty_cache):
    command, pipe = [sys.executable, "-c", PAUSING_RUN], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8") as process:
        try:
            assert process.stdout.readline() == "paused\n"
            yield process
        finally:
            process.kill()


def run(digits, **options):
    scenario = fclkit.Scenario.private_classes(digits, tasks=2)
    return fclkit.run(scenario, "fedae", **OPTIONS, **options)


def times_aside(results):
    result = json.loads(json.dumps(results["fedae"]))
    del result["runtime_s"], result["cumulative_runtime_s"], result["environment"]["commit"]
    return result


def stored(cache):
    return sorted(path.suffix for path in cache.glob("results/*") if path.suffix != ".lock")


def test_a_killed_run_resumes_to_the_same_bits(other, digits, empty_cache, monkeypatch):
    other.kill()
    assert other.wait() != 0
    assert stored(empty_cache) == [".checkpoint", ".part"]

    straight, taken, train = run(digits), [], loop._round
    monkeypatch.setattr(loop, "_round", lambda *given: taken.append(given[1]) or train(*given))
    resumed = run(digits, cache=True)
    assert [(step.task, step.round) for step in taken] == [(1, 0), (1, 1)]
    assert times_aside(resumed.results) == times_aside(straight.results)
    states = [each.models["fedae"].state() for each in (resumed, straight)]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert stored(empty_cache) == [".safetensors"]


def test_a_twin_waits_for_the_running_process_and_both_agree(
    other, digits, empty_cache, monkeypatch
):
    # The other process goes on only once this one says that it is waiting.
    monkeypatch.setattr(files, "note", lambda _: print(file=other.stdin, flush=True))
    twin = run(digits, cache=True)
    assert twin.cached == ["fedae"]
    theirs = json.loads(other.stdout.read())
    assert other.wait() == 0
    assert times_aside(twin.results) == times_aside(theirs) == times_aside(run(digits).results)
    assert stored(empty_cache) == [".safetensors"]

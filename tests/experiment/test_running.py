import errno
import gc
import json
import os
import random
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

import fclkit
from fclkit import FclkitError, Scenario, catalog
from fclkit.experiment import loop


def without_times(run):
    return {
        name: {key: value for key, value in result.items() if "runtime" not in key}
        for name, result in run.results.items()
    }


def stored(cache):
    return sorted(path.suffix for path in cache.glob("results/*") if path.suffix != ".lock")


@pytest.fixture
def scenario(digits):
    return Scenario.si_blurry(digits, tasks=2, clients=2)


def test_a_cached_result_is_the_trained_one_and_a_new_method_trains_alone(scenario):
    first = fclkit.run(scenario, "afcl", cache=True)
    second = fclkit.run(scenario, ["ncm", "afcl"], cache=True)
    assert (first.cached, second.cached) == ([], ["afcl"])
    assert json.dumps(second.results["afcl"]) == json.dumps(first.results["afcl"])
    assert (second.predictions["afcl"] == first.predictions["afcl"]).all()
    assert (second.weights["afcl"] == first.weights["afcl"]).all()
    assert fclkit.run(scenario, "afcl").cached == []


def test_whatever_a_result_depends_on_is_in_its_key(scenario, digits, monkeypatch):
    fclkit.run(scenario, "afcl", cache=True)
    for change in [{"gamma": 2}, {"seed": 1}, {"participation": 0.5}, {"budget": "full"}]:
        assert not fclkit.run(scenario, "afcl", cache=True, **change).cached, change
    for other in [
        replace(scenario, data=replace(digits, train_x=digits.train_x * 2)),
        replace(scenario, data=replace(digits, columns=tuple(map(str, range(64))))),
        Scenario.si_blurry(digits, tasks=2, clients=2, alpha=5),
    ]:
        assert not fclkit.run(other, "afcl", cache=True).cached
    monkeypatch.setattr(catalog.METHODS["afcl"], "version", 1000)
    assert not fclkit.run(scenario, "afcl", cache=True).cached


def test_a_damaged_result_is_trained_again(scenario, empty_cache):
    first = fclkit.run(scenario, "afcl", cache=True)
    (path,) = empty_cache.glob("results/*.safetensors")
    path.write_bytes(path.read_bytes()[:-9])
    again = fclkit.run(scenario, "afcl", cache=True)
    assert (again.cached, without_times(again)) == ([], without_times(first))


class Drift(fclkit.Method):
    """Its weights wander with every global generator."""

    name = "<b>../mine</b>"

    def __init__(self, step=1):
        self.step = step

    def start(self, setup):
        self.weights = np.zeros((setup.width, setup.classes))

    def client_step(self, clients, round):
        return [np.random.randn(*self.weights.shape) * random.random() for _ in clients]

    def server_step(self, uploads, round):
        self.weights = self.weights + np.mean(self.step) * torch.rand(1).item() * sum(uploads)

    def scores(self, x, client=None):
        return x.cpu().numpy() @ self.weights

    def state(self):
        return {("any", "key"): (self.weights, np.int64(1))}


class Versioned(Drift):
    version = 1


def test_a_users_method_without_a_version_always_runs(scenario):
    runs = [fclkit.run(scenario, Drift, cache=True) for _ in range(2)]
    assert runs[1].cached == []
    assert "&lt;b&gt;../mine" in runs[1]._repr_html_()


def test_with_a_version_it_is_cached_until_anything_that_made_it_changes(
    scenario, monkeypatch, tmp_path
):
    def cached(method=Versioned, **settings):
        run = fclkit.run(scenario, method, settings={"Versioned": settings}, cache=True)
        return bool(run.cached)

    assert [cached(), cached(), cached(step=[2]), cached(step=[3]), cached(step=[2])] == [
        0,
        1,
        0,
        0,
        1,
    ]
    assert [cached(Versioned([step])) for step in (4, 5, 4)] == [0, 0, 1]
    assert [cached(step=np.ones(2000)) for _ in range(2)] == [0, 1]
    (tmp_path / "weights").write_text("first")
    changes = {"version": 2, "state": lambda self: 1, "reads": [tmp_path / "weights"]}
    for name, value in changes.items():
        monkeypatch.setattr(Versioned, name, value)
        assert [cached(), cached()] == [0, 1]
    (tmp_path / "weights").write_text("other")
    assert not cached()


@pytest.mark.parametrize(("restores", "rounds_left"), [(True, 1), (False, 4)])
def test_a_users_method_resumes_only_if_it_can_restore_its_state(
    scenario, restores, rounds_left, tmp_path
):
    taken, stop = [], tmp_path / "stop"

    class Stopped(Versioned):
        def client_step(self, clients, round):
            if stop.exists() and (round.task, round.index) == (1, 1):
                raise KeyboardInterrupt
            taken.append(round)
            return super().client_step(clients, round)

        if restores:

            def restore(self, state):
                self.weights, _ = state["any", "key"]

    whole = fclkit.run(scenario, Stopped, budget=(2, 1))
    stop.touch()
    with pytest.raises(KeyboardInterrupt):
        fclkit.run(scenario, Stopped, budget=(2, 1), cache=True)
    taken.clear()
    stop.unlink()
    resumed = fclkit.run(scenario, Stopped, budget=(2, 1), cache=True)
    assert len(taken) == rounds_left
    assert np.array_equal(*(run.models[Drift.name].weights for run in (whole, resumed)))


@pytest.mark.parametrize("method", ["fedae", "fedavg"])
def test_a_run_stopped_by_a_full_disk_resumes_to_the_same_result(
    method, digits, empty_cache, monkeypatch
):
    def run(**options):
        return fclkit.run(
            Scenario.private_classes(digits, tasks=2), method, budget=(2, 1), trials=0, **options
        )

    whole, writes, taken, step = run(), [], [], loop._round

    def fsync(descriptor):
        writes.append(descriptor)
        if len(writes) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(FclkitError, match="No space left"):
        run(cache=True)
    assert stored(empty_cache) == [".checkpoint"]

    monkeypatch.setattr(loop, "_round", lambda *given: taken.append(given[1]) or step(*given))
    assert without_times(run(cache=True)) == without_times(whole)
    assert [(each.task, each.round) for each in taken] == [(1, 0), (1, 1)]
    assert stored(empty_cache) == [".safetensors"]


def test_of_two_identical_runs_at_once_one_trains(scenario):
    with ThreadPoolExecutor(2) as pool:
        runs = list(
            pool.map(lambda _: fclkit.run(scenario, "fedavg", cache=True, trials=2), range(2))
        )
    assert sorted(run.cached for run in runs) == [[], ["fedavg"]]
    assert runs[0].results == runs[1].results


def test_results_say_what_budget_and_settings_gave_them(scenario):
    settings = {"fedavg": {"epochs": 1}, "joint": {"gamma": 3}}
    results = fclkit.run(scenario, ["afcl", "joint", "fedavg"], settings=settings).results
    assert results["fedavg"]["budget"] == {"name": "custom", "rounds": 3, "epochs": 1}
    assert results["afcl"]["setting_sources"] == {"gamma": "paper"}
    assert results["joint"]["setting_sources"] == {"gamma": "yours"}


def test_times_from_other_hardware_are_marked(scenario):
    run = fclkit.run(scenario, ["afcl", "ncm"])
    assert "timed on" not in run.costs()
    run.results["ncm"]["environment"]["hardware"] = "another"
    assert "timed on" in run.costs()


def test_a_users_method_cannot_take_a_built_in_ones_row(scenario):
    class LDA(Drift):
        name = ""

    with pytest.raises(FclkitError, match="Two methods are called LDA"):
        fclkit.run(scenario, ["lda", LDA])


def test_data_in_place_of_a_scenario_is_told_the_mend(digits):
    with pytest.raises(FclkitError, match=r"Scenario\.si_blurry"):
        fclkit.run(digits, "afcl")


def test_a_refusal_in_training_names_the_method(scenario):
    with pytest.raises(FclkitError, match=r"^afcl-recursive: .*gamma=0"):
        fclkit.run(scenario, ["ncm", "afcl-recursive"], gamma=0)


@pytest.mark.parametrize("name", ["afcl", "afcl-plus", "fedae", "fedavg", "glfc"])
def test_a_dropped_model_is_freed_without_waiting_for_the_collector(scenario, name):
    fclkit.run(
        scenario, name, budget=(1, 1), trials=0
    )  # what a first call imports may keep its frames
    gc.disable()
    try:
        run = fclkit.run(scenario, name, budget=(1, 1), trials=0)
        model = weakref.ref(run.models.pop(name))
        assert model() is None
    finally:
        gc.enable()

"""`run(on_upload=, on_round=)`."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import fclkit
from fclkit import FclkitError, Scenario, catalog

SMALL = {"fedae": {"hidden": 8, "latent": 2}, "ranpac": {"projections": 20}}
SMALL["stsa"] = SMALL["ranpac"]


@pytest.fixture(scope="module")
def scenario():
    data = fclkit.load("digits", classes=4, per_class=20)
    return Scenario.class_incremental(data, tasks=2, clients=2, alpha=10)


def run(scenario, name="fedavg", **how):
    settings = {name: SMALL.get(name, {})}
    return fclkit.run(scenario, name, settings=settings, budget=(2, 1), trials=0, **how)


@pytest.mark.parametrize("name", [n for n in catalog.METHODS if not catalog.on_images([n], None)])
def test_hooks_that_only_look_change_no_methods_result(scenario, name):
    senders, rounds = [], []

    def on_round(figures):
        rounds.append(figures | {"drawn": torch.rand(1)})

    hooks = {"on_upload": lambda upload, client, _: senders.append(client), "on_round": on_round}
    plain, hooked = (run(scenario, name, **how).results[name] for how in ({}, hooks))
    assert (hooked["right"], hooked["bytes_sent"]) == (plain["right"], plain["bytes_sent"])
    assert [rounds[-1][key] for key in ("accuracy", "bytes_sent")] == [
        plain["accuracy"],
        plain["bytes_sent"],
    ]
    assert senders == ([] if catalog.METHODS[name].pooled else [0, 1] * len(rounds))


def test_a_changed_upload_reaches_the_server_and_never_the_cache(scenario):
    def silenced(upload, client, round):
        return upload | {"weights": 0 * upload["weights"]}

    attacked = run(scenario, on_upload=silenced, cache=True)
    assert not attacked.models["fedavg"].weights.any()
    honest = run(scenario, cache=True)
    assert honest.models["fedavg"].weights.any()
    assert not run(scenario, on_upload=silenced, cache=True).cached
    identities = [each.results["fedavg"]["identity"]["settings"] for each in (attacked, honest)]
    assert identities[0].keys() - identities[1].keys() == {"on_upload"}


def test_an_edit_in_place_does_not_reach_the_clients_own_model():
    def zeroed(upload, client, round):
        upload["weights"].zero_()

    data = fclkit.load("digits", classes=4, per_class=20)
    model = run(Scenario.private_classes(data, tasks=1), on_upload=zeroed).models["fedavg"]
    assert not model.weights.any() and all(own.any() for own in model.local.values())


def test_on_round_hears_of_every_round_when_it_is_resumed_or_cached(scenario):
    def stop(figures):
        if figures["step"] == 3:
            raise KeyboardInterrupt

    run(scenario, cache=True)
    with pytest.raises(KeyboardInterrupt):
        run(scenario, cache=True, on_round=stop)
    resumed, replayed = [], []
    result = run(scenario, cache=True, on_round=resumed.append).results["fedavg"]
    assert run(scenario, cache=True, on_round=replayed.append).cached
    assert resumed == replayed
    assert [(each["task"], each["round"]) for each in resumed] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    np.testing.assert_allclose([r["seen_accuracy"] for r in resumed[1::2]], result["seen_accuracy"])


def test_a_hook_must_be_a_function(scenario):
    with pytest.raises(FclkitError, match="on_round must be a function"):
        run(scenario, on_round="wandb")
    with pytest.raises(FclkitError, match=r"takes \(upload, client, round\)"):
        run(scenario, on_upload=lambda upload: upload)


def test_a_hook_that_returns_a_part_of_the_upload_is_told_so(scenario):
    with pytest.raises(FclkitError, match="given a dict and returned a Tensor"):
        fclkit.run(scenario, "fedavg", trials=0, on_upload=lambda sent, *_: -sent["weights"])


def test_the_manuals_example_prints_each_round(capsys):
    page = (Path(__file__).parents[2] / "docs" / "library.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"### Hooks.*?```python\n(.*?)```", page, flags=re.DOTALL)
    scenario = Scenario.si_blurry(fclkit.load("digits", per_class=10), tasks=2, clients=2)
    exec(example, {"fclkit": fclkit, "scenario": scenario})
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list("123456")

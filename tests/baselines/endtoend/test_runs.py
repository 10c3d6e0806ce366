"""Through `fclkit.run`, on the digits' own images."""

import itertools

import numpy as np
import pytest
import torch

import fclkit
from fclkit import FclkitError, Scenario
from fclkit._utils import trees
from fclkit.baselines.trainer import Trainer
from fclkit.data import feeding, lazy

NAMES = ["fedavg", "fedprox", "ewc", "glfc", "fedspace", "central"]
OWN = {
    "glfc": {"inversion_steps": 1, "perturbation_steps": 1},
    "fedspace": {"fractal_classes": 4, "fractal_images": 2},
}
# A method's version, and the mean size of its scores.
KNOWN = {
    "fedavg": (1, 0.0806019),
    "fedprox": (1, 0.0794534),
    "ewc": (1, 0.0820408),
    "glfc": (1, 0.852292),
    "fedspace": (1, 0.0384438),
    "central": (1, 1.02834),
}


@pytest.fixture(scope="module")
def data():
    return fclkit.load("digits", classes=4, per_class=12)


def run(scenario, names, model="resnet18", **options):
    shared = {"image_size": 8, "augment": False, "learning_rate": 0.01, "batch_size": 8}
    settings = {name: shared | OWN.get(name, {}) for name in names if name in NAMES}
    return fclkit.run(scenario, names, model=model, settings=settings, **options)


def test_all_learn_under_their_own_row_names(data):
    done = run(Scenario.si_blurry(data, 1, 2, alpha=100), ["afcl", *NAMES], rounds=3, epochs=3)
    assert done.table().index[:3].tolist() == ["AFCL", "FedAvg (resnet18)", "FedProx (resnet18)"]
    assert done.table()["pooled accuracy"].min() > 75
    assert done.results["central"]["bytes_sent"] == 48 * (3 * 8 * 8 + 8)
    assert "tuned" not in done.results["ewc"]["setting_sources"].values()  # that was on features


@pytest.mark.parametrize("name", ["ewc", "glfc", "fedspace"])
def test_an_interrupted_run_resumes_to_the_same_weights(data, name, monkeypatch, capsys):
    scenario = Scenario.private_classes(data, tasks=2, clients=2, per_task=1)
    options = {"budget": (2, 1), "participation": 0.5}
    whole = run(scenario, [name], **options)
    save, saves = trees.save, itertools.count(1)

    def interrupted(*arguments):
        save(*arguments)
        if next(saves) in (1, 3):
            raise KeyboardInterrupt

    monkeypatch.setattr(trees, "save", interrupted)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run(scenario, [name], **options, cache=True)
    resumed = run(scenario, [name], **options, cache=True)
    assert "resuming after round 3" in capsys.readouterr().err
    assert torch.equal(resumed.models[name].weights, whole.models[name].weights)
    for key in ("bytes_sent", "bytes_stored", "all_seen"):
        assert resumed.results[name][key] == whole.results[name][key]


def test_training_never_decodes_more_than_a_batch(data, monkeypatch):
    sizes, batches = [], feeding.batches
    monkeypatch.setattr("fclkit.baselines.endtoend.network.PIXELS_AT_ONCE", 8 * 8 * 8)
    monkeypatch.setattr(feeding, "batches", lambda *a: sizes.append(a[1]) or batches(*a))
    run(Scenario.si_blurry(data, 2, 1), ["ewc", "glfc", "fedspace"], budget=(1, 1))
    assert max(sizes) == 8


@pytest.mark.parametrize("model", ["resnet18", "resnet18-scratch"])
@pytest.mark.parametrize("name", NAMES)
def test_the_known_answer_of_this_version(data, name, model, monkeypatch):
    """If one changes, raise that class's `version`. Both models have the tests' small body."""
    if name == "ewc":  # versions of torch draw a single label differently
        monkeypatch.setattr(torch.Tensor, "multinomial", lambda p, *_, **__: p.argmin())
    done = run(Scenario.si_blurry(data, 2, 2, alpha=1), [name], model, budget=(1, 2), device="cpu")
    x = lazy.LazyImages(data.test_images, torch.arange(8), 8, torch.device("cpu"))
    answer = float(done.models[name].scores(x).abs().mean())
    assert (done.models[name].version, answer) == pytest.approx(KNOWN[name], rel=2e-3)
    assert done.results[name]["label"].endswith(f" ({model})")


def test_the_cache_tells_models_apart(data):
    scenario, options = Scenario.si_blurry(data, 1, 1), {"budget": (1, 1), "cache": True}
    models = ("resnet18", "resnet18-scratch", "resnet18")
    assert [bool(run(scenario, ["fedavg"], m, **options).cached) for m in models] == [0, 0, 1]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"model": "resnet18", "methods": "afcl"}, "names none of them"),
        ({"model": "resnet"}, "resnet18-scratch"),
        ({"model": "resnet18", "settings": {"fedavg": {"hidden": 8}}}, "hidden"),
        ({"settings": {"fedavg": {"image_size": 8}}}, "image_size"),
    ],
)
def test_what_cannot_run_is_refused(data, given, cause):
    with pytest.raises(FclkitError, match=cause):
        fclkit.run(Scenario.si_blurry(data, 1, 1), **{"methods": "fedavg"} | given)


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(data):
    scenario = Scenario.si_blurry(data, 2, 2, alpha=100)
    cpu, cuda = (run(scenario, NAMES, device=device) for device in ("cpu", "cuda"))
    for name in NAMES:
        assert np.mean(cpu.predictions[name] == cuda.predictions[name]) > 0.8


def test_cudnn_is_deterministic_while_a_method_trains(data, monkeypatch):
    flags, cudnn, fit = [], torch.backends.cudnn, Trainer.fit
    monkeypatch.setattr(cudnn, "benchmark", True)
    monkeypatch.setattr(
        Trainer, "fit", lambda *a: flags.append((cudnn.deterministic, cudnn.benchmark)) or fit(*a)
    )
    run(Scenario.si_blurry(data, 1, 1), ["fedavg"], budget=(1, 1))
    assert flags == [(True, False)]
    assert cudnn.benchmark

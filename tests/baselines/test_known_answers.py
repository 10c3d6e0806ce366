"""Each version's answer, which must not depend on the processor."""

import pytest
import torch

import fclkit
from fclkit.baselines import forms

# A method's version, and the mean size of its scores. If those change, raise the version.
KNOWN = {
    "fedavg": (3, 2.001312),
    "fedprox": (3, 1.943894),
    "ewc": (3, 2.000486),
    "glfc": (3, 3.054176),
    "fedspace": (3, 0.2266237),
    "lwf": (3, 1.956994),
    "ccvr": (1, 3.102460),
    "fedavg-paper": (1, 0.552029),
    "fedprox-paper": (1, 0.543398),
    "ewc-paper": (1, 0.551189),
    "glfc-paper": (1, 1.10841),
    "fedspace-paper": (1, 0.182526),
    "central": (1, 1.77708),
}


@pytest.mark.parametrize("name", [name for name in forms.METHODS if name != "fedmgp"])
def test_the_known_answer_of_this_version(digits, name):
    scenario = fclkit.Scenario.si_blurry(digits, tasks=2, clients=2, alpha=1)
    model = fclkit.run(scenario, name, budget=(2, 1), trials=0, device="cpu").models[name]
    answer = float(model.scores(torch.tensor(digits.test_x, dtype=torch.float32)).abs().mean())
    assert (model.version, answer) == pytest.approx(KNOWN[name], rel=2e-5)

from dataclasses import dataclass

import pytest
import torch

import fclkit
from fclkit import FclkitError, catalog
from fclkit.afcl.sums import ridge
from fclkit.baselines import forms
from fclkit.closed_form.federated import ClosedForm

MINE = """
from fclkit import catalog

class Mine(catalog.METHODS['afcl']):
    name = 'Mine'
"""


# A method's version, and the mean size of its scores. If those change, raise the version.
KNOWN = {
    "afcl": (1, 0.170407),
    "afcl-compact": (2, 69.8899),
    "afcl-plus": (1, 79.4908),
    "afcl-plus-light": (1, 68.676),
    "afcl-private": (1, 0.0138556),
    "afcl-recursive": (1, 0.170407),
    "joint": (1, 0.170407),
    "lda": (1, 35.8491),
    "ncm": (1, 4.14159),
    "fedncm": (1, 2.93535),
    "fed3r": (2, 0.0693606),
    "fedcof": (2, 0.79606),
    "ranpac": (1, 0.160657),
    "gh-lda": (2, 37.1977),
    "fedcgs": (1, 45.0861),
    "fedae": (1, 5.25498),
    "stsa": (1, 26.1681),
    "fecam": (1, 0.488376),
}


@pytest.fixture
def scenario(digits):
    return fclkit.Scenario.si_blurry(digits, tasks=2, clients=2, alpha=1)


@pytest.mark.parametrize("name", [n for n in catalog.METHODS if n not in forms.METHODS])
def test_the_known_answer_of_this_version(scenario, digits, name):
    small = {"fedae": {"hidden": 16, "latent": 4, "lr": 0.01}, "ranpac": {"projections": 50}}
    settings = {name: small.get(name, {})}
    run = fclkit.run(scenario, name, settings=settings, budget=(2, 1), device="cpu", trials=0)
    model = run.models[name]
    answer = float(model.scores(torch.tensor(digits.test_x, dtype=model.dtype)).abs().mean())
    version = run.results[name]["environment"]["version"]
    assert (version, answer) == pytest.approx(KNOWN[name], rel=1e-4)


@pytest.mark.parametrize("value", ["[afcl, ncm]", "afcl,ncm", "['afcl','ncm']", ("afcl", "ncm")])
def test_a_list_of_methods_in_any_spelling(scenario, value):
    assert list(fclkit.run(scenario, value).results) == ["afcl", "ncm"]


@pytest.mark.parametrize(
    ("methods", "settings", "named"),
    [
        (["fedavgg"], None, "'fedavg'"),
        (["afcl", "afcl"], None, "afcl"),
        ([], None, "methods"),
        (["mine.py"], None, "mine.py:"),
        (["absent.py:Mine"], None, "absent.py"),
        (["fedprox"], {"fedprox": {"muu": 1}}, "'mu'"),
        *((["fedprox"], {"fedprox": {"mu": mu}}, "fedprox.mu") for mu in (-1, True, 1e999, None)),
        (["fedae"], {"fedae": {"fusion": "mean"}}, "average"),
        (["fedae"], {"fedae": {"pseudo_samples": 0.5}}, "fedae.pseudo_samples"),
        (["afcl"], {"fedprox": {"mu": 1}}, "fedprox"),
        (["afcl"], {"afcl": {"epochs": 1}}, "epochs"),
        (["afcl"], {"gamma": 1}, "settings"),
    ],
)
def test_a_refusal_names_what_is_wrong(scenario, methods, settings, named):
    with pytest.raises(FclkitError, match=named):
        fclkit.run(scenario, methods, settings=settings)


def test_a_class_in_a_file_runs_with_its_settings(tmp_path, digits):
    (tmp_path / "my file.py").write_text(MINE, encoding="utf-8-sig")
    methods = ["afcl", f"{tmp_path / 'my file.py'}:Mine"]
    scenario = fclkit.Scenario.si_blurry(digits)
    run = fclkit.run(scenario, methods, gamma=500, settings={"Mine": {"gamma": 500}})
    assert (run.predictions["Mine"] == run.predictions["afcl"]).all()
    with pytest.raises(FclkitError, match="Did you mean 'Mine'"):
        fclkit.run(scenario, [f"{tmp_path / 'my file.py'}:Mien"])
    with pytest.raises(FclkitError, match="unexpected keyword argument 'mu'"):
        fclkit.run(scenario, methods, settings={"Mine": {"mu": 1}})


@pytest.mark.parametrize("base", [object, fclkit.Method])
def test_a_class_that_breaks_the_protocol_is_told_what_it_lacks(scenario, base):
    class Half(base):
        def start(self, setup): ...
        def client_step(self, clients, round): ...
        def scores(self, x): ...

    with pytest.raises(FclkitError) as refusal:
        fclkit.run(scenario, Half)
    steps = ("start", "client_step", "server_step", "scores")
    assert [step for step in steps if f"{step}(" in str(refusal.value)] == ["server_step", "scores"]


def test_a_new_closed_form_method_is_one_class_with_plain_defaults(digits, monkeypatch):
    @dataclass(eq=False, kw_only=True)
    class Fixed(ClosedForm):
        name, label = "fixed", "Fixed ridge"
        penalty: float = 2.0

        def head(self, total):
            return ridge(total, self.penalty)

    monkeypatch.setitem(catalog.METHODS, "fixed", Fixed)
    run = fclkit.run(fclkit.Scenario.si_blurry(digits), ["fixed", "afcl"], gamma=2)
    assert (run.weights["fixed"] == run.weights["afcl"]).all()
    assert run.results["fixed"]["setting_sources"] == {"penalty": "ours"}
    assert catalog.candidates(Fixed, 64) == {}

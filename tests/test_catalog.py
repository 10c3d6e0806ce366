import pytest

import fclkit
from fclkit import FclkitError, catalog

MINE = """
from fclkit.analytic.methods import LinearMethod

class Mine(LinearMethod):
    pass
"""


@pytest.mark.parametrize("value", ["[afcl, ncm]", "afcl,ncm", "['afcl','ncm']", ("afcl", "ncm")])
def test_a_list_of_methods_in_any_spelling(value):
    assert catalog.check_methods(value) == ["afcl", "ncm"]


@pytest.mark.parametrize(
    ("methods", "settings", "message"),
    [
        (["fedavgg"], None, "Did you mean 'fedavg'"),
        (["afcl", "afcl"], None, "twice"),
        ([], None, "empty"),
        (["mine.py"], None, "mine.py:MyMethod"),
        (["absent.py:Mine"], None, "no file absent.py"),
        (["fedprox"], {"fedprox": {"muu": 1}}, "Did you mean 'mu'"),
        (["fedprox"], {"fedprox": {"mu": -1}}, "fedprox.mu must be"),
        (["afcl"], {"fedprox": {"mu": 1}}, "Add it to methods"),
        (["afcl"], {"afcl": {"epochs": 1}}, "Unknown afcl setting"),
        (["afcl"], {"gamma": 1}, "must look like"),
    ],
)
def test_refusals_name_the_mend(methods, settings, message):
    with pytest.raises(FclkitError, match=message):
        catalog.check_settings(settings, catalog.check_methods(methods))


def test_a_class_in_a_file_runs_with_its_settings(tmp_path, digits):
    (tmp_path / "my file.py").write_text(MINE, encoding="utf-8-sig")
    methods = ["afcl", f"{tmp_path / 'my file.py'}:Mine"]
    scenario = fclkit.Scenario.si_blurry(digits)
    run = fclkit.run(scenario, methods, gamma=500, settings={"Mine": {"gamma": 500}})
    assert (run.predictions["Mine"] == run.predictions["afcl"]).all()
    with pytest.raises(FclkitError, match="Did you mean 'Mine'"):
        catalog.build_method(f"{tmp_path / 'my file.py'}:Mien", {})
    with pytest.raises(FclkitError, match="unexpected keyword argument 'mu'"):
        catalog.build_method(methods[1], {"mu": 1})


@pytest.mark.parametrize("base", [object, fclkit.Method])
def test_a_class_that_breaks_the_protocol_is_told_what_it_lacks(base):
    class Half(base):
        def start(self, setup): ...
        def client_step(self, clients, round): ...
        def scores(self, x): ...

    with pytest.raises(FclkitError) as refusal:
        catalog.build_method(Half, {})
    assert "needs server_step(self, uploads, round) and scores(self, x, client)." in str(
        refusal.value
    )

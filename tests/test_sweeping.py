import pytest

import fclkit
from fclkit import FclkitError

CELL = """
import fclkit
from fclkit import workbook
p = workbook.parameters(dataset=dataset, methods=methods, seed=seed, output_dir=output_dir)
scenario = fclkit.Scenario.si_blurry(workbook.load(p), tasks=2, seed=p.seed)
workbook.save("mine", p, fclkit.run(scenario, p.methods, cache=True))
"""
GUESS = """
import fclkit, torch
class Guess(fclkit.Method):
    version = 1
    def start(self, setup): pass
    def client_step(self, clients, round): return [0] * len(clients)
    def server_step(self, uploads, round): pass
    def scores(self, x, client=None): return torch.eye(10)[[LABEL] * len(x)]
"""


def test_an_edited_class_of_a_notebook_runs_again_and_only_its_runs_come_back(
    write_notebook, digits
):
    from IPython.core.interactiveshell import InteractiveShell

    name = write_notebook(
        "mine.ipynb", "dataset='digits'\nmethods=None\nseed=0\noutput_dir=None", CELL
    )
    shell = InteractiveShell(user_ns={"__name__": "__main__"})
    for label, others in ((3, ["ncm"]), (8, [])):
        shell.run_cell(GUESS.replace("LABEL", str(label))).raise_error()
        results = fclkit.sweep(name, methods=[shell.user_ns["Guess"], *others])
        assert sorted(results.method) == ["Guess", *others]
        share = 100 * (digits.test_y == label).mean()
        assert results.set_index("method").accuracy["Guess"] == pytest.approx(share)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"alpah": 1}, "'alpha'"),
        ({"alpha": [1, -1]}, "alpha"),
        ({"seed": []}, "empty"),
        ({"methods": [object()]}, "as its class"),
        ({"class_order": -1}, "class_order"),
        ({"split": "nowhere.json"}, "no file"),
        ({"output_dir": "x"}, "out="),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(tmp_path, given, words):
    with pytest.raises(FclkitError, match=words):
        fclkit.sweep("bench", tmp_path, **given)
    assert not list(tmp_path.iterdir())

import random

import numpy as np
import pytest

import fclkit
from fclkit import FclkitError, Scenario

SOURCE = """
import random
import numpy as np

class Mine:
    name = "Guess_1"
    def __init__(self, spread=1.0, epochs=7, log=None):
        self.spread = spread
    def start(self, setup):
        self.classes = setup.classes
    def client_step(self, clients, round):
        return [0 for client in clients]
    def server_step(self, uploads, round):
        pass
    def scores(self, x, client=None):
        bias = [random.random() for _ in range(self.classes)]
        return self.spread * np.random.rand(len(x), self.classes) + bias
"""


@pytest.fixture
def run(digits, tmp_path):
    def run(source=SOURCE, file="mine.py", **settings):
        (tmp_path / file).write_text(source)
        scenario = Scenario.si_blurry(digits, tasks=2, clients=2)
        return fclkit.run(scenario, f"{tmp_path / file}:Mine", settings={"Mine": settings})

    return run


def test_a_result_records_the_file_the_arguments_and_the_code(run):
    first, given, edited = (
        each.results["Guess_1"]
        for each in (run(), run(spread=2), run(SOURCE.replace("+ bias", "- bias"), "other.py"))
    )
    assert first["settings"] == {"spread": 1.0, "epochs": 7}
    assert given["settings"] == {"spread": 2, "epochs": 7}
    assert first["identity"]["code"] == given["identity"]["code"]
    assert first["identity"]["code"] != edited["identity"]["code"]
    assert edited["environment"]["file"] == "other.py"


def test_an_argument_called_epochs_is_not_silently_passed_over(run):
    with pytest.raises(FclkitError, match="Rename the argument"):
        run(epochs=1)


def test_numpys_and_pythons_generators_are_seeded_and_put_back(run):
    predictions = []
    for seed in (1, 2):
        random.seed(seed)
        np.random.seed(seed)
        predictions.append(run().predictions["Guess_1"].tolist())
        assert random.random() == random.Random(seed).random()
        assert np.random.rand() == np.random.RandomState(seed).rand()
    assert predictions[0] == predictions[1]

"""What the loop hands to a method that takes images or blocks."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import fclkit
from fclkit import Dataset, FclkitError, Scenario
from fclkit.data import lazy
from fclkit.experiment import estimates, loop

LABELS = np.array([0, 0, 1, 1, 2, 2])
PLAIN = Dataset(np.zeros((6, 1)), LABELS, np.zeros((6, 1)), LABELS)
# An image's one shade tells its row, and no two have the same shape.
SHADES = [np.full((3 + row, 4), row, np.uint8) for row in range(12)]
DATA = replace(PLAIN, train_images=SHADES[:6], test_images=SHADES[6:])
SPLIT = [[[0, 1], [2]], [[3], [4, 5]]]


def shades(batch):
    return (255 * batch.mean((1, 2, 3))).round().int().tolist()


class Keeper:
    """It sends and keeps each client's first image."""

    takes, image_size = "images", 4

    def start(self, setup):
        self.setup, self.kept, self.tested = setup, [], []

    def client_step(self, clients, round):
        return [client.x.subset([0]) for client in clients]

    def server_step(self, uploads, round):
        self.kept = [torch.cat([*self.kept, *uploads])]

    def scores(self, x, client=None):
        self.tested = [shades(batch) for batch in x.split(4)]
        return torch.zeros(len(x), 3)

    def state(self):
        return self.kept

    def restore(self, state):
        self.kept = state


def test_a_method_gets_its_own_rows_as_images_and_their_bytes_are_counted():
    run = fclkit.run(Scenario.from_indices(DATA, SPLIT), Keeper, budget=(1, 1))
    model, result = run.models["Keeper"], run.results["Keeper"]
    assert shades(model.kept[0][:]) == [0, 2, 3, 4]
    assert model.kept[0][torch.tensor([[3, 0]])].shape == (1, 2, 3, 4, 4)
    assert model.tested == [[6, 7, 8, 9], [10, 11]]
    assert result["bytes_sent"] == result["bytes_stored"] == 4 * 3 * 4 * 4
    with pytest.raises(TypeError, match=r"x\[rows\]"):
        torch.nn.Conv2d(3, 1, 1)(model.kept[0])


def test_only_the_batches_that_are_asked_for_are_decoded(monkeypatch):
    decoded, decode = [], lazy.decode
    monkeypatch.setattr(lazy, "decode", lambda item: decoded.append(item[0, 0]) or decode(item))
    fclkit.run(Scenario.from_indices(DATA, SPLIT[:1]), Keeper)
    assert decoded == list(range(6, 12))


def test_kept_images_come_back_from_a_checkpoint(tmp_path):
    scenario, plan = Scenario.from_indices(DATA, SPLIT), loop.Plan(1, 1, 1, 0, torch.device("cpu"))
    loop.Training(scenario, plan, "", Keeper()).run(tmp_path / "checkpoint")
    second = loop.Training(scenario, plan, "", Keeper())
    second.take = lambda step: None  # so that all it knows comes from the file
    second.run(tmp_path / "checkpoint")
    assert shades(second.method.kept[0][:]) == [0, 2]


@pytest.mark.parametrize(
    ("data", "cause"),
    [(PLAIN, "holds only features"), (replace(DATA, test_images=SHADES), "one for each row")],
)
def test_missing_images_are_refused_before_any_method_runs(data, cause, monkeypatch):
    monkeypatch.delattr(loop.Training, "started")
    with pytest.raises(FclkitError, match=f"Keeper .*{cause}"):
        fclkit.run(Scenario.from_indices(data, SPLIT), ["afcl", Keeper])


def test_days_of_training_are_foretold_from_a_few_rows(digits, monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(loop.time, "perf_counter", lambda: clock[0])

    class Slow(Keeper):
        def client_step(self, clients, round):
            if not self.setup.rehearsal:
                raise KeyboardInterrupt
            clock[0] += 10 * len(clients[0].y)
            return super().client_step(clients, round)

        def other_seconds(self, arrivals):
            return 8640 * arrivals

    scenario = Scenario.from_indices(digits, [np.arange(864)])
    with pytest.raises(KeyboardInterrupt):
        fclkit.run(scenario, Slow, budget=(5, 4))
    assert "about 3.0 days" in capsys.readouterr().err
    assert clock[0] == 10 * sum(estimates.PROBE_ROWS[:2])


def test_a_method_that_takes_blocks_gets_them_and_otherwise_the_features():
    class OnBlocks(Keeper):
        takes = "blocks"

        def client_step(self, clients, round):
            return [client.x for client in clients]

        def scores(self, x, client=None):
            self.tested = x
            return torch.zeros(len(x), 3)

    blocks, widths = np.arange(18.0).reshape(6, 3), {"a": 1, "b": 2}
    rich = replace(PLAIN, train_blocks=blocks, test_blocks=-blocks, block_widths=widths)
    for data, train, test in ((rich, blocks, -blocks), (PLAIN, PLAIN.train_x, PLAIN.test_x)):
        run = fclkit.run(Scenario.from_indices(data, SPLIT), OnBlocks, budget=(1, 1))
        model = run.models["OnBlocks"]
        np.testing.assert_array_equal(model.kept[0], train)
        np.testing.assert_array_equal(model.tested, test)
        assert (model.setup.blocks, model.setup.width) == (data.block_widths, train.shape[1])


def test_every_table_of_a_slice_says_so():
    data = fclkit.load("digits", classes=4, per_class=10)
    run = fclkit.run(Scenario.si_blurry(data, 2, 2))
    for shown in (run.table().to_csv(), run.costs().to_csv(), repr(run), run._repr_html_()):
        assert "digits (slice: classes=4 per_class=10)" in shown
    assert "This is a slice" in run.provenance()
    assert run.data_record["slice"] == "classes=4 per_class=10"

"""What the loop hands to a method that takes images, blocks or a table."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_wine
from sklearn.preprocessing import StandardScaler

import fclkit
from fclkit import Dataset, FclkitError, Scenario, catalog
from fclkit.data import feeding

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
    decoded, batches = [], feeding.batches

    def logged(items, *how):
        decoded.extend(item[0, 0] for item in items)
        return batches(items, *how)

    monkeypatch.setattr(feeding, "batches", logged)
    fclkit.run(Scenario.from_indices(DATA, SPLIT[:1]), Keeper)
    assert decoded == list(range(6, 12))


def test_kept_images_come_back_from_a_checkpoint(tmp_path):
    stop_at = tmp_path / "task"  # in a file, since a variable is part of the method's identity

    class Stopped(Keeper):
        version = 1

        def client_step(self, clients, round):
            if stop_at.read_text(encoding="utf-8") == str(round.task):
                raise KeyboardInterrupt
            return super().client_step(clients, round)

    scenario = Scenario.from_indices(DATA, SPLIT)
    stop_at.write_text("1", encoding="utf-8")
    with pytest.raises(KeyboardInterrupt):
        fclkit.run(scenario, Stopped, budget=(1, 1), cache=True)
    stop_at.write_text("0", encoding="utf-8")  # the first task is not trained again
    model = fclkit.run(scenario, Stopped, budget=(1, 1), cache=True).models["Stopped"]
    assert shades(model.kept[0][:]) == [0, 2, 3, 4]


@pytest.mark.parametrize(
    ("data", "cause"),
    [(PLAIN, "holds only features"), (replace(DATA, test_images=SHADES), "one for each row")],
)
def test_missing_images_are_refused_before_any_method_runs(data, cause, monkeypatch):
    monkeypatch.setattr(catalog.METHODS["afcl"], "start", lambda self, setup: 1 / 0)
    with pytest.raises(FclkitError, match=f"Keeper .*{cause}"):
        fclkit.run(Scenario.from_indices(data, SPLIT), ["afcl", Keeper])


def test_a_long_run_on_images_says_so_before_it_starts(capsys):
    scenario = Scenario.from_indices(DATA, SPLIT)
    fclkit.run(scenario, Keeper, budget=(2, 10), device="cpu")
    assert "passes" not in capsys.readouterr().err
    fclkit.run(scenario, Keeper, budget=(2, 10_000), device="cpu")
    assert "120,000 passes" in capsys.readouterr().err


def wine(units=1.0, start=0.0):
    """With a column of seconds from `start`, and one that is constant in the first task."""
    x, y = load_wine(return_X_y=True)
    generator = np.random.default_rng(0)
    seconds, late = start + generator.integers(20, size=len(y)) + 5 * y, (y == 2) * x[:, 0]
    x = np.column_stack([x, seconds, late]) * units
    data = Dataset(x[::2], y[::2], x[1::2], y[1::2], columns=tuple("abcdefghijklmno"))
    tasks = [np.flatnonzero(data.train_y < 2), np.flatnonzero(data.train_y == 2)]
    return Scenario.from_indices(data, [[rows[::2], rows[1::2]] for rows in tasks])


@pytest.mark.parametrize(
    "name", ["fedae", "fedavg", "fedprox", "ewc", "glfc", "fedspace", "central"]
)
def test_the_units_of_a_table_do_not_change_a_trained_methods_predictions(name):
    def run(scenario):
        return fclkit.run(scenario, name, budget=(2, 3), device="cpu", trials=0)

    plain = run(wine())
    x = torch.tensor(plain.scenario.data.standardised().test_x, dtype=torch.float32)
    assert len(set(plain.predictions[name])) > 1
    for other in (wine(start=1.7e9), wine(np.resize([1e9, 1, 1e-9], 15)), wine(1e9, 1.7e9)):
        changed = run(other)
        assert changed.predictions[name].tolist() == plain.predictions[name].tolist()
        scores = (each.models[name].scores(x) for each in (plain, changed))
        torch.testing.assert_close(*scores, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("takes", ["features", "standardised"])
def test_a_users_method_gets_a_table_as_it_is_unless_it_asks(takes):
    class OnTable(Keeper):
        dtype = torch.float64

        def client_step(self, clients, round):
            return [client.x for client in clients]

        def scores(self, x, client=None):
            self.tested = x
            return torch.zeros(len(x), 3)

    OnTable.takes, scenario = takes, wine()
    data, model = scenario.data, fclkit.run(scenario, OnTable, device="cpu").models["OnTable"]
    scaled = StandardScaler().fit(data.train_x).transform(data.test_x)
    np.testing.assert_allclose(model.tested, data.test_x if takes == "features" else scaled)
    assert model.setup.columns == (data.columns if takes == "features" else None)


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
        run = fclkit.run(Scenario.from_indices(data, SPLIT), OnBlocks, budget=(1, 1), device="cpu")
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

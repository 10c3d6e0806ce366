"""FedAvg itself, and what every baseline inherits from it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, load_wine
from torch.nn.functional import cross_entropy, pad

import fclkit
from fclkit._utils import trees
from fclkit.baselines import forms
from fclkit.baselines.stack import Stack
from fclkit.baselines.trainer import Trainer

METHODS = ["fedavg", "fedprox", "ewc", "glfc", "fedspace", "lwf", "ccvr", "central"]
FEDERATED = [name for name in METHODS if name != "central"]

unsearched = partial(fclkit.run, trials=0)


@pytest.mark.parametrize("hidden", [0, 16])
def test_the_loss_is_cross_entropy_over_the_seen_classes(started, client, follows, hidden):
    method, own = started("fedavg", hidden=hidden), client(0, [0, 1, 1])
    method.seen = torch.tensor([True, True, True, False])
    follows(method, own, lambda network: cross_entropy(network(own.x)[1][:, :3], own.y))


@pytest.mark.parametrize(
    ("mask", "labels"), [("client", [0, 1]), ("batch", [0, 1]), ("batch", [0])]
)
def test_a_logit_of_zero_stands_in_for_the_masked_classes(started, client, follows, mask, labels):
    method, own = started("fedavg", mask=mask), client(0, labels * 2)
    method.seen[:] = True

    def loss(network):
        return cross_entropy(pad(network(own.x)[1][:, : len(labels)], (0, 1)), own.y)

    follows(method, own, loss)


@pytest.mark.parametrize(
    ("mask", "rivals"), [("seen", [0, 1, 2, 3]), ("client", [0, 1, 2]), ("batch", [0, 1])]
)
def test_the_mask_says_which_classes_compete(started, client, mask, rivals):
    method = started("fedavg", hidden=0, mask=mask)
    method.seen[:] = True
    gradient = method.gradient(method.stacked([client(0, [3]), client(1, [0, 1, 2])]))
    layers = method.network.layers(method.weights)
    _, at_bias = gradient(layers, torch.tensor([[1, 2]]), torch.tensor([[0.5, 0.5]]))
    assert at_bias.flatten().nonzero()[:, 0].tolist() == rivals


@pytest.mark.parametrize("hidden", [0, 16])
@pytest.mark.parametrize("mask", ["seen", "client", "batch"])
@pytest.mark.parametrize("name", FEDERATED)
def test_leaving_out_the_rows_of_the_head_that_cannot_move_changes_nothing(
    started, client, play, name, mask, hidden
):
    settings = {"mask": mask, "hidden": hidden, "weight_decay": 0, "classes": 6}
    quick, plain = started(name, **settings), started(name, **settings)
    plain.stacked = lambda clients: Stack(clients, torch.ones(len(clients), 6, dtype=torch.bool))
    for method in (quick, plain):
        method.trainer = replace(method.trainer, epsilon=0.1, learning_rate=0.05)
        if name == "fedspace":  # its draws of classes depend on how many there are
            method.draw = first_prototype
        for task, held in enumerate([([0, 1], [1]), ([3], [0, 2, 3])]):
            for index in range(2):
                play(method, [client(k, own * 5) for k, own in enumerate(held)], task, index)
    torch.testing.assert_close(quick.weights, plain.weights)


def first_prototype(prototypes, chances, count):
    labels = chances.argmax(1, keepdim=True).expand(-1, count)
    return prototypes[labels], labels


@pytest.mark.parametrize("tasks", [1, 2, 10])
@pytest.mark.parametrize("name", FEDERATED)
def test_clients_of_one_class_each_learn(digits, name, tasks):
    rows = [np.flatnonzero(digits.train_y == label) for label in range(10)]
    holdings = [rows[first::tasks] for first in range(tasks)]
    scenario = fclkit.Scenario.from_indices(digits, holdings)
    assert accuracy(scenario, name, budget=(2, 2)) > (70 if tasks < 10 else 40)


def accuracy(scenario, name, budget="full", **settings):
    run = unsearched(scenario, name, settings={name: settings}, budget=budget)
    return run.results[name]["accuracy"]


@pytest.mark.parametrize("table", [load_wine, load_digits])
def test_the_default_rate_is_near_the_best_on_a_small_table(table, tmp_path):
    table(as_frame=True).frame.to_csv(tmp_path / "table.csv", index=False)
    scenario = fclkit.Scenario.si_blurry(fclkit.load(tmp_path / "table.csv", label="target"))
    best = max(accuracy(scenario, "fedavg", learning_rate=rate) for rate in (0.003, 0.03, 0.3, 3))
    searched = fclkit.run(scenario, "fedavg", budget="full").results["fedavg"]["accuracy"]
    assert min(accuracy(scenario, "fedavg"), searched) > max(best - 5, 80)


@pytest.mark.parametrize("name", FEDERATED)
def test_the_last_bit_of_the_features_does_not_decide_the_model(digits, name):
    """At the highest rate that a search may choose. Another processor rounds as differently."""
    rate = forms.METHODS[name].rates(64)[-1]

    def weights(x):
        scenario = fclkit.Scenario.private_classes(replace(digits, train_x=x))
        run = unsearched(scenario, forms.METHODS[name](learning_rate=rate), budget=(2, 4))
        return next(iter(run.models.values())).weights

    x = digits.train_x.astype(np.float32)
    up = np.random.default_rng(0).random(x.shape) < 0.5
    plain, nudged = weights(x), weights(np.where(up & (x > 0), np.nextafter(x, x + 1), x))
    assert 0 < (plain - nudged).norm() < 1e-4 * plain.norm()


@pytest.mark.parametrize("mask", ["seen", "client"])
@pytest.mark.parametrize("name", METHODS)
def test_each_baseline_learns_with_a_linear_head_and_any_mask(digits, name, mask):
    scenario = fclkit.Scenario.si_blurry(digits, tasks=2, clients=2, alpha=1)
    assert accuracy(scenario, name, (2, 1), hidden=0, mask=mask, learning_rate=0.03) > 50


def test_clients_of_0_1_and_3_rows_that_send_2_and_6_average_to_5(digits, monkeypatch):
    fit = Trainer.fit

    def then_overwrite(self, start, sizes, *rest):
        trained = fit(self, start, sizes, *rest)  # refuses a loss that is not finite
        return [w.fill_({1: 2, 3: 6}[size]) for w, size in zip(trained, sizes, strict=True)]

    monkeypatch.setattr(Trainer, "fit", then_overwrite)
    scenario = fclkit.Scenario.from_indices(digits, [[np.arange(0), np.arange(1), np.arange(1, 4)]])
    model = unsearched(scenario, "fedavg", budget=(1, 1)).models["fedavg"]
    assert model.weights.unique().tolist() == [5]


def test_clients_that_step_by_2_and_4_average_to_3(started, client, play, monkeypatch):
    def step(layers, *_):
        for layer in layers:
            layer[0] += 2
            layer[1] += 4

    monkeypatch.setattr("fclkit.baselines.trainer.adam_step", step)
    method = started("fedavg", epochs=1)
    start = method.weights.zero_()
    play(method, [client(0, [0, 1]), client(1, [0, 1])])
    assert method.weights.unique().tolist() == [3]
    assert not start.any()


def test_uploads_keep_the_clients_order_across_stacks(started, client, play):
    sizes = [5, 1, 9, 3, 12, 2, 7, 4, 11, 6]
    method = started("fedavg")
    uploads = play(method, [client(k, [k % 2] * size) for k, size in enumerate(sizes)])
    assert [upload["rows"] for upload in uploads] == sizes
    assert all(upload["weights"] is method.local[str(k)] for k, upload in enumerate(uploads))


def test_a_local_model_is_the_clients_own_and_is_kept_only_if_asked(started, client, play):
    clients = [client(0, [0] * 8), client(1, [1] * 8)]
    method = started("fedavg", epochs=30, learning_rate=0.05)
    play(method, clients)
    for own in clients:
        assert method.scores(own.x, own.id).argmax(1).tolist() == own.y.tolist()
    assert not torch.equal(method.scores(own.x, own.id), method.scores(own.x))
    assert method.scores(own.x)[:, 2:].isneginf().all()

    lean = started("fedavg", local_models=False)
    play(lean, clients)
    assert trees.nbytes(lean.state()) < 1.2 * lean.weights.nbytes


def test_one_client_and_one_task_come_within_2_points_of_central(digits):
    scenario = fclkit.Scenario.from_indices(digits, [np.arange(len(digits.train_y))])
    results = unsearched(scenario, ["fedavg-paper", "central"]).results
    plain, central = (result["accuracy"] for result in results.values())
    assert central > 90
    assert plain == pytest.approx(central, abs=2)


def test_central_remembers_what_fedavg_forgets(digits):
    halves = [np.flatnonzero(digits.train_y < 5), np.flatnonzero(digits.train_y >= 5)]
    results = unsearched(
        fclkit.Scenario.from_indices(digits, halves), ["fedavg-paper", "central"]
    ).results
    assert results["central"]["accuracy"] > 90 > 75 > results["fedavg-paper"]["accuracy"]


def test_the_default_form_is_far_ahead_of_the_papers(digits):
    results = unsearched(fclkit.Scenario.si_blurry(digits), ["fedavg", "fedavg-paper"]).results
    assert results["fedavg"]["accuracy"] > results["fedavg-paper"]["accuracy"] + 10


def test_every_byte_is_counted_in_both_directions(digits):
    scenario = fclkit.Scenario.from_indices(digits, [[np.arange(50), np.arange(50, 90)]])
    settings = {"fedavg": {"hidden": 0}}
    result = unsearched(scenario, "fedavg", settings=settings, budget=(3, 1)).results["fedavg"]
    model, totals, scale = 4 * 65 * 10, 8 * (1 + 2 * 64), 4 * 2 * 64
    assert result["bytes_sent"] == 2 * (3 * (model + 8) + totals)
    assert result["bytes_received"] == 2 * (3 * model + scale)


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_the_features_scale_does_not_matter(digits, factor):
    def predictions(data):
        scenario = fclkit.Scenario.si_blurry(data, tasks=2)
        return unsearched(scenario, "fedavg", budget=(2, 2)).predictions["fedavg"]

    scaled = replace(digits, train_x=digits.train_x * factor, test_x=digits.test_x * factor)
    assert np.mean(predictions(scaled) == predictions(digits)) > 0.99


@pytest.mark.parametrize(
    ("name", "settings"),
    [*((name, {}) for name in METHODS), ("glfc", {"detection": "entropy", "threshold": 0.01})],
)
def test_a_run_resumed_after_every_round_is_the_same(
    name, settings, started, client, play, tmp_path
):
    whole, resumed = started(name, **settings), started(name, **settings)
    # Client 1 misses each task's last round, and client 2 joins late.
    for task, index, ids in [(0, 0, [0, 1]), (0, 1, [0]), (1, 0, [1, 2]), (1, 1, [0, 2])]:
        clients = [client(k, [2 * task, 2 * task + 1] * (2 + 3 * k)) for k in ids]
        play(whole, clients, task, index)
        play(resumed, clients, task, index)
        trees.save(tmp_path / "state", [resumed.state(), resumed.setup.generator.get_state()])
        state, generator = trees.load(tmp_path / "state")
        resumed = started(name, **settings)
        resumed.restore(state)
        resumed.setup.generator.set_state(generator)
    for own in (None, 0, 1, 2):
        assert torch.equal(resumed.scores(clients[0].x, own), whole.scores(clients[0].x, own))


@pytest.mark.parametrize("name", FEDERATED)
def test_padding_and_neighbours_leave_a_clients_gradient_alone(name, started, client, play):
    method = started(name)
    for task, index in [(0, 0), (0, 1), (1, 0)]:
        play(method, [client(k, [2 * task, 2 * task + 1] * 4) for k in (0, 1)], task, index)
    if name == "fedspace":  # the same prototypes at every draw
        method.draw = first_prototype
    newcomer, small = client(2, [0, 1, 2, 3, 3, 3]), client(0, [0, 2, 2, 3])

    def gradient(clients, rows, shares):
        stack = Stack(clients, method.seen.expand(len(clients), -1))
        layers = method.network.layers(method.weights.expand(len(rows), -1))
        found = method.gradient(stack)(layers, torch.tensor(rows), torch.tensor(shares))
        return torch.cat([part.flatten(1) for part in found], 1)

    first = gradient([newcomer], [[0, 1, 2, 3, 4, 5]], [[1 / 6] * 6])
    second = gradient([small], [[0, 1, 2, 3]], [[1 / 4] * 4])
    rows, shares = [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 9, 9]], [[1 / 6] * 6, [1 / 4] * 4 + [0, 0]]
    both = gradient([newcomer, small], rows, shares)
    torch.testing.assert_close(both, torch.cat([first, second]))
    torch.testing.assert_close(gradient([newcomer, small], rows[1:], shares[1:]), second)


@pytest.mark.parametrize("name", FEDERATED)
def test_many_small_clients_that_are_seldom_drawn(digits, name):
    scenario = fclkit.Scenario.si_blurry(digits, tasks=2, clients=100)
    assert max(len(rows) for task in scenario.train for rows in task) < 32
    settings = {name: {"learning_rate": 0.02}}
    run = unsearched(scenario, name, settings=settings, participation=0.1, budget=(4, 3))
    assert run.results[name]["accuracy"] > 20


@pytest.mark.parametrize("name", METHODS)
def test_single_rows_and_single_classes(name, started, client, play):
    method, x = started(name), client(9, [0]).x
    for task, index in [(0, 1), (1, 0), (1, 1)]:
        play(method, [client(index, [2 * task])], task, index)
    assert method.scores(x).isfinite().all()


@pytest.mark.parametrize("name", FEDERATED)
def test_torchs_default_dtype_does_not_matter(digits, name):
    scenario = fclkit.Scenario.si_blurry(digits, tasks=2)
    options = {"budget": (1, 1), "settings": {name: {"learning_rate": 0.01}}}
    single = unsearched(scenario, name, **options).models[name].weights
    torch.set_default_dtype(torch.float64)
    try:
        double = unsearched(scenario, name, **options).models[name].weights
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(double, single)


@pytest.mark.cuda
@pytest.mark.parametrize("name", METHODS)
def test_cuda_agrees_with_the_cpu(digits, name):
    scenario = fclkit.Scenario.private_classes(digits, tasks=2)
    cpu, cuda = (
        unsearched(scenario, name, budget=(2, 2), device=device).predictions[name]
        for device in ("cpu", "cuda")
    )
    assert np.mean(cpu == cuda) > 0.95

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from fclkit.baselines.glfc import compensation, herd


def test_compensation_by_hand():
    miss, old = torch.tensor([[[0.5, 0.25, 0.75, 0.75]]]), torch.tensor([[1, 1, 0, 0]])
    shares = torch.full((1, 1, 4), 0.25)
    # The old rows' mean error is 3/8.
    assert compensation(miss, old, shares)[0, 0].tolist() == pytest.approx([4 / 3, 2 / 3, 1, 1])
    assert compensation(0 * miss, old, shares).tolist() == [[[1, 1, 1, 1]]]


def test_the_loss_gains_its_weights_and_then_its_teacher(started, client, follows):
    method, own = started("glfc", distillation=0.3), client(0, [0, 0, 1, 2, 2])
    method.seen = torch.tensor([True, True, True, False])
    truth = one_hot(own.y).double()

    def losses(network, targets):
        logits = network(own.x)[1][:, :3]
        return binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)

    follows(method, own, lambda network: losses(network, truth).mean())

    method.exemplars["0"] = {"old": torch.tensor([True, False, False, False])}
    miss = 1 - method.network.outputs(method.weights, own.x)[1][range(5), own.y].sigmoid()
    weights = torch.cat([group / group.mean() for group in miss.split([2, 3])])
    follows(method, own, lambda network: (weights * losses(network, truth)).mean())

    method.teacher = {"weights": -method.weights, "seen": torch.tensor([True, False, False, False])}
    soft = truth.clone()
    soft[:, 0] = method.network.outputs(-method.weights, own.x)[1][:, 0].sigmoid()

    def both(network):
        return (0.7 * weights * losses(network, truth) + 0.3 * losses(network, soft)).mean()

    follows(method, own, both)


def test_of_two_rows_herding_takes_the_first_whatever_the_rounding():
    pairs = torch.rand(20, 2, 5, generator=torch.Generator().manual_seed(0))
    assert all(herd(pair, 1) == [0] for pair in pairs.numpy())


def test_herding_is_icarls_greedy_choice_without_repeats():
    features = torch.rand(12, 5, generator=torch.Generator().manual_seed(0))
    unit, chosen = features / features.norm(dim=1, keepdim=True), []
    while left := set(range(12)) - set(chosen):
        chosen.append(min(left, key=lambda i: (unit[[*chosen, i]].mean(0) - unit.mean(0)).norm()))
    assert herd(features.numpy(), 99) == chosen
    assert herd(features.numpy(), 4) == chosen[:4]


def test_the_exemplars_are_those_that_herding_picks(started, client, play):
    method = started("glfc", memory=3, rounds=1)
    rows = client(0, [0] * 30)
    (upload,) = play(method, [rows])
    x = method.standardised(rows.x)
    picked = herd(method.network.outputs(upload["weights"], x)[0].numpy(), 3)
    assert picked != [0, 1, 2]
    assert torch.equal(method.exemplars["0"]["x"], x[picked])


def test_old_classes_share_the_memory_and_keep_their_best_rows(started, client, play):
    method = started("glfc", memory=13, rounds=1)
    play(method, [client(0, [0] * 9 + [1] * 9)])
    before = method.exemplars["0"]
    assert before["y"].bincount().tolist() == [6, 6]
    play(method, [client(0, [1] + [2] * 9 + [3] * 2)], task=1)
    after = method.exemplars["0"]
    assert after["y"].bincount().tolist() == [3, 3, 3, 2]
    assert torch.equal(after["x"][:3], before["x"][:3])
    assert not method.latest


def test_memory_holds_the_first_task_and_distillation_the_teachers_outputs(started, client, play):
    first, second = client(0, [0, 1] * 12), client(0, [2, 3] * 12)

    def kept_and_drift(**settings):
        method = started("glfc", rounds=1, epochs=25, learning_rate=0.02, **settings)
        play(method, [first])
        taught = method.scores(second.x).sigmoid()
        play(method, [second], task=1)
        kept = method.scores(first.x).softmax(1).gather(1, first.y[:, None]).mean()
        return kept, (method.scores(second.x).sigmoid() - taught)[:, :2].abs().mean()

    kept, drift = kept_and_drift(memory=0, distillation=0)
    assert kept_and_drift(distillation=0)[0] > kept + 0.3
    assert kept_and_drift(memory=0)[1] < 0.75 * drift


def test_the_teacher_is_the_global_model_of_the_previous_tasks_end(started, client, play):
    method = started("glfc")
    play(method, [client(0, [0, 1])])
    assert not method.teacher
    last = method.weights.clone()
    for index in range(2):
        play(method, [client(0, [2, 3])], 1, index)
        assert torch.equal(method.teacher["weights"], last)
        assert method.teacher["seen"].tolist() == [True, True, False, False]
    assert method.exemplars["0"]["old"].all()  # though it missed the first task's last round


def test_the_server_ignores_how_many_rows_a_client_has(started, client, play):
    method = started("glfc")
    small, large = play(method, [client(0, [0]), client(1, [1] * 20)])
    torch.testing.assert_close(method.weights, (small["weights"] + large["weights"]) / 2)


@pytest.mark.parametrize(("threshold", "noticed"), [(0.6, True), (0.8, False)])
def test_a_task_is_remembered_only_if_the_entropy_jumps(threshold, noticed, started, client, play):
    method = started("glfc", rounds=1, detection="entropy", threshold=threshold)
    for task in range(2):  # a model of zeros goes from entropy log 2 to log 4: a jump of 0.69
        method.weights = 0 * method.weights
        play(method, [client(0, [2 * task, 2 * task + 1])], task)
    assert ("0" in method.exemplars) == noticed

from math import log

import pytest
import torch

from fclkit.baselines.glfc import compensation, herd
from fclkit.method import Client

LOG_3 = log(3)  # its sigmoid is 3/4


def test_compensation_by_hand():
    logits = torch.tensor([[[0, 9], [LOG_3, 9], [9, -LOG_3], [9, -LOG_3]]])
    y, old = torch.tensor([[0, 0, 1, 1]]), torch.tensor([[True, True, False, False]])
    shares = torch.full((1, 4), 0.25)
    # The old rows' errors are 1/2 and 1/4, with mean 3/8.
    assert compensation(logits, y, old, shares)[0].tolist() == pytest.approx([4 / 3, 2 / 3, 1, 1])
    assert compensation(torch.full((1, 4, 2), 500.0), y, old, shares).tolist() == [[1, 1, 1, 1]]


def test_loss_by_hand(started, loss_of):
    method = started("glfc", classes=3, width=3, hidden=3)
    method.seen = torch.tensor([True, True, False])
    rows = Client(0, torch.tensor([[LOG_3, 0, 9], [LOG_3, LOG_3, 9]]), torch.tensor([1, 1]))
    plain = [log(4) + log(2), log(4) + log(4 / 3)]
    assert loss_of(method, rows) == pytest.approx(sum(plain) / 2)

    method.exemplars["0"] = {"old": torch.tensor([True, False, False])}
    compensated = (4 / 3 * plain[0] + 2 / 3 * plain[1]) / 2
    assert loss_of(method, rows) == pytest.approx(compensated)

    # The teacher says 1/2 for class 0, the only one that it knows.
    method.network.outputs = lambda weights, x: (x, 0 * x)
    method.teacher = {"weights": method.weights, "seen": torch.tensor([True, False, False])}
    taught = (log(4) + log(4 / 3)) / 2 + (log(2) + log(4 / 3)) / 2
    assert loss_of(method, rows) == pytest.approx((compensated + taught) / 2)


def test_herding_is_icarls_greedy_choice_without_repeats():
    features = torch.rand(12, 5, generator=torch.Generator().manual_seed(0))
    unit, chosen = features / features.norm(dim=1, keepdim=True), []
    while left := set(range(12)) - set(chosen):
        chosen.append(min(left, key=lambda i: (unit[[*chosen, i]].mean(0) - unit.mean(0)).norm()))
    assert herd(features, 99) == chosen
    assert herd(features, 4) == chosen[:4]


def test_the_exemplars_are_those_that_herding_picks(started, client, play):
    method = started("glfc", memory=3, rounds=1)
    rows = client(0, [0] * 30)
    (upload,) = play(method, [rows])
    x = method.standardised(rows.x)
    picked = herd(method.network.outputs(upload["weights"], x)[0], 3)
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

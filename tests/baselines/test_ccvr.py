import pytest
import torch
from sklearn.naive_bayes import GaussianNB

from fclkit.method import Client


def test_a_client_sends_what_naive_bayes_estimates(started, client, play):
    method, own = started("ccvr", hidden=0), client(0, [0, 0, 0, 1, 1])
    sent = play(method, [own])[0]["gaussians"]
    bayes = GaussianNB().fit(method.standardised(own.x), own.y)
    assert sent["counts"].tolist() == bayes.class_count_.tolist()
    assert sent["means"].numpy() == pytest.approx(bayes.theta_, abs=1e-6)
    assert sent["variances"].numpy() == pytest.approx(bayes.var_, abs=1e-6)


def test_the_server_learns_the_boundary_between_two_gaussians_whatever_their_counts(started):
    method = started("ccvr", hidden=0, classes=2, width=1, draws=4096, learning_rate=0.1)
    means, counts = torch.tensor([[0.0], [2.0]]), torch.tensor([1000, 10])
    gaussians = {"means": means, "variances": torch.full((2, 1), 4.0), "counts": counts}
    method.gaussians = {"0 0": gaussians | {"labels": torch.arange(2)}}
    head = method.calibrated(method.weights).view(2, 2)
    # The log of the odds is x (2 - 0) / 4 - (2² - 0²) / (2 · 4).
    assert (head[:, 1] - head[:, 0]).tolist() == pytest.approx([0.5, -0.5], abs=0.1)


def test_old_classes_are_kept_and_only_the_head_is_calibrated(started, client, play):
    first = client(0, [0, 1] * 12)

    def trained(**settings):
        method = started("ccvr", mask="seen", epochs=30, **settings)
        play(method, [first])
        (upload,) = play(method, [client(0, [2, 3] * 12)], task=1)
        head = method.network.head_size
        assert torch.equal(method.weights[head:], upload["weights"][head:])
        return float((method.scores(first.x).argmax(1) == first.y).float().mean())

    assert trained() > trained(server_epochs=0) + 0.3


def test_a_later_round_replaces_a_clients_gaussians_and_a_later_task_adds_to_them(started, play):
    method, own = started("ccvr"), Client(0, torch.eye(6)[:2], torch.arange(2))
    for task, index in [(0, 0), (0, 1), (1, 0)]:
        play(method, [own], task, index)
    assert len(method.gaussians) == 2

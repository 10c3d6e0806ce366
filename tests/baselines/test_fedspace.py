from math import e, exp, log

import pytest
import torch

from fclkit.baselines.fedspace import representation_loss
from fclkit.baselines.network import standardise
from fclkit.method import Client


def test_representation_loss_by_hand():
    features, y = torch.tensor([[[2.0, 0], [5, 0], [0, 1]]]), torch.tensor([[0, 0, 1]])
    loss = representation_loss(features, y, y >= 0, torch.tensor([[-3.0, 0]]))
    # Two rows each pick a classmate at cosine 1 over others at 0 and -1, in a pool of four.
    assert float(loss) == pytest.approx(2 * -log(e / (e + 1 + 1 / e)) / 4)


def test_loss_by_hand(started, loss_of):
    weights = {"prototype_weight": 3, "representation_weight": 5, "batch_size": 2}
    method = started("fedspace", classes=3, width=3, hidden=3, **weights)
    method.seen = torch.tensor([True, True, False])
    rows = Client(0, torch.tensor([[0, 0.1, 0]] * 2), torch.tensor([1, 1]))
    fit = log(1 + exp(-1))  # the temperature of 0.1 makes the logits (0, 1)
    assert loss_of(method, rows) == pytest.approx(fit)

    method.known[0], method.prototypes[0, 0] = True, 0.2
    replay, apart = log(1 + exp(-2)), 2 * -log(e / (e + 2)) / 4
    assert loss_of(method, rows) == pytest.approx(fit + 3 * replay + 5 * apart)

    # A class that the client holds now is not replayed.
    method.known = torch.tensor([False, True, False])
    method.prototypes[1, 0] = 0.2
    assert loss_of(method, rows) == pytest.approx(fit + 5 * apart)


def test_prototypes_are_drawn_evenly_with_noise_of_the_radius(started):
    method = started("fedspace")
    method.prototypes += torch.arange(4)[:, None]
    method.radius = 0.5
    noisy, labels = method.draw(torch.tensor([[0.0, 1, 0, 1]]), 2000)
    assert (labels[0].bincount() / 2000).tolist() == pytest.approx([0, 0.5, 0, 0.5], abs=0.04)
    assert float((noisy - labels[..., None]).square().mean()) == pytest.approx(0.25, abs=0.01)


def test_a_client_sends_class_means_and_the_radius_that_it_first_measured(started, client, play):
    method, own = started("fedspace"), client(0, [0, 0, 0, 1])
    (upload,) = play(method, [own])
    features, _ = method.network.outputs(upload["weights"], standardise(own.x, *method.scale))
    torch.testing.assert_close(
        upload["prototypes"], torch.stack([features[:3].mean(0), features[3]])
    )
    assert upload["radius"] ** 2 == pytest.approx(float(features[:3].T.cov().trace() / 16))
    assert play(method, [own], index=1)[0]["radius"] == upload["radius"]


def test_server_by_hand(started):
    def upload(rows, value, labels):
        sent = {"rows": rows, "weights": torch.tensor([value]), "radius": value}
        prototypes = torch.full((len(labels), 1), value)
        return sent | {"labels": torch.tensor(labels), "prototypes": prototypes}

    method = started("fedspace", hidden=1)
    method.weights = torch.tensor([1.0])
    method.merge([upload(1, 2.0, [0, 1]), upload(3, 6.0, [1])])
    assert (method.weights.item(), method.radius) == (3, 5)
    assert method.prototypes[:, 0].tolist() == [2, 5, 0, 0]
    method.merge([upload(1, 15.0, [1, 2])])
    assert method.prototypes[:, 0].tolist() == pytest.approx([2, 6, 15, 0])
    assert method.known.tolist() == [True, True, True, False]


def test_prototypes_hold_on_to_the_first_task(started, client, play):
    first = client(0, [0, 1] * 12)

    def kept(weight):
        method = started("fedspace", epochs=30, model_blend=1, prototype_weight=weight)
        play(method, [first])
        play(method, [client(0, [2, 3] * 12)], task=1)
        return float((method.scores(first.x).argmax(1) == first.y).float().mean())

    assert kept(1) > kept(0) + 0.2

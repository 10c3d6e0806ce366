import pytest
import torch
from torch.nn.functional import cross_entropy, normalize

from fclkit.baselines.network import standardise


def contrastive(features, y, others):
    """Pair by pair: each row picks each of its classmates from all but itself."""
    pool, total = normalize(torch.cat([features, others])), 0
    for i, label in enumerate(y):
        cosines = pool @ pool[i]
        everything = torch.cat([cosines[:i], cosines[i + 1 :]]).logsumexp(0)
        mates = [j for j in range(len(y)) if y[j] == label and j != i]
        total += sum((everything - cosines[j]) / len(mates) for j in mates)
    return total / len(pool)


@pytest.mark.parametrize("hidden", [0, 16])
def test_the_loss_is_fit_plus_replay_plus_representation(started, client, follows, hidden):
    weights = {"prototype_weight": 3, "representation_weight": 5, "batch_size": 2}
    method, own = started("fedspace", hidden=hidden, **weights), client(0, [1, 1, 1, 2])
    method.seen = torch.tensor([True, True, True, False])
    method.prototypes += torch.linspace(-0.3, 0.5, method.network.hidden)
    drawn = method.prototypes[:2].double()  # the same for each class, and the radius is 0

    def loss(network, others, replayed):
        features, logits = network(own.x)
        head, bias = network.head
        replay = cross_entropy((drawn @ head.T + bias.T)[:, :3] / 0.1, torch.tensor([0, 0]))
        fit = cross_entropy(logits[:, :3] / 0.1, own.y)
        return fit + 3 * replayed * replay + 5 * contrastive(features, own.y, others)

    follows(method, own, lambda network: loss(network, drawn[:0], False))
    method.known[0] = True
    follows(method, own, lambda network: loss(network, drawn, True))
    # A class that the client holds now is not replayed.
    method.known = torch.tensor([False, True, False, False])
    follows(method, own, lambda network: loss(network, drawn, False))


def test_prototypes_are_drawn_evenly_with_noise_of_the_radius(started):
    method = started("fedspace")
    method.prototypes += torch.arange(4)[:, None]
    method.radius = 0.5
    noisy, labels = method.draw(method.prototypes, torch.tensor([[0.0, 1, 0, 1]]), 2000)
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

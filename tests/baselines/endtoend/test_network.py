import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, pad

from fclkit import FclkitError
from fclkit.baselines.endtoend.augmentation import Augmentation
from fclkit.baselines.endtoend.network import ImageClassifier, normalised, resnet18


def test_a_round_equals_torchs_own_training_and_averaging_with_batchnorm(started, client, play):
    method = started("fedprox", augment=False, epochs=3, batch_size=99, mu=0.5, weight_decay=0.1)
    clients, expected = [client(0, [0, 0, 1]), client(1, [0, 1, 1, 1, 1, 1])], 0
    for own in clients:
        body, head = copy.deepcopy(method.network.body).train(), nn.Linear(16, 4)
        parameters = [nn.init.zeros_(head.weight), nn.init.zeros_(head.bias), *body.parameters()]
        anchors = [p.detach().clone() for p in parameters]
        adam = torch.optim.Adam(parameters, 0.01, weight_decay=0.1)
        for _ in range(3):
            adam.zero_grad()
            drift = sum((p - a).square().sum() for p, a in zip(parameters, anchors, strict=True))
            fit = cross_entropy(head(body(normalised(own.x[:])))[:, :2], own.y)
            (fit + 0.5 / 2 * drift).backward()
            adam.step()
        parts = [*parameters, body[1].running_mean, body[1].running_var]
        expected += torch.cat([part.detach().flatten() for part in parts]) * len(own.y) / 9
    before = method.weights
    play(method, clients)
    torch.testing.assert_close(method.weights, expected, atol=2e-4, rtol=0)
    assert (method.weights - before)[-16:].abs().min() > 1e-3  # the statistics did move


def test_scoring_leaves_the_model_alone_and_ignores_the_rest_of_the_batch(started, client, play):
    method, own = started("fedavg"), client(0, [0, 1] * 4)
    play(method, [own, client(1, [1])])  # one image has no batch statistics
    before, together = method.weights.clone(), method.scores(own.x)
    torch.testing.assert_close(method.scores(own.x.subset([2, 3])), together[2:4])
    assert torch.equal(method.weights, before)


def test_batches_are_even_and_hold_each_row_once(started):
    batches = list(started("fedavg", epochs=1).trainer.batches(range(3, 20), 8))
    assert [len(rows) for rows, _ in batches] == [6, 6, 5]
    assert sorted(row for rows, _ in batches for row in rows) == list(range(3, 20))


def test_sampled_fisher_nears_the_exact_one(started, client, play):
    method, own = started("ewc", epochs=3), client(0, [0, 1])
    play(method, [own])
    network, w = method.network, method.weights.clone().requires_grad_()
    trained = sum(network.sizes[: network.trained])
    layers = [*network.layers(w)[: network.trained], *network.layers(w.detach())[network.trained :]]
    exact = torch.zeros_like(w)
    for log_p in network.evaluate(layers, normalised(own.x[:1]))[1][0, :2].log_softmax(0):
        exact += log_p.detach().exp() * torch.autograd.grad(log_p, w, retain_graph=True)[0] ** 2
    sampled = network.fisher(method.weights, own.x.subset([0] * 300), method.seen)
    assert (sampled - exact).norm() < 0.15 * exact.norm()
    assert not sampled[trained:].any()


def test_ewc_holds_the_image_network_near_its_anchor(started, client, play):
    def drift(strength):
        method = started("ewc", rounds=1, epochs=6, strength=strength)
        play(method, [client(0, [0, 1] * 4)])
        past = method.past["0"]
        play(method, [client(0, [2, 3] * 4)], task=1)
        return past["fisher"] @ (method.weights - past["anchor"]).square()

    assert drift(1e4) < 0.2 * drift(0)


def test_augmentation_shifts_and_flips_each_image_on_its_own():
    image, generator = torch.rand(3, 8, 8), torch.Generator().manual_seed(0)
    shifts = [pad(image, [1] * 4)[:, i : i + 8, j : j + 8] for i in range(3) for j in range(3)]
    allowed = torch.stack([*shifts, *(one.flip(2) for one in shifts)])
    made = Augmentation()(image.expand(200, -1, -1, -1), generator)
    matches = (made[:, None] == allowed).flatten(2).all(2)
    assert matches.any(1).all()
    assert matches.any(0).all()

    grey = torch.full((200, 3, 8, 8), 0.4)
    shades = Augmentation(brightness=0.25)(grey, generator)[:, 0, 4, 4]
    assert (shades.min(), shades.max()) == pytest.approx((0.3, 0.5), abs=0.01)
    holes = (Augmentation(cutout=True)(grey, generator)[:, 0] == 0.5).sum((1, 2))
    assert (holes.max(), holes.min() > 0) == (16, True)


def test_without_the_hub_the_mend_is_one_that_works_for_a_model(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.create_model", offline)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    with pytest.raises(FclkitError, match=r"no route.*model=resnet18-scratch\.$"):
        resnet18(True, 64, torch.Generator())


def test_the_real_network_from_scratch_is_seeded_and_has_the_cifar_stem():
    generator, state = torch.Generator().manual_seed(0), torch.get_rng_state()
    network = ImageClassifier(resnet18(False, 32, generator), 10, generator)
    assert torch.equal(torch.get_rng_state(), state)
    assert sum(network.sizes[: network.trained]) == 11_173_962  # the usual CIFAR-10 ResNet-18
    assert sum(network.sizes[network.trained :]) == 2 * 4800
    features, logits = network.evaluate(
        network.layers(network.initial(generator)), torch.zeros(1, 3, 32, 32)
    )
    assert (features.shape, logits.shape) == ((1, 512), (1, 10))

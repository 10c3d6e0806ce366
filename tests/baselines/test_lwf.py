import pytest
import torch
from torch.nn.functional import cross_entropy


def test_the_loss_is_cross_entropy_plus_distillation_of_the_old_classes(started, client, play):
    method = started("lwf", mask="seen", hidden=0, strength=3, temperature=2)
    play(method, [client(0, [0, 1] * 4)])
    old, own = method.weights, client(0, [2, 3, 3])
    play(method, [own], task=1)
    now, before = (method.network.outputs(w, own.x)[1] for w in (method.weights, old))
    taught = cross_entropy(now[:, :2] / 2, (before[:, :2] / 2).softmax(1))
    layers, rows = method.network.layers(method.weights), torch.arange(3)[None]
    found = method.loss([own])(layers, rows, torch.full((1, 3), 1 / 3))
    assert float(found) == pytest.approx(float(cross_entropy(now, own.y) + 3 * taught), rel=1e-5)

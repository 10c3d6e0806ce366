from dataclasses import replace

import torch

from fclkit.baselines.endtoend import fractals
from fclkit.baselines.endtoend.network import ImageClassifier, normalised


def test_each_turn_of_a_class_is_learned_as_its_own_label(started, client, play):
    method = started("fedspace", epochs=25, augment=False, model_blend=1)
    play(method, [client(0, [0, 1] * 4)])
    network, unseen = method.network, client(1, [0, 1] * 4)
    layers = network.layers(method.weights)
    for turn in range(4):
        features, _ = network.evaluate(layers, normalised(unseen.x[:].rot90(turn, (2, 3))))
        logits = network.head(layers, features[None])[0].T
        assert torch.equal(logits[:, :8].argmax(1), 4 * unseen.y + turn)
        if turn == 0:
            torch.testing.assert_close(method.scores(unseen.x)[:, :2], logits[:, [0, 4]])


def test_a_replayed_prototype_raises_its_classs_upright_output(started, client, play):
    method = started("fedspace", representation_weight=0, prototype_weight=100)
    play(method, [client(0, [1] * 4)])
    method.seen = torch.ones(4, dtype=torch.bool)
    layers = method.network.layers(method.network.initial(None))
    gradient = method.gradient(method.stacked([client(0, [2] * 4)]))
    at_bias = gradient(layers, torch.arange(4)[None], torch.zeros(1, 4))[1]
    assert (at_bias.flatten() < 0).nonzero().tolist() == [[4]]


def test_pre_training_learns_its_fractals(started):
    method = started("fedspace", batch_size=32, epochs=1)
    generator = method.setup.generator
    network = ImageClassifier(method.network.body, 8, generator)
    source, trainer = fractals.Fractals(8, 16, generator), replace(method.trainer, network=network)
    weights = fractals.learn(source, 200, trainer, network.initial(generator))
    labels = torch.arange(200) % 8
    fresh = source.draw(labels)
    assert 0 <= fresh.min() < fresh.max() <= 1
    _, logits = network.evaluate(network.layers(weights), normalised(fresh))
    assert (logits.argmax(1) == labels).float().mean() > 0.6


def test_pre_training_changes_the_body_once_before_the_first_round(started, client, play):
    method = started("fedspace", fractal_classes=4, fractal_images=6)
    before, head, starts = method.weights, method.network.head_size, []
    gradient = method.gradient
    method.gradient = lambda stack: starts.append(method.weights) or gradient(stack)
    play(method, [client(0, [0, 1])])
    after = method.weights
    play(method, [client(0, [0, 1])], index=1)
    assert torch.equal(starts[0][:head], before[:head])
    assert (starts[0][head:] != before[head:]).float().mean() > 0.99
    assert starts[1] is after

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from fclkit.baselines.endtoend.inversion import Encoder, resized
from fclkit.baselines.endtoend.network import normalised


def flat(gradient):
    return torch.cat([part.flatten() for part in gradient])


def test_inversion_recovers_the_label_and_an_image_whose_gradient_matches():
    generator = torch.Generator().manual_seed(0)
    encoder = Encoder(10, generator, torch.device("cpu"))
    image = normalised(resized(torch.rand(1, 3, 4, 4, generator=generator), 32))[0]
    for label in range(10):
        assert encoder.gradient(image, label)[6].sum(1).argmin() == label

    sent = encoder.gradient(image, 4)
    found, label = encoder.invert(sent, 10, generator)
    assert label == 4

    def mismatch(other):
        return (flat(encoder.gradient(other, 4)) - flat(sent)).norm() / flat(sent).norm()

    assert mismatch(found[-1]) < 0.1
    assert mismatch(image.flip(1)) > 0.3  # so not any image would do
    assert torch.corrcoef(torch.stack([found[-1].flatten(), image.flatten()]))[0, 1] > 0.4


def test_inversion_works_for_a_label_that_the_encoder_is_already_sure_of():
    generator = torch.Generator().manual_seed(1)
    encoder = Encoder(2, generator, torch.device("cpu"))
    image = normalised(resized(torch.rand(1, 3, 4, 4, generator=generator), 32))[0]
    sent = encoder.gradient(image, 1)
    assert flat(sent).norm() < 1e-3
    found, label = encoder.invert(sent, 3, generator)
    assert label == 1
    assert (flat(encoder.gradient(found[-1], 1)) - flat(sent)).norm() < 0.4 * flat(sent).norm()


def test_a_prototype_is_the_most_typical_image_and_perturbing_it_lowers_the_loss(
    started, client, play
):
    method, own = started("glfc"), client(0, [0, 1] * 5)
    play(method, [own])
    unit = normalize(method.network.outputs(method.weights, own.x)[0]).view(5, 2, -1)
    nearest = 2 * (unit - unit.mean(0)).norm(dim=2).argmin(0) + torch.arange(2)
    images = method.prototypes(own, method.weights)
    assert torch.equal(images, normalised(own.x[nearest]))

    def losses(x):
        logits = method.network.evaluate(method.network.layers(method.weights), x)[1][:, :2]
        return binary_cross_entropy_with_logits(logits, torch.eye(2), reduction="none").mean(1)

    method.perturbation_steps = 20
    assert (
        losses(method.perturbed(images, torch.arange(2), method.weights)) < losses(images)
    ).all()


@pytest.fixture
def proxy(started):
    """GLFC whose inversion finds the true label, without the search."""

    def start(**settings):
        method = started("glfc", **settings)
        method.encoder.invert = lambda g, *_: (torch.zeros(1, 3, 32, 32), int(g[6].sum(1).argmin()))
        return method

    return start


def test_gradients_go_once_a_task_for_its_own_classes_and_late_ones_join(proxy, client, play):
    method = proxy(rounds=3)
    for task, labels in enumerate(([0, 1], [2, 3])):
        first, late = client(0, labels * 3), client(1, labels[1:] * 3)
        assert len(play(method, [first], task)[0]["gradients"]) == 2
        uploads = play(method, [first, late], task, 1)
        assert [len(upload.get("gradients", ())) for upload in uploads] == [0, 1]
        assert method.recovered["y"].tolist() == [*labels, labels[1]]
    assert method.exemplars["0"]["x"].rows.remainder(4).tolist() == [0, 0, 0, 1, 1, 1]


def test_the_teacher_is_the_model_that_did_best_on_the_recovered_images(proxy, client, play):
    method, accuracies, models = proxy(rounds=3), iter([0.5, 0.9, 0.7, 0.1]), []
    method.proxy_accuracy = lambda model: next(accuracies)
    for index in range(3):
        play(method, [client(0, [0, 1] * 3)], index=index)
        models.append(method.weights)
    play(method, [client(0, [2, 3] * 3)], task=1)
    assert method.teacher["weights"] is models[1]
    assert method.best["accuracy"] == 0.1  # the last task's record does not stand in its way


def test_the_proxy_and_the_teacher_agree_with_the_models_own_scores(proxy, client, play):
    method, own = proxy(epochs=15), client(0, [0, 1] * 4)
    play(method, [own])
    model, images = method.next_teacher(), normalised(own.x[:])
    method.recovered = {"x": images, "y": torch.tensor([0, 1, 0, 1, 0, 1, 1, 0])}
    assert method.proxy_accuracy(model) == 0.75

    method.teacher, truth = model, torch.full((8, 4), 7.0)
    teacher = method.teacher_on(method.stacked([own]), truth)
    outputs = teacher(torch.arange(8)[None], images.flip(0)[None])
    torch.testing.assert_close(outputs[0, :, :2], method.scores(own.x)[:, :2].sigmoid().flip(0))
    assert (outputs[0, :, 2:] == 7).all()

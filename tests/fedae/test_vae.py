import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence

from fclkit.fedae.vae import VAE, Gaussian, Shape, consensus

SHAPE = Shape(width=6, hidden=5, latent=3)


def new_vae(seed):
    vae = VAE.new(SHAPE, torch.Generator().manual_seed(seed), torch.device("cpu"))
    return VAE(SHAPE, 3 * vae.weights.double())


def normal(gaussian):
    return Normal(gaussian.mean, gaussian.log_variance.exp().sqrt())


@pytest.fixture
def x():
    return torch.rand(4, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def test_the_default_network_has_the_authors_parameter_count():
    assert Shape(512).size == 361_728


def test_the_layers_are_those_of_torch_nn(x):
    vae = new_vae(0)
    encoder = nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 6))
    decoder = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 6), nn.Sigmoid())
    nn.utils.vector_to_parameters(vae.weights, [*encoder.parameters(), *decoder.parameters()])
    torch.testing.assert_close(torch.cat(vae.encode(x), dim=1), encoder(x))
    torch.testing.assert_close(vae.decode(x[:, :3]), decoder(x[:, :3]))


def test_new_weights_fill_the_range_of_torch_nn():
    vae = VAE.new(Shape(400), torch.Generator().manual_seed(0), torch.device("cpu"))
    bounds = [inputs**-0.5 for inputs in (400, 400, 256, 256, 128, 128, 256, 256)]
    assert [part.max().item() for part in vae.parameters()] == pytest.approx(bounds, rel=0.05)
    assert [-part.min().item() for part in vae.parameters()] == pytest.approx(bounds, rel=0.05)


def test_the_loss_is_half_the_negative_elbo_of_a_decoder_with_variance_a_quarter(x):
    vae, noise = new_vae(0), x[:, :3] - 0.5
    posterior = normal(vae.encode(x))
    output = vae.decode(posterior.loc + posterior.scale * noise)
    likelihood = Normal(output, 0.5)
    misfit = (likelihood.log_prob(output) - likelihood.log_prob(x)).sum(1)
    expected = (misfit + kl_divergence(posterior, Normal(0, 1)).sum(1)) / 2
    torch.testing.assert_close(vae.loss(x, noise), expected)


def test_distillation_adds_the_kl_from_student_to_teacher(x):
    student, teacher = new_vae(0), new_vae(1).encode(x)
    added = student.loss(x, teacher=teacher, distillation=0.05) - student.loss(x)
    expected = kl_divergence(normal(student.encode(x)), normal(teacher)).sum(1)
    torch.testing.assert_close(added, 0.05 * expected)


def test_the_score_is_the_loss_at_the_latent_mean(x):
    vae = new_vae(0)
    torch.testing.assert_close(vae.loss(x), vae.loss(x, torch.zeros(4, 3)))


def test_consensus_averages_means_and_log_variances(x):
    teachers = [new_vae(seed) for seed in range(3)]
    for found, each in zip(consensus(teachers, x), VAE.stack(teachers).encode(x), strict=True):
        torch.testing.assert_close(found, each.mean(0))


def test_noise_on_the_teachers_mean_cancels_in_the_gradient(x):
    student, teacher = new_vae(0), new_vae(1).encode(x)
    student.weights.requires_grad_()

    def gradient(shift):
        shifted = Gaussian(teacher.mean + shift, teacher.log_variance)
        return torch.autograd.grad(student.loss(x, None, shifted, 1.0).sum(), student.weights)[0]

    shift = x[:, :3]
    assert not torch.allclose(gradient(shift), gradient(0))
    torch.testing.assert_close((gradient(shift) + gradient(-shift)) / 2, gradient(0))

import pytest
import torch

from fclkit.baselines import forms
from fclkit.baselines.stack import Stack
from fclkit.method import Client, Round, Setup


@pytest.fixture
def started():
    """A baseline in its papers' form, ready for its first round, with 4 classes of 6 features."""

    def start(name, *, rounds=2, epochs=2, classes=4, width=6, local_models=True, **settings):
        name = f"{name}-paper" if name in forms.TUNED else name
        method = forms.METHODS[name](**{"hidden": 16, "batch_size": 8} | settings)
        generator = torch.Generator().manual_seed(0)
        cpu = torch.device("cpu")
        method.start(Setup(classes, width, 3, rounds, epochs, local_models, cpu, generator))
        return method

    return start


@pytest.fixture
def client():
    """A client with these labels. A class's rows lie around its own axis."""

    def make(id, labels):
        y = torch.tensor(labels)
        noise = torch.randn(len(y), 6, generator=torch.Generator().manual_seed(id))
        return Client(id, 4 * torch.eye(6)[y] + noise, y)

    return make


@pytest.fixture
def play():
    """One round, in which each task brings two more classes. Returns the uploads."""

    def play(method, clients, task=0, index=0):
        round = Round(task, index, torch.arange(method.setup.classes) < 2 * (task + 1))
        uploads = method.client_step(clients, round)
        method.server_step(uploads, round)
        return uploads

    return play


@pytest.fixture
def follows():
    """Checks a method's gradient on all of a client's rows against autograd's, for this loss.

    The loss is a function of the network, which maps rows to their features and logits.
    """

    def follows(method, client, loss):
        weights = method.weights.double().requires_grad_()
        head, bias, *body = (layer[0] for layer in method.network.layers(weights))

        def network(x):
            features = (x.double() @ body[0].T + body[1]).tanh() if body else x.double()
            return features, features @ head.T + bias.T

        network.head = head, bias
        (expected,) = torch.autograd.grad(loss(network), weights)
        stack = Stack([client], torch.ones_like(method.seen)[None])
        rows = torch.arange(len(client.y))[None]
        shares = torch.full(rows.shape, 1 / len(client.y))
        found = method.gradient(stack)(method.network.layers(method.weights), rows, shares)
        torch.testing.assert_close(torch.cat([g.flatten() for g in found]), expected.float())

    return follows

import pytest
import torch

from fclkit import catalog
from fclkit.baselines import forms
from fclkit.method import Client, Round, Setup


@pytest.fixture
def started():
    """A baseline in its papers' form, ready for its first round, with 4 classes of 6 features."""

    def start(name, *, rounds=2, epochs=2, classes=4, width=6, local_models=True, **settings):
        name = f"{name}-paper" if name in forms.TUNED else name
        method = catalog.build_method(name, {"hidden": 16, "batch_size": 8} | settings)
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
def loss_of():
    """A method's loss on all of one client's rows, for a network that passes them through."""

    def loss(method, client):
        method.network.features = method.network.head = lambda layers, x: x
        rows = torch.arange(len(client.y))[None]
        shares = torch.full(rows.shape, 1 / len(client.y))
        return float(method.loss([client])([], rows, shares))

    return loss

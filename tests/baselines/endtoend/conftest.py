import numpy as np
import pytest
import torch
from torch import nn

from fclkit import catalog
from fclkit.baselines.endtoend import methods
from fclkit.data.lazy import LazyImages
from fclkit.method import Client, Round, Setup

CPU = torch.device("cpu")


def tiny(pretrained, image_size, generator):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        body = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()),
            *(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(128, 16), nn.Tanh()),
        )
    body.num_features = 16
    return body


@pytest.fixture(autouse=True)
def tiny_body(monkeypatch):
    monkeypatch.setattr(methods, "resnet18", tiny)


@pytest.fixture
def started():
    """A baseline on images of 8 × 8 and of 4 classes, ready for its first round."""

    def start(name, *, rounds=2, epochs=2, **settings):
        own = {"glfc": {"inversion_steps": 1, "perturbation_steps": 2}}.get(name, {})
        settings = {"image_size": 8, "batch_size": 8, "learning_rate": 0.01} | own | settings
        method = catalog.build_method(name, settings, "resnet18")
        method.start(Setup(4, 1, 2, rounds, epochs, True, CPU, torch.Generator().manual_seed(0)))
        return method

    return start


@pytest.fixture
def client():
    """A client with these labels. An image is noise, under a band of its class's colour."""
    labels = np.arange(200) % 4
    pixels = np.random.default_rng(0).random((200, 8, 8, 3), dtype=np.float32) / 2
    pixels[:, :3] += (
        np.float32([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]])[labels, None, None] / 2
    )
    items = list(pixels)

    def make(id, labels):
        y = torch.tensor(labels)
        return Client(id, LazyImages(items, 100 * id + 4 * torch.arange(len(y)) + y, 8, CPU), y)

    return make


@pytest.fixture
def play():
    """One round, in which each task brings two more classes. Returns the uploads."""

    def play(method, clients, task=0, index=0):
        round = Round(task, index, torch.arange(4) < 2 * (task + 1))
        uploads = method.client_step(clients, round)
        method.server_step(uploads, round)
        return uploads

    return play

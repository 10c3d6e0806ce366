"""The closed-form learners behind the method protocol."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fclkit.analytic import heads, recursion
from fclkit.analytic.statistics import Statistics, add_by_class
from fclkit.method import Client, Method, Round, Setup


class Head(NamedTuple):
    labels: list[int]
    weights: Tensor  # (labels, width)
    biases: Tensor | float = 0.0


class LinearMethod(Method):
    """One message a client and task, and a linear head solved from what the messages add up to."""

    one_shot = True
    dtype = torch.float64
    keeps = "FᵀF, class sums"
    sends = "FᵀF, class sums"

    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = gamma

    def summarise(self, client: Client) -> Any:
        return Statistics.of(client.x, client.y.cpu().numpy())

    def solve(self, total: Any) -> Head:
        return Head(total.labels.tolist(), heads.ridge(total, self.gamma))

    def start(self, setup: Setup) -> None:
        self.setup = setup
        self.total: Any = None
        self.own: dict[int, Any] = {}  # a client's local model: the same head on its rows so far

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Any]:
        uploads = [self.summarise(client) for client in clients]
        if self.setup.local_models:
            for client, upload in zip(clients, uploads, strict=True):
                self.own[client.id] = _add(self.own.get(client.id), upload)
        return uploads

    def server_step(self, uploads: Sequence[Any], round: Round) -> None:
        self.total = _add(self.total, *uploads)
        self.head = self.solve(self.total)

    def scores(self, x: Tensor, client: int | None = None) -> Tensor:
        head = self.head if client is None else self.solve(self.own[client])
        scores = x.new_full((len(x), self.setup.classes), -torch.inf)
        scores[:, head.labels] = x @ head.weights.T + head.biases
        return scores

    def state(self) -> Any:
        return [self.total, self.own]

    @property
    def coef_(self) -> Any:
        """The (classes, width) weights as NumPy; zero for a class that no client has sent."""
        weights = self.head.weights.new_zeros(self.setup.classes, self.setup.width)
        weights[self.head.labels] = self.head.weights
        return weights.cpu().numpy()


class Summed(LinearMethod):
    """AFCL from summed statistics."""


class Recursive(LinearMethod):
    """AFCL by the printed protocol."""

    keeps = "G, R̃"
    sends = "Ŵ, W̌, R"

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Any]:
        if self.setup.local_models:
            super().client_step(clients, round)
        known = [] if self.total is None else self.total.labels
        uploads = []
        for client in clients:
            uploads.append(
                recursion.train_client(client.x, client.y.cpu().numpy(), known, self.gamma)
            )
            known = known + uploads[-1].new
        return uploads

    def server_step(self, uploads: Sequence[Any], round: Round) -> None:
        self.total = functools.reduce(recursion.aggregate, uploads, self.total)
        self.head = Head(self.total.labels, recursion.read_out(self.total, self.gamma).T)


class Joint(LinearMethod):
    """Ridge on all rows so far in one place: what Theorem 1 says that AFCL equals."""

    pooled = True
    keeps = "all rows"
    sends = "all rows"

    def server_step(self, uploads: Sequence[Any], round: Round) -> None:
        self.head = self.solve(uploads[0])

    def state(self) -> Any:
        return self.head


class LDA(LinearMethod):
    """Linear discriminant analysis, from AFCL's own uploads."""

    def solve(self, total: Statistics) -> Head:
        return Head(total.labels.tolist(), *heads.lda(total, self.gamma))


class NearestMean(LinearMethod):
    """The class whose mean is nearest. It needs no FᵀF, and sends none."""

    keeps = "class sums"
    sends = "class sums"

    def summarise(self, client: Client) -> Statistics:
        labels, codes, counts = client.y.unique(return_inverse=True, return_counts=True)
        sums = client.x.new_zeros(len(labels), self.setup.width)
        add_by_class(sums, codes, client.x)
        return Statistics(sums.new_zeros(0, 0), sums, counts, labels.cpu().numpy())

    def solve(self, total: Statistics) -> Head:
        means = total.sums / total.counts[:, None]
        return Head(total.labels.tolist(), means, -means.square().sum(dim=1) / 2)


def _add(*parts: Any) -> Any:
    return functools.reduce(operator.add, [part for part in parts if part is not None])

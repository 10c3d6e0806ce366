"""The closed-form learners behind the method protocol."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fclkit.analytic import arrangement, heads, recursion
from fclkit.analytic.recipe import Recipe
from fclkit.analytic.statistics import Statistics, add_by_class
from fclkit.errors import FclkitError
from fclkit.method import Client, Method, Round, Setup


class LinearMethod(Method):
    """One message a client and task, and a head solved from what the messages add up to."""

    one_shot = True
    dtype = torch.float64
    keeps = "FᵀF, class sums"
    sends = "FᵀF, class sums"

    def __init__(self, gamma: float | str = 1.0, grid: float | None = None) -> None:
        self.gamma, self.recipe = gamma, Recipe(grid=grid)

    def summarise(self, client: Client) -> Any:
        return self.recipe.summarise(client.x, client.y.cpu().numpy())

    def solve(self, total: Any) -> heads.Head:
        return self.recipe.solve(total, self.gamma)

    def start(self, setup: Setup) -> None:
        self.setup = setup
        self.total: Any = None
        self.own: dict[int, Any] = {}  # a client's local model: the same head on its rows so far

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Any]:
        self.head: Any = None  # it may be large, and the server is about to replace it
        uploads = [self.summarise(client) for client in clients]
        if self.setup.local_models:
            for client, upload in zip(clients, uploads, strict=True):
                self.own[client.id] = _add(self.own.get(client.id), upload)
        return uploads

    def server_step(self, uploads: Sequence[Any], round: Round) -> None:
        self.total = _add(self.total, *uploads)
        self.head, self.labels = self.solve(self.total), self.total.labels.tolist()

    def scores(self, x: Tensor, client: int | None = None) -> Tensor:
        head, labels = self.head, self.labels
        if client is not None:
            head, labels = self.solve(self.own[client]), self.own[client].labels.tolist()
        scores = x.new_full((len(x), self.setup.classes), -torch.inf)
        scores[:, labels] = head.scores(self.recipe.features(x))
        return scores

    def state(self) -> Any:
        return [self.total, self.own]

    @property
    def coef_(self) -> Any:
        """The (classes, width) weights as NumPy; zero for a class that no client has sent."""
        weights = self.head.weights.new_zeros(self.setup.classes, self.setup.width)
        weights[self.labels] = self.head.weights
        return weights.cpu().numpy()


class Summed(LinearMethod):
    """AFCL from summed statistics."""

    @property
    def fingerprint_(self) -> str:
        return arrangement.fingerprint(self.total)


class Light(Summed):
    """Gaussian classes with one covariance, on a ResNet's inner blocks where the data has them."""

    method = "afcl-plus-light"
    takes = "blocks"
    coef_ = None  # no weights apply to the features as they are given

    def start(self, setup: Setup) -> None:
        super().start(setup)
        self.recipe = Recipe.checked(self.method, setup.blocks, self.recipe.grid)
        self.recipe.check_size(self.recipe.width(setup.width), setup.classes)


class Plus(Light):
    """The same, with a covariance for each class too."""

    method = "afcl-plus"
    keeps = "FᵀF, also by class; class sums"
    sends = "FᵀF, also by class; class sums"


class Recursive(LinearMethod):
    """AFCL by the printed protocol."""

    keeps = "G, R̃"
    sends = "Ŵ, W̌, R"
    gamma: float

    def __init__(self, gamma: float | str = 1.0) -> None:
        if isinstance(gamma, str):
            raise FclkitError(
                "The clients of afcl-recursive need γ before any sums exist, so it cannot be "
                "auto. Use the method afcl, or give afcl-recursive.gamma a number."
            )
        super().__init__(gamma)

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
        self.head = heads.Linear(recursion.read_out(self.total, self.gamma).T)
        self.labels = self.total.labels


class Joint(LinearMethod):
    """Ridge on all rows so far in one place: what Theorem 1 says that AFCL equals."""

    pooled = True
    keeps = "all rows"
    sends = "all rows"

    def server_step(self, uploads: Sequence[Any], round: Round) -> None:
        self.head, self.labels = self.solve(uploads[0]), uploads[0].labels.tolist()

    def state(self) -> Any:
        return [self.labels, self.head]


class LDA(LinearMethod):
    """Linear discriminant analysis, from AFCL's own uploads."""

    def solve(self, total: Statistics) -> heads.Head:
        return heads.lda(total, self.gamma)


class NearestMean(LinearMethod):
    """The class whose mean is nearest. It needs no FᵀF, and sends none."""

    keeps = "class sums"
    sends = "class sums"

    def summarise(self, client: Client) -> Statistics:
        labels, codes, counts = client.y.unique(return_inverse=True, return_counts=True)
        sums = client.x.new_zeros(len(labels), self.setup.width)
        add_by_class(sums, codes, client.x)
        return Statistics(sums.new_zeros(0, 0), sums, counts, labels.cpu().numpy())

    def solve(self, total: Statistics) -> heads.Head:
        means = total.sums / total.counts[:, None]
        return heads.Linear(means, -means.square().sum(dim=1) / 2)


def _add(*parts: Any) -> Any:
    return functools.reduce(operator.add, [part for part in parts if part is not None])

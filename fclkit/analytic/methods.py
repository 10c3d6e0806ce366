"""The closed-form learners behind the method protocol."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fclkit._utils.checks import Gamma, Positive
from fclkit.analytic import arrangement, heads, recursion
from fclkit.analytic.recipe import Recipe
from fclkit.analytic.statistics import Statistics, add_by_class
from fclkit.errors import FclkitError
from fclkit.method import Client, Method, Round, Setup, setting


@dataclass(eq=False, kw_only=True)
class LinearMethod(Method):
    """One message a client and task, and a head solved from what the messages add up to."""

    one_shot = True
    dtype = torch.float64
    keeps = "FᵀF, class sums"
    sends = "FᵀF, class sums"

    gamma = 1.0
    grid = None
    version = 1

    def __post_init__(self) -> None:
        self.recipe = Recipe(grid=self.grid)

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


@dataclass(eq=False, kw_only=True)
class Summed(LinearMethod):
    """AFCL from summed statistics."""

    label = "AFCL"
    gamma: Gamma = setting(1.0, "paper")
    grid: Positive | None = setting(None)

    @property
    def fingerprint_(self) -> str:
        return arrangement.fingerprint(self.total)


@dataclass(eq=False, kw_only=True)
class Light(LinearMethod):
    """Gaussian classes with one covariance, on a ResNet's inner blocks where the data has them."""

    label = "AFCL+ light"
    grid: Positive | None = setting(None)
    fingerprint_ = Summed.fingerprint_
    method = "afcl-plus-light"
    takes = "blocks"
    coef_ = None  # no weights apply to the features as they are given

    def start(self, setup: Setup) -> None:
        super().start(setup)
        self.recipe = Recipe.checked(self.method, setup.blocks, self.recipe.grid)
        self.recipe.check_size(self.recipe.width(setup.width), setup.classes)


class Plus(Light):
    """The same, with a covariance for each class too."""

    label = "AFCL+"
    method = "afcl-plus"
    keeps = "FᵀF, also by class; class sums"
    sends = "FᵀF, also by class; class sums"


@dataclass(eq=False, kw_only=True)
class Recursive(LinearMethod):
    """AFCL by the printed protocol."""

    keeps = "G, R̃"
    sends = "Ŵ, W̌, R"
    label = "AFCL (as printed)"
    gamma: Gamma = setting(1.0, "paper")

    def __post_init__(self) -> None:
        if isinstance(self.gamma, str):
            raise FclkitError(
                "The clients of afcl-recursive need γ before any sums exist, so it cannot be "
                "auto. Use the method afcl, or give afcl-recursive.gamma a number."
            )
        super().__post_init__()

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


@dataclass(eq=False, kw_only=True)
class Joint(LinearMethod):
    """Ridge on all rows so far in one place: what Theorem 1 says that AFCL equals."""

    label = "Joint ridge"
    gamma: Gamma = setting(1.0, "paper")
    pooled = True
    keeps = "all rows"
    sends = "all rows"

    def server_step(self, uploads: Sequence[Any], round: Round) -> None:
        self.head, self.labels = self.solve(uploads[0]), uploads[0].labels.tolist()

    def state(self) -> Any:
        return [self.labels, self.head]


@dataclass(eq=False, kw_only=True)
class LDA(LinearMethod):
    """Linear discriminant analysis, from AFCL's own uploads."""

    label = "LDA"
    gamma: Gamma = setting(1.0)

    def solve(self, total: Statistics) -> heads.Head:
        return heads.lda(total, self.gamma)


class NearestMean(LinearMethod):
    """The class whose mean is nearest. It needs no FᵀF, and sends none."""

    label = "Nearest class mean"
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


METHODS: dict[str, type] = {
    "afcl": Summed,
    "afcl-plus": Plus,
    "afcl-plus-light": Light,
    "afcl-recursive": Recursive,
    "joint": Joint,
    "lda": LDA,
    "ncm": NearestMean,
}


def _add(*parts: Any) -> Any:
    return functools.reduce(operator.add, [part for part in parts if part is not None])

"""What all closed-form methods share in an experiment: one message a client, and one solve."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fclkit.afcl.sums import Statistics
from fclkit.closed_form import arrangement, integers, units
from fclkit.closed_form.heads import Head
from fclkit.closed_form.recipe import Recipe
from fclkit.method import Client, Method, Round, Setup, setting


@dataclass(eq=False, kw_only=True)
class ClosedForm(Method):
    """A subclass gives `head`. Its clients send AFCL's sums, unless it gives `make_recipe` too."""

    standardise: bool | None = setting(None)  # by default on a table, and on nothing else

    version = 1
    one_shot = True
    dtype = torch.float64
    keeps = "FᵀF, class sums"
    sends = "FᵀF, class sums"

    def make_recipe(self, setup: Setup) -> Recipe:
        return Recipe()

    def summarise(self, x: Tensor, y: np.ndarray) -> Any:
        return self.recipe.summarise(x, y, self.columns)

    def head(self, total: Statistics) -> Head:
        raise NotImplementedError

    def solve(self, total: Any) -> Head:
        if self.columns is None:
            return self.head(total)
        gaps, scale, total = units.standardised(total, self.columns)
        return units.Standardised(gaps, scale, self.head(total))

    def start(self, setup: Setup) -> None:
        self.setup, self.recipe = setup, self.make_recipe(setup)
        self.columns = units.to_standardise(setup.columns, self.standardise)
        self.recipe.check_size(self.recipe.width(setup.width), setup.classes)
        self.total: Any = None
        self.own: dict[int, Any] = {}  # a client's local model: the same head on its rows so far

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Any]:
        self.model: Any = None  # it may be large, and the server is about to replace it
        uploads = [self.summarise(one.x, one.y.cpu().numpy()) for one in clients]
        if self.setup.local_models:
            for client, upload in zip(clients, uploads, strict=True):
                self.own[client.id] = _add(self.own.get(client.id), upload)
        step = self.recipe.step
        return [integers.packed(one, step) for one in uploads] if step else uploads

    def server_step(self, uploads: Sequence[Any], round: Round) -> None:
        step = self.recipe.step
        for upload in uploads:
            self.total = _add(self.total, integers.unpacked(upload, step) if step else upload)
        self.model, self.labels = self.solve(self.total), self.total.labels.tolist()

    def scores(self, x: Tensor, client: int | None = None) -> Tensor:
        model, labels = self.model, self.labels
        if client is not None:
            model, labels = self.solve(self.own[client]), self.own[client].labels.tolist()
        known = model.scores(self.recipe.features(x))
        scores = known.new_full((len(x), self.setup.classes), -torch.inf)
        scores[:, labels] = known
        return scores

    def sent_back(self) -> Any:
        return self.model  # to predict with: training needs nothing back

    def state(self) -> Any:
        return [self.total, self.own]

    @property
    def coef_(self) -> Any:
        """The (classes, width) weights as NumPy; zero for a class that no client has sent."""
        if not self.recipe.takes_rows_as_given or not (linear := units.as_linear(self.model)):
            return None  # no weights apply to the rows as they are given
        weights = linear.weights.new_zeros(self.setup.classes, self.setup.width)
        weights[self.labels] = linear.weights
        return weights.cpu().numpy()

    @property
    def fingerprint_(self) -> str:
        return arrangement.fingerprint(self.total)


def _add(*parts: Any) -> Any:
    return functools.reduce(operator.add, [part for part in parts if part is not None])

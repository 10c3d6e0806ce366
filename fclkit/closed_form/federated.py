"""A closed-form recipe behind the method protocol."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fclkit.closed_form import arrangement, integers
from fclkit.closed_form.recipe import Recipe, Table
from fclkit.method import Client, Method, Round, Setup, setting


@dataclass(eq=False, kw_only=True)
class ClosedForm(Recipe, Method):
    """One message a client and task, and a head solved from what the messages add up to."""

    standardise: bool | None = setting(None)  # by default on a table, and on nothing else

    version = 1
    one_shot = True
    dtype = torch.float64
    keeps = "FᵀF, class sums"
    sends = "FᵀF, class sums"

    def start(self, setup: Setup) -> None:
        self.setup, self.blocks = setup, setup.blocks
        self.table = table_of(setup.columns, self.standardise)
        self.check_size(self.width(setup.width), setup.classes)
        self.total: Any = None
        self.own: dict[int, Any] = {}  # a client's local model: the same head on its rows so far

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Any]:
        self.solution: Any = None  # it may be large, and the server is about to replace it
        uploads = [self.summarise(one.x, one.y.cpu().numpy(), self.table) for one in clients]
        if self.setup.local_models:
            for client, upload in zip(clients, uploads, strict=True):
                self.own[client.id] = _add(self.own.get(client.id), upload)
        return [integers.packed(one, self.step) for one in uploads] if self.step else uploads

    def server_step(self, uploads: Sequence[Any], round: Round) -> None:
        for upload in uploads:
            own = integers.unpacked(upload, self.step) if self.step else upload
            self.total = _add(self.total, own)
        self.solution = self.solve(self.total, self.gamma, self.table)
        self.labels = self.total.labels.tolist()

    def scores(self, x: Tensor, client: int | None = None) -> Tensor:
        solution, labels = self.solution, self.labels
        if client is not None:
            solution = self.solve(self.own[client], self.gamma, self.table)
            labels = self.own[client].labels.tolist()
        known = solution.head.scores(self.features(x))
        scores = known.new_full((len(x), self.setup.classes), -torch.inf)
        scores[:, labels] = known
        return scores

    def sent_back(self) -> Any:
        return self.solution.head  # to predict with: training needs nothing back

    def state(self) -> Any:
        return [self.total, self.own]

    @property
    def coef_(self) -> Any:
        """The (classes, width) weights as NumPy; zero for a class that no client has sent."""
        if not self.takes_rows_as_given or not (linear := self.solution.linear):
            return None  # no weights apply to the rows as they are given
        weights = linear.weights.new_zeros(self.setup.classes, self.setup.width)
        weights[self.labels] = linear.weights
        return weights.cpu().numpy()

    @property
    def fingerprint_(self) -> str:
        return arrangement.fingerprint(self.total)


def table_of(columns: Sequence[str] | None, standardise: bool | None) -> Table:
    """Columns that have names are a table's, and are standardised unless the user says no."""
    if standardise is None:
        return columns
    return (columns or ()) if standardise else None


def _add(*parts: Any) -> Any:
    return functools.reduce(operator.add, [part for part in parts if part is not None])

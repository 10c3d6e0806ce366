"""The closed-form methods: AFCL, our variants of it, and the controls."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fclkit._utils.checks import Gamma
from fclkit.afcl import recursion
from fclkit.closed_form import blocks, gaussians, heads, sketches
from fclkit.closed_form.accumulation import add_by_class
from fclkit.closed_form.federated import ClosedForm
from fclkit.closed_form.grid import Limit
from fclkit.closed_form.recipe import Solution, Table
from fclkit.closed_form.statistics import Statistics
from fclkit.closed_form.units import Scale, require_spread
from fclkit.errors import FclkitError
from fclkit.method import Client, Round, setting


@dataclass(eq=False, kw_only=True)
class Ridge(ClosedForm):
    """Ridge regression onto one-hot labels. On a table it has an intercept."""

    gamma: Gamma = setting(1.0, "paper")

    def head(self, total: Statistics, gamma: float) -> heads.Linear:
        return heads.ridge(total, gamma)

    def centred_head(self, total: Statistics, gamma: float) -> heads.Linear:
        shares = total.counts.double() / max(total.rows, 1)
        return self.head(total, gamma)._replace(biases=shares)


@dataclass(eq=False, kw_only=True)
class Summed(Ridge):
    """AFCL from summed statistics."""

    name, label = "afcl", "AFCL"
    grid: Limit | None = setting(None)


@dataclass(eq=False, kw_only=True)
class Light(ClosedForm):
    """Gaussian classes with one covariance, on a ResNet's inner blocks where the data has them."""

    name, label = "afcl-plus-light", "AFCL+ light"
    takes = "blocks"
    grid: Limit | None = setting(None)

    def start(self, setup: Any) -> None:
        super().start(setup)
        # Blocks are wide, so they stay as they are stored until a few rows at a time are read.
        self.dtype = torch.float32 if self.blocks else torch.float64

    def features(self, x: Tensor) -> Tensor:
        return blocks.features(x, self.blocks)

    def head(self, total: Statistics, gamma: float) -> heads.Head:
        return gaussians.shared(total)


class Plus(Light):
    """The same, with a covariance for each class too."""

    name, label = "afcl-plus", "AFCL+"
    keeps = sends = "FᵀF, also by class; class sums"

    def class_width(self, width: int) -> int:
        return sum(self.blocks[name] for name in blocks.CLASSWISE) if self.blocks else width

    def head(self, total: Statistics, gamma: float) -> heads.Head:
        return gaussians.Gaussians.solve(total)


class Compact(Light):
    """Fewer columns, and a sketch of each class's covariance. Without blocks it is `Light`."""

    name, label = "afcl-compact", "AFCL compact"
    keeps = sends = "FᵀF, a sketch of it by class; class sums"

    @property
    def step(self) -> float | None:
        return 2**-9 if self.blocks else None  # the features lie within ±1

    def features(self, x: Tensor) -> Tensor:
        return blocks.fewer_features(x, self.blocks) if self.blocks else super().features(x)

    def probe(self, width: int, device: torch.device) -> Tensor | None:
        if not self.blocks:
            return None
        *before, deepest = (self.blocks[name] for name in blocks.CLASSWISE)
        return sketches.probe(width, slice(sum(before), sum(before) + deepest), device)

    def class_sums(self, rows: Tensor) -> Tensor:
        omega = self.probe(rows.shape[1], rows.device)
        assert omega is not None  # without blocks, `class_size` is 0
        return ((rows @ omega).T @ rows).flatten()

    def class_size(self, width: int) -> int:
        return width * min(sketches.RANK, self.blocks.get(blocks.CLASSWISE[-1], 0))

    def solve(self, total: Statistics, gamma: Any, table: Table = None) -> Solution:
        omega = self.probe(total.width, total.gram.device)
        if omega is None:
            return super().solve(total, gamma, table)
        return Solution(None, sketches.Sketched.solve(total, omega))  # blocks have no units


class Recursive(Ridge):
    """AFCL by the printed protocol.

    On a table, γI would drown a column in small units. So all clients work in the first one's
    units and send their class counts too, from which the server gets the sums back.
    """

    name, label = "afcl-recursive", "AFCL (as printed)"
    keeps, sends = "G, R̃", "Ŵ, W̌, R"

    def start(self, setup: Any) -> None:
        if isinstance(self.gamma, str):
            raise FclkitError(
                "The clients of afcl-recursive need γ before any sums exist, so it cannot be "
                "auto. Use the method afcl, or give afcl-recursive.gamma a number."
            )
        super().start(setup)
        self.units: Scale | None = None
        self.counts: Any = 0

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Any]:
        if self.setup.local_models:
            super().client_step(clients, round)
        if self.table is not None and self.units is None:
            low, high = clients[0].x.aminmax(dim=0)
            span = (high - low).where(high > low, high.abs())
            self.units = Scale(low, 1 / span.where(span > 0, 1))
        known, uploads = [] if self.total is None else self.total.labels, []
        for client in clients:
            require_spread(client.x, self.table)
            x = self.units.rows(client.x) if self.units else client.x
            upload = recursion.train_client(x, client.y.cpu().numpy(), known, float(self.gamma))
            counts = client.y.bincount(minlength=self.setup.classes) if self.units else None
            uploads.append((upload, counts))
            known = known + upload.new
        return uploads

    def server_step(self, uploads: Sequence[Any], round: Round) -> None:
        messages, counts = zip(*uploads, strict=True)
        self.total = server = functools.reduce(recursion.aggregate, messages, self.total)
        self.labels, gamma = server.labels, float(self.gamma)
        if self.units is None:
            self.solution = Solution(gamma, heads.Linear(recursion.read_out(server, gamma).T))
            return
        self.counts = sum(counts, self.counts)
        gram, sums = recursion.sums(server, gamma)
        total = Statistics(gram, sums, self.counts[self.labels], np.array(self.labels))
        back = Scale(-self.units.centre * self.units.factor, 1 / self.units.factor)
        self.solution = self.solve(back.statistics(total), gamma, self.table)


class Joint(Ridge):
    """Ridge on all rows so far in one place: what Theorem 1 says that AFCL equals."""

    name, label = "joint", "Joint ridge"
    pooled = True
    keeps = sends = "all rows"

    def server_step(self, uploads: Sequence[Any], round: Round) -> None:
        self.total = None
        super().server_step(uploads, round)

    def state(self) -> Any:
        return [self.labels, self.solution.head]


@dataclass(eq=False, kw_only=True)
class LDA(ClosedForm):
    """Linear discriminant analysis, from AFCL's own uploads."""

    name, label = "lda", "LDA"
    gamma: Gamma = setting(1.0)

    def head(self, total: Statistics, gamma: float) -> heads.Head:
        return heads.lda(total, gamma)


class NearestMean(ClosedForm):
    """The class whose mean is nearest. Of FᵀF it sends nothing, or for a table the diagonal."""

    name, label = "ncm", "Nearest class mean"
    keeps = sends = "class sums"

    def summarise(self, x: Tensor, y: np.ndarray, table: Table = None) -> Statistics:
        require_spread(x, table)
        labels, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        sums = x.new_zeros(len(labels), x.shape[1])
        add_by_class(sums, torch.from_numpy(codes).to(x.device), x)
        diagonal = x.new_zeros(0) if table is None else x.square().sum(dim=0)
        return Statistics(diagonal, sums, torch.from_numpy(counts).to(x.device), labels)

    def head(self, total: Statistics, gamma: float) -> heads.Head:
        return heads.nearest_mean(total)


METHODS: dict[str, Any] = {
    one.name: one for one in (Summed, Compact, Plus, Light, Recursive, Joint, LDA, NearestMean)
}

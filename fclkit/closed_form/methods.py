"""AFCL and our extensions of it as methods of an experiment, and all closed-form ones by name."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fclkit._utils.checks import Gamma, Positive
from fclkit.afcl import recursion
from fclkit.afcl.sums import Linear, Statistics
from fclkit.closed_form import heads, private, recipe, rivals
from fclkit.closed_form.federated import ClosedForm
from fclkit.closed_form.grid import Limit
from fclkit.closed_form.recipe import Recipe
from fclkit.closed_form.units import Affine, require_spread
from fclkit.errors import FclkitError
from fclkit.method import Client, Round, Setup, setting


@dataclass(eq=False, kw_only=True)
class AFCLMethod(ClosedForm):
    """Ridge regression onto one-hot labels, from summed statistics."""

    name, label = "afcl", "AFCL"
    gamma: Gamma = setting(1.0, "paper")
    grid: Limit | None = setting(None)
    balanced: bool | None = setting(None)

    def make_recipe(self, setup: Setup) -> Recipe:
        return Recipe(grid=self.grid)

    def solve(self, total: Statistics) -> heads.Head:
        return self.recipe.solve(total, self.gamma, self.columns, bool(self.balanced)).head


@dataclass(eq=False, kw_only=True)
class LightMethod(ClosedForm):
    """Gaussian classes with one covariance, on the inner blocks where the data has them."""

    name, label = "afcl-plus-light", "AFCL+ light"
    kind: ClassVar[type[Recipe]] = recipe.Light
    takes = "blocks"
    grid: Limit | None = setting(None)
    balanced: bool | None = setting(None)

    def make_recipe(self, setup: Setup) -> Recipe:
        # Blocks are wide, so they stay as they are stored until a few rows at a time are read.
        self.dtype = torch.float32 if setup.blocks else torch.float64
        return recipe.named(self.kind.name, setup.blocks, self.grid, setup.columns is not None)

    def solve(self, total: Statistics) -> heads.Head:
        return self.recipe.solve(total, 0.0, self.columns, bool(self.balanced)).head


class PlusMethod(LightMethod):
    """Gaussian classes with a covariance for each class, beside the shared one."""

    name, label, kind = "afcl-plus", "AFCL+", recipe.Plus
    keeps = sends = "FᵀF, also by class; class sums"


class CompactMethod(LightMethod):
    """Gaussian classes on fewer columns, with a sketch of each class's covariance."""

    name, label, kind = "afcl-compact", "AFCL compact", recipe.Compact
    version = 2
    keeps = sends = "FᵀF, a sketch of it by class; class sums"


@dataclass(eq=False, kw_only=True)
class PrivateMethod(ClosedForm):
    """AFCL with (ε, δ)-differential privacy for each row, simulated with seeded noise.

    With `shared` noise each client adds a share, as under masks, so only a task's total is
    private. With `local` noise each client's own message is.
    """

    name, label = "afcl-private", "AFCL private"
    keeps = sends = "FᵀF and class sums, with noise"
    epsilon: Annotated[Positive, Field(ge=1e-3, le=1e3)] = setting(1.0)
    delta: Annotated[Positive, Field(lt=1)] = setting(1e-5)
    noise: Literal["shared", "local"] = setting("shared")

    def make_recipe(self, setup: Setup) -> Recipe:
        if setup.columns is not None or self.standardise:
            raise FclkitError(
                "afcl-private takes a backbone's features, since it cannot standardise columns "
                "without reading the private rows. Give it images, text or their features."
            )
        return recipe.Private()

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Any]:
        self.shares = len(clients) if self.noise == "shared" else 1
        return super().client_step(clients, round)

    def summarise(self, x: Tensor, y: np.ndarray) -> Statistics:
        total = self.recipe.summarise(x, y).over(np.arange(self.setup.classes))
        return private.noised(total, self.epsilon, self.delta, self._draw, self.shares)

    def _draw(self, values: np.ndarray, scale: float) -> np.ndarray:
        noise = torch.randn(len(values), dtype=torch.float64, generator=self.setup.generator)
        return values + (noise * scale).round().long().numpy()

    def solve(self, total: Statistics) -> heads.Head:
        return private.head(total)


@dataclass(eq=False, kw_only=True)
class Recursive(ClosedForm):
    """AFCL by the printed protocol.

    On a table, γI would drown a column in small units. So all clients work in the first one's
    units and send their class counts too, from which the server gets the sums back.
    """

    name, label = "afcl-recursive", "AFCL (as printed)"
    keeps, sends = "G, R̃", "Ŵ, W̌, R"
    gamma: Gamma = setting(1.0, "paper")

    def start(self, setup: Setup) -> None:
        if isinstance(self.gamma, str):
            raise FclkitError(
                "The clients of afcl-recursive need γ before any sums exist, so it cannot be "
                "auto. Use the method afcl, or give afcl-recursive.gamma a number."
            )
        super().start(setup)
        self.units: Affine | None = None
        self.counts: Any = 0

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Any]:
        if self.setup.local_models:
            super().client_step(clients, round)
        if self.columns is not None and self.units is None:
            low, high = clients[0].x.aminmax(dim=0)
            span = (high - low).where(high > low, high.abs())
            self.units = Affine(low, 1 / span.where(span > 0, 1))
        known, uploads = [] if self.total is None else self.total.labels, []
        for client in clients:
            require_spread(client.x, self.columns)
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
            self.model = Linear(recursion.read_out(server, gamma).T)
            return
        self.counts = sum(counts, self.counts)
        gram, sums = recursion.sums(server, gamma)
        total = Statistics(gram, sums, self.counts[self.labels], np.array(self.labels))
        back = Affine(-self.units.centre * self.units.factor, 1 / self.units.factor)
        self.model = self.solve(back.statistics(total))

    def solve(self, total: Statistics) -> heads.Head:
        return self.recipe.solve(total, self.gamma, self.columns).head


class Joint(AFCLMethod):
    """Ridge on all rows so far in one place: what Theorem 1 says that AFCL equals."""

    name, label = "joint", "Joint ridge"
    pooled = True
    keeps = sends = "all rows"

    def server_step(self, uploads: Sequence[Any], round: Round) -> None:
        self.total = None
        super().server_step(uploads, round)

    def state(self) -> Any:
        return [self.labels, self.model]


OURS = (AFCLMethod, CompactMethod, PlusMethod, LightMethod, PrivateMethod, Recursive, Joint)
METHODS: dict[str, Any] = {one.name: one for one in OURS} | rivals.METHODS

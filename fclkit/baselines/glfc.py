"""GLFC, global-local forgetting compensation (Dong et al., 2022)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, embedding, normalize

from fclkit._utils.checks import NonNegative, Share, Whole
from fclkit.baselines.fedavg import FedAvg, Update, joined, mean_by_rows
from fclkit.baselines.network import Layers
from fclkit.baselines.trainer import Loss
from fclkit.method import Client, Round, Setup, setting

Lesson = Callable[[Tensor, Tensor], Tensor]  # from row numbers and their batch, to soft targets


@dataclass(eq=False, kw_only=True)
class GLFC(FedAvg):
    """Clients replay real samples, balance old and new classes, and distil an earlier model.

    The proxy server, which picks the teacher by inverting gradients, needs images. Here the
    teacher is the global model as the previous task left it.
    """

    memory: Whole = setting(2000, "paper")
    distillation: Share = setting(0.5, "paper")
    detection: Literal["told", "entropy"] = setting("told")
    threshold: NonNegative = setting(1.2, "paper")

    label = "GLFC (papers' form)"
    keeps = "real samples at each client; network weights; a teacher"
    learned = (*FedAvg.learned, "task", "teacher", "exemplars", "latest", "entropy")

    def start(self, setup: Setup) -> None:
        super().start(setup)
        self.task = 0
        self.teacher: dict[str, Tensor] = {}
        self.exemplars: dict[str, dict[str, Tensor]] = {}  # x, y, and which classes are old
        self.latest: dict[str, dict[str, Any]] = {}  # rows of a task that is not yet over
        self.entropy: dict[str, float] = {}

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Update]:
        if round.task != self.task and self.scale:
            self.teacher = self.next_teacher()
        self.task = round.task
        return super().client_step(clients, round)

    def next_teacher(self) -> dict[str, Tensor]:
        return {"weights": self.weights, "seen": self.seen}

    def notices_task(self, client: Client) -> bool:
        return self.detection == "told" or self._entropy_jumps(client)

    def receive(self, client: Client, round: Round) -> Client:
        key = str(client.id)
        noticed = self.notices_task(client)
        if noticed and key in self.latest and self.latest[key]["task"] != round.task:
            self._remember(key, self.weights)
        self.latest[key] = {"task": round.task, "x": client.x, "y": client.y}
        kept = self._exemplars(key, client.x)
        return Client(client.id, torch.cat([client.x, kept["x"]]), torch.cat([client.y, kept["y"]]))

    def loss(self, stack: Sequence[Client]) -> Loss:
        x, y = joined(stack)
        old = torch.cat([self._exemplars(str(c.id), c.x)["old"][c.y] for c in stack])
        has_old = y.new_tensor([[str(client.id) in self.exemplars] for client in stack]).bool()
        truth = self.weights.new_zeros(len(y), len(self.seen)).scatter_(1, y[:, None], 1.0)
        taught = self.lesson(x, truth) if self.teacher else lambda rows, _: embedding(rows, truth)
        distillation = self.distillation if self.teacher else 0.0
        rivals = self.rivals(stack)

        def loss(layers: Layers, rows: Tensor, shares: Tensor) -> Tensor:
            batch = self.network.batch(x, rows)
            logits = self.network.head(layers, self.network.features(layers, batch))
            weights = compensation(logits.detach(), y[rows], old[rows], shares)
            weights = (1 - distillation) * weights.where(has_old[-len(rows) :], 1.0)[..., None]
            # Cross-entropy is linear in its target, so both terms are one call.
            total = weights + distillation
            target = taught(rows, batch).lerp_(embedding(rows, truth), weights / total)
            weights = total * shares[..., None] * rivals(y[rows])
            return binary_cross_entropy_with_logits(logits, target, weights, reduction="sum")

        return loss

    def lesson(self, x: Any, truth: Tensor) -> Lesson:
        """The teacher's outputs for the classes that it knows, and the truth for the rest."""
        _, logits = self.network.outputs(self.teacher["weights"], x)
        taught = logits.sigmoid().where(self.teacher["seen"], truth)
        return lambda rows, _: embedding(rows, taught)

    def upload(self, client: Client, weights: Tensor, round: Round) -> Update:
        if self.detection == "told" and round.index == self.setup.rounds - 1:
            self._remember(str(client.id), weights)
        return {"weights": weights}

    def merge(self, uploads: Sequence[Update]) -> None:
        self.weights = mean_by_rows([upload | {"rows": 1} for upload in uploads], "weights")

    def _entropy_jumps(self, client: Client) -> bool:
        _, logits = self.network.outputs(self.weights, client.x)
        entropy = float(torch.special.entr(logits[:, self.seen].softmax(1)).sum(1).mean())
        before = self.entropy.get(str(client.id), 0.0)
        self.entropy[str(client.id)] = entropy
        return entropy - before > self.threshold

    def _exemplars(self, key: str, like: Any) -> dict[str, Tensor]:
        return self.exemplars.get(key) or {
            "x": self.network.subset(like, slice(0)),
            "y": self.weights.new_empty(0, dtype=torch.int64),
            "old": torch.zeros_like(self.seen),
        }

    def _remember(self, key: str, weights: Tensor) -> None:
        """Make the latest task's classes old, and share the memory among all old classes."""
        latest = self.latest.pop(key)
        kept = self._exemplars(key, latest["x"])
        x, y = torch.cat([kept["x"], latest["x"]]), torch.cat([kept["y"], latest["y"]])
        old = kept["old"].index_fill(0, latest["y"], True)
        quota = self.memory // int(old.sum())
        features, _ = self.network.outputs(weights, x)
        fresh = set(latest["y"].tolist())
        chosen = []
        for label in y.unique().tolist():
            rows = (y == label).nonzero()[:, 0]
            # Earlier exemplars are stored best first, so they need only be cut short.
            chosen.append(rows[herd(features[rows], quota)] if label in fresh else rows[:quota])
        rows = torch.cat(chosen)
        self.exemplars[key] = {"x": self.network.subset(x, rows), "y": y[rows], "old": old}


def compensation(logits: Tensor, y: Tensor, old: Tensor, shares: Tensor) -> Tensor:
    """Each row's error on its own class, over the mean error of its group: old or new classes.

    `logits` is (clients, batch, classes), and the rest are (clients, batch).
    """
    # The floor gives equal weights to a group that is fitted perfectly.
    error = logits.gather(2, y[..., None]).neg_().sigmoid_().clamp_min_(1e-12)
    peers = (old[:, :, None] == old[:, None, :]) * shares[:, None, :]
    return error[..., 0] * peers.sum(2) / torch.bmm(peers, error)[..., 0]


def herd(features: Tensor, count: int) -> list[int]:
    """Up to `count` different rows, each bringing the mean of those chosen nearest that of all."""
    unit = normalize(features, dim=1).cpu()
    offsets = unit - unit.mean(0)
    # For each row, ‖its offset + the chosen rows' offsets‖², less what is the same for all.
    distances = offsets.square().sum(1)
    chosen: list[int] = []
    for _ in range(min(count, len(unit))):
        chosen.append(best := int(distances.argmin()))
        distances.addmv_(offsets, offsets[best], alpha=2)
        distances[best] = torch.inf
    return chosen

"""GLFC, global-local forgetting compensation (Dong et al., 2022)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from fclkit._utils.checks import NonNegative, Share, Whole
from fclkit.baselines.fedavg import Errors, FedAvg, Update, mean_by_rows
from fclkit.baselines.stack import Stack
from fclkit.method import Client, Round, Setup, setting

# From row numbers and their batch, to the teacher's targets as (clients, batch, classes).
Teacher = Callable[[Tensor, Tensor], Tensor]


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

    def errors(self, stack: Stack) -> Errors:
        """Binary cross-entropy: with the labels, reweighted, and with the teacher's outputs."""
        barred = self.barred(stack)
        kept = [self.exemplars.get(str(client.id)) for client in stack.clients]
        # Group 1 has the rows of a client's old classes, and group 0 its others. The rows of a
        # client with no old classes are each a group of their own, and so keep a weight of 1.
        groups = torch.arange(2, 2 + len(stack.y), device=stack.y.device)
        for client, own, part in zip(stack.clients, kept, groups.split(stack.sizes), strict=True):
            if own:
                part.copy_(own["old"][client.y])
        truth = self.weights.new_zeros(len(stack.y), stack.classes.shape[1])
        truth.scatter_(1, stack.y[:, None], 1.0)
        teacher = self.teacher_on(stack, truth) if self.teacher and self.distillation else None

        def errors(logits: Tensor, x: Tensor, rows: Tensor, shares: Tensor) -> Tensor:
            labels, shares = stack.y.take(rows), shares.unsqueeze(1)
            # 1 - sigmoid(z) as sigmoid(-z), which keeps its digits when a row is well fitted.
            miss = logits.gather(1, labels.unsqueeze(1)).neg_().sigmoid_()
            errors = logits.sigmoid_() - torch.embedding(truth, rows).mT
            if any(kept):
                errors *= compensation(miss, groups.take(rows), shares)
            if teacher:
                errors.lerp_(logits.sub_(teacher(rows, x).mT), self.distillation)
            return errors.mul_(shares).mul_(barred(labels).exp_())

        return errors

    def teacher_on(self, stack: Stack, truth: Tensor) -> Teacher:
        """The teacher's outputs for the classes that it knows, and the truth for the rest."""
        _, logits = self.network.outputs(self.teacher["weights"], stack.x)
        known = self.teacher["seen"][stack.classes][stack.owner]
        targets = stack.by_row(logits).sigmoid_().where(known, truth)
        return lambda rows, _: torch.embedding(targets, rows)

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
        features = self.network.outputs(weights, x)[0].cpu().numpy()
        labels, fresh = y.cpu().numpy(), set(latest["y"].tolist())
        chosen = []
        for label in np.unique(labels):
            (own,) = np.nonzero(labels == label)
            # Earlier exemplars are stored best first, so they need only be cut short.
            chosen.append(own[herd(features[own], quota)] if label in fresh else own[:quota])
        rows = torch.from_numpy(np.concatenate(chosen)).to(y.device)
        self.exemplars[key] = {"x": self.network.subset(x, rows), "y": y[rows], "old": old}


def compensation(miss: Tensor, groups: Tensor, shares: Tensor) -> Tensor:
    """Each row's error on its own class, over the mean error of its group.

    `groups` is (clients, batch), and the others and the result are (clients, 1, batch).
    """
    miss = miss.clamp_min(1e-12)  # gives equal weights to a group that is fitted perfectly
    peers = (groups.unsqueeze(2) == groups.unsqueeze(1)).float()
    return miss * torch.bmm(shares, peers) / torch.bmm(shares * miss, peers)


def herd(features: np.ndarray, count: int) -> list[int]:
    """Up to `count` different rows, each bringing the mean of those chosen nearest that of all."""
    if len(features) <= 2:  # both are equally near, so rounding would decide
        return list(range(len(features)))[:count]
    unit = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
    offsets = unit - unit.mean(0)
    # For each row, half of ‖its offset + the chosen rows' offsets‖², less what is the same for all.
    distances = np.square(offsets).sum(1) / 2
    chosen: list[int] = []
    for _ in range(min(count, len(unit))):
        chosen.append(best := int(distances.argmin()))
        distances += offsets @ offsets[best]
        distances[best] = np.inf
    return chosen

"""FedAvg with elastic weight consolidation (Kirkpatrick et al., 2017) at each client."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fclkit._utils.checks import NonNegative
from fclkit.baselines.fedavg import FedAvg, Update
from fclkit.baselines.trainer import Penalty
from fclkit.method import Client, Round, Setup, setting

STRENGTHS = (0.0, 0.01, 0.1, 1.0, 10.0, 100.0, 1e3, 1e4, 1e5, 1e6, 1e7)


@dataclass(eq=False, kw_only=True)
class EWC(FedAvg):
    """FedAvg plus (strength / 2) Σ F (w - a)², summed over weights and the client's past tasks.

    The anchor a is the client's model at the end of that task, and F its Fisher information.
    A sum of such terms is one more of them plus a constant, so a client keeps one pair.
    """

    strength: NonNegative = setting(30.0, candidates=STRENGTHS)

    label = "FedAvg+EWC (papers' form)"
    keeps = "network weights; each client's anchor and Fisher information"
    learned = (*FedAvg.learned, "past", "latest")

    def start(self, setup: Setup) -> None:
        super().start(setup)
        self.past: dict[str, dict[str, Tensor]] = {}
        # Each client's rows and latest model, until the task is over and their Fisher information
        # is measured. A client cannot know whether it will be drawn again before that.
        self.latest: dict[str, dict[str, Any]] = {}

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Update]:
        # Nobody may have taken part in the last round of the task before.
        self._consolidate([key for key, own in self.latest.items() if own["task"] != round.task])
        return super().client_step(clients, round)

    def moved(self, client: Client) -> Tensor:
        return self.seen if self.strength and str(client.id) in self.past else super().moved(client)

    def penalty(self, clients: Sequence[Client]) -> Penalty | None:
        if not (self.strength and any(str(client.id) in self.past for client in clients)):
            return None
        past = [self._past(str(client.id)) for client in clients]
        fisher, anchor = (torch.stack([p[part] for p in past]) for part in ("fisher", "anchor"))
        return Penalty(self.strength * fisher, anchor)

    def upload(self, client: Client, weights: Tensor, round: Round) -> Update:
        self.latest[str(client.id)] = {"task": round.task, "x": client.x, "anchor": weights}
        if round.index == self.setup.rounds - 1:
            self._consolidate([str(client.id)])
        return super().upload(client, weights, round)

    def server_step(self, uploads: Sequence[Update], round: Round) -> None:
        super().server_step(uploads, round)
        if round.index == self.setup.rounds - 1:
            self._consolidate(list(self.latest))  # those that missed this round

    def _past(self, key: str) -> dict[str, Tensor]:
        return self.past.get(key) or {
            "fisher": torch.zeros_like(self.weights),
            "anchor": self.weights,
        }

    def _consolidate(self, keys: Sequence[str]) -> None:
        """Each of these clients adds its latest task to its past."""
        for key in keys:
            past, latest = self._past(key), self.latest.pop(key)
            added = self.network.fisher(latest["anchor"], latest["x"], self.seen)
            fisher = past["fisher"] + added
            anchor = past["anchor"].lerp(latest["anchor"], (added / fisher).nan_to_num_(1.0))
            self.past[key] = {"fisher": fisher, "anchor": anchor}

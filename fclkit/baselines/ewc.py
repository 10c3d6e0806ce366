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
        # A client cannot know whether it will be drawn again in this task.
        self.latest: dict[str, dict[str, Any]] = {}

    def receive(self, client: Client, round: Round) -> Client:
        key = str(client.id)
        if key in self.latest and self.latest[key]["task"] != round.task:
            self._consolidate(key)
        return client

    def penalty(self, stack: Sequence[Client]) -> Penalty | None:
        if not any(str(client.id) in self.past for client in stack):
            return None
        past = [self._past(str(client.id)) for client in stack]
        fisher, anchor = (torch.stack([p[part] for p in past]) for part in ("fisher", "anchor"))
        return Penalty(self.strength * fisher, anchor)

    def upload(self, client: Client, weights: Tensor, round: Round) -> Update:
        evidence = self.evidence(client, weights)
        self.latest[str(client.id)] = {"task": round.task, **evidence, "anchor": weights}
        if round.index == self.setup.rounds - 1:
            self._consolidate(str(client.id))
        return super().upload(client, weights, round)

    def evidence(self, client: Client, weights: Tensor) -> dict[str, Any]:
        """What a client keeps of a round, from which `fisher` gives that task's information."""
        return {"fisher": self.network.fisher(weights, client.x, self.seen)}

    def fisher(self, latest: dict[str, Any]) -> Tensor:
        return latest["fisher"]

    def _past(self, key: str) -> dict[str, Tensor]:
        return self.past.get(key) or {
            "fisher": torch.zeros_like(self.weights),
            "anchor": self.weights,
        }

    def _consolidate(self, key: str) -> None:
        past, latest = self._past(key), self.latest.pop(key)
        added = self.fisher(latest)
        fisher = past["fisher"] + added
        share = torch.where(fisher > 0, added / fisher, 1.0)
        self.past[key] = {"fisher": fisher, "anchor": past["anchor"].lerp(latest["anchor"], share)}

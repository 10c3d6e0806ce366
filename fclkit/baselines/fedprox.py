"""FedProx (Li et al., 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from fclkit._utils.checks import NonNegative
from fclkit.baselines.fedavg import FedAvg
from fclkit.baselines.trainer import Penalty
from fclkit.method import Client, setting


@dataclass(eq=False, kw_only=True)
class FedProx(FedAvg):
    """FedAvg plus (mu / 2) ‖w - g‖², where g is the global model that the round began with."""

    mu: NonNegative = setting(0.1, candidates=(0.01, 0.1, 1.0))

    label = "FedProx (features)"

    def penalty(self, stack: Sequence[Client]) -> Penalty:
        anchor = self.weights.expand(len(stack), -1)
        return Penalty(torch.ones_like(anchor) * self.mu, anchor)

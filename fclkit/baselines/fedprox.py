"""FedProx (Li et al., 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass

from fclkit._utils.checks import NonNegative
from fclkit.baselines.fedavg import FedAvg
from fclkit.baselines.trainer import Penalty
from fclkit.method import Client, setting

MUS = (0.0, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0, 100.0)


@dataclass(eq=False, kw_only=True)
class FedProx(FedAvg):
    """FedAvg plus (mu / 2) ‖w - g‖², where g is the global model that the round began with."""

    mu: NonNegative = setting(0.1, candidates=MUS)

    label = "FedProx (papers' form)"

    def penalty(self, clients: Sequence[Client]) -> Penalty:
        anchor = self.weights.expand(len(clients), -1)
        return Penalty(anchor.new_tensor(self.mu).expand_as(anchor), anchor)

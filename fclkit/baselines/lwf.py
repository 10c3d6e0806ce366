"""Learning without forgetting (Li and Hoiem, 2017), federated as in TARGET's code."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import embedding

from fclkit._utils.checks import NonNegative, Positive
from fclkit.baselines.fedavg import FedAvg, Update, joined, mean_by_rows, shared_cross_entropy
from fclkit.baselines.forms import TunedFedAvg
from fclkit.baselines.network import Layers
from fclkit.baselines.trainer import Loss
from fclkit.method import Client, Round, Setup, setting

CLOSED = -1e4  # not minus infinity, whose product with a chance of 0 is NaN


@dataclass(eq=False, kw_only=True)
class LwF(TunedFedAvg):
    """On the current rows, the old classes' outputs are held to those of the last task's model."""

    strength: NonNegative = setting(3.0, "paper", (0.0, 0.3, 3.0, 30.0, 300.0, 3000.0))
    temperature: Positive = setting(2.0, "paper")

    label = "FedLwF (features)"
    version = 1
    keeps = "network weights; a teacher"
    learned = (*FedAvg.learned, "task", "teacher")

    def start(self, setup: Setup) -> None:
        super().start(setup)
        self.task = 0
        self.teacher: dict[str, Tensor] = {}

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Update]:
        if round.task != self.task and self.scale:
            self.teacher = {"weights": self.weights, "seen": self.seen}
        self.task = round.task
        return super().client_step(clients, round)

    def loss(self, stack: Sequence[Client]) -> Loss:
        if not self.teacher:
            return super().loss(stack)
        x, y = joined(stack)
        rivals, closed = self.rivals(stack), CLOSED * ~self.teacher["seen"]
        _, taught = self.network.outputs(self.teacher["weights"], x)
        chances = (taught / self.temperature + closed).softmax(1)

        def loss(layers: Layers, rows: Tensor, shares: Tensor) -> Tensor:
            features = self.network.features(layers, self.network.batch(x, rows))
            logits, labels = self.network.head(layers, features), y[rows]
            fit = shared_cross_entropy(logits + rivals(labels).log(), labels, shares)
            soft = (logits / self.temperature + closed).log_softmax(2)
            return fit - self.strength * ((embedding(rows, chances) * soft).sum(2) * shares).sum()

        return loss

    def merge(self, uploads: Sequence[Update]) -> None:
        self.weights = mean_by_rows([upload | {"rows": 1} for upload in uploads], "weights")

"""Learning without forgetting (Li and Hoiem, 2017), federated as in TARGET's code."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fclkit._utils.checks import NonNegative, Positive
from fclkit.baselines.fedavg import Errors, FedAvg, Update, mean_by_rows
from fclkit.baselines.stack import Stack
from fclkit.method import Client, Round, Setup, setting


@dataclass(eq=False, kw_only=True)
class LwF(FedAvg):
    """On the current rows, the old classes' outputs are held to those of the last task's model."""

    strength: NonNegative = setting(3.0, "paper")
    temperature: Positive = setting(2.0, "paper")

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

    def moved(self, client: Client) -> Tensor:
        own = super().moved(client)
        return own | self.teacher["seen"] if self.teacher and self.strength else own

    def errors(self, stack: Stack) -> Errors:
        """Adds the cross-entropy between the teacher's softened outputs and the client's."""
        fit = super().errors(stack)
        if not (self.teacher and self.strength):
            return fit
        barred = self.teacher["seen"].float().log()
        _, logits = self.network.outputs(self.teacher["weights"], stack.x)
        targets = stack.by_row((logits / self.temperature + barred).softmax(1))
        barred = barred[stack.classes, None]

        def errors(logits: Tensor, x: Tensor, rows: Tensor, shares: Tensor) -> Tensor:
            soft = barred[-len(rows) :].add(logits, alpha=1 / self.temperature).softmax(1)
            soft -= torch.embedding(targets, rows).mT
            weight = self.strength / self.temperature
            return fit(logits, x, rows, shares).addcmul_(soft, shares.unsqueeze(1), value=weight)

        return errors

    def merge(self, uploads: Sequence[Update]) -> None:
        self.weights = mean_by_rows([upload | {"rows": 1} for upload in uploads], "weights")

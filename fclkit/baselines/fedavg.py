"""FedAvg (McMahan et al., 2017), and the round that the other baselines add their parts to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from fclkit._utils import moments, trees
from fclkit._utils.checks import Count, NonNegative, Positive, Whole
from fclkit.baselines.network import (
    Classifier,
    HiddenClassifier,
    Layers,
    column_scale,
    cross_entropy_errors,
    standardise,
)
from fclkit.baselines.stack import Stack
from fclkit.baselines.trainer import Gradient, Penalty, Trainer
from fclkit.method import Client, Method, Round, Setup, setting

Update = dict[str, Any]
Width = Annotated[Whole, Field(le=16_384)]
Mask = Literal["seen", "client", "batch"]
# From a step's logits (clients, classes, batch), its input, its row numbers and their shares, to
# the loss's gradient at those logits.
Errors = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


@dataclass(eq=False, kw_only=True)
class FedAvg(Method):
    """Clients minimise cross-entropy; the server takes the mean, weighted by their rows."""

    learning_rate: Positive = setting(1e-3, "paper")
    batch_size: Count = setting(32, "paper")
    weight_decay: NonNegative = setting(1e-3)
    hidden: Width = setting(128)
    mask: Mask | None = setting(None)  # by default "seen"

    label = "FedAvg (papers' form)"
    version = 1
    takes = "standardised"
    keeps = "network weights"
    sends = "network weights"
    learned: ClassVar[tuple[str, ...]] = ("weights", "seen", "scale", "local")
    trainer_class: ClassVar[type[Trainer]] = Trainer
    epsilon: ClassVar[float] = 1e-8  # Adam's

    @property
    def masked(self) -> bool:
        """Whether the loss leaves out classes that have been seen.

        One fixed logit of 0 then competes in their place, so that even a client with a single
        class has a gradient.
        """
        return self.mask in ("client", "batch")

    def start(self, setup: Setup) -> None:
        self.setup = setup
        self.network = self.build_network(setup)
        self.trainer = self.trainer_class(
            self.network,
            setup.epochs,
            self.batch_size,
            self.learning_rate,
            self.weight_decay,
            setup.generator,
            self.epsilon,
        )
        self.weights = self.network.initial(setup.generator).to(setup.device)
        self.seen = torch.zeros(setup.classes, dtype=torch.bool, device=setup.device)
        self.scale: list[Tensor] = []  # empty until somebody has trained
        self.local: dict[str, Tensor] = {}  # by client, and only if they will be scored

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Update]:
        self.seen = round.seen.to(self.setup.device, copy=True)
        self.totals = [] if self.scale else self.agree_on_scale(clients)
        ready = [self.receive(Client(c.id, self.standardised(c.x), c.y), round) for c in clients]
        ready.sort(key=lambda client: len(client.y))
        uploads = {}
        for first in range(0, len(ready), self.network.stack):
            stack = self.stacked(ready[first : first + self.network.stack])
            gradient, penalty = self.gradient(stack), self.penalty(stack.clients)
            some = stack.classes if stack.classes.shape[1] < len(self.seen) else None
            trained = self.trainer.fit(self.weights, stack.sizes, gradient, penalty, some)
            for client, weights in zip(stack.clients, trained, strict=True):
                uploads[client.id] = self.upload(client, weights, round)
                if self.setup.local_models:
                    self.local[str(client.id)] = weights
        for client, own in zip(clients, self.totals, strict=False):
            uploads[client.id]["totals"] = own
        return [uploads[client.id] for client in clients]

    def server_step(self, uploads: Sequence[Update], round: Round) -> None:
        self.merge(uploads)

    def scores(self, x: Any, client: int | None = None) -> Tensor:
        weights = self.weights if client is None else self.local[str(client)]
        _, logits = self.network.outputs(weights, self.standardised(x))
        return logits.masked_fill(~self.seen, -torch.inf)

    def sent_back(self) -> Any:
        return self.weights, self.scale if self.totals else None

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.learned}

    def restore(self, state: dict[str, Any]) -> None:
        for name in self.learned:
            setattr(self, name, trees.copied(state[name], self.setup.device))

    # What differs on images.

    def build_network(self, setup: Setup) -> Classifier:
        if not self.hidden:
            return Classifier(setup.width, setup.classes)
        return HiddenClassifier(setup.width, self.hidden, setup.classes)

    def agree_on_scale(self, clients: Sequence[Client]) -> list[moments.Totals]:
        """Set `scale`, and return what each client sent for it."""
        totals = [moments.totals(client.x) for client in clients]
        self.scale = [part.to(self.setup.device) for part in column_scale(totals)]
        return totals

    def standardised(self, x: Any) -> Any:
        return standardise(x, *self.scale)

    # The parts of a round, in order. Each of the other baselines replaces some.

    def receive(self, client: Client, round: Round) -> Client:
        """What a client does when the global model arrives. Returns the rows to train on."""
        return client

    def stacked(self, clients: Sequence[Client]) -> Stack:
        moved = torch.stack([self.moved(client) for client in clients])
        return Stack(clients, moved.fill_(True) if self.weight_decay else moved)

    def moved(self, client: Client) -> Tensor:
        """For each class, whether this client's loss can have a gradient at its row of the head."""
        if not self.masked:
            return self.seen
        return torch.zeros_like(self.seen).index_fill_(0, client.y, True)

    def gradient(self, stack: Stack) -> Gradient:
        network, errors_at = self.network, self.errors(stack)

        def gradient(layers: Layers, rows: Tensor, shares: Tensor) -> list[Tensor]:
            x, rows = network.batch(stack.x, rows)
            features = network.features(layers, x)
            errors = errors_at(network.head(layers, features), x, rows, shares)
            return network.gradients(layers, x, features, errors)

        return gradient

    def errors(self, stack: Stack) -> Errors:
        """The loss, by its gradient at the logits. Here it is the mean cross-entropy."""
        barred = self.barred(stack)

        def errors(logits: Tensor, x: Tensor, rows: Tensor, shares: Tensor) -> Tensor:
            labels = stack.y.take(rows)
            return cross_entropy_errors(logits.add_(barred(labels)), labels, shares, self.masked)

        return errors

    def barred(self, stack: Stack) -> Callable[[Tensor], Tensor]:
        """From a step's labels to what its logits gain: 0 if a class competes, or else -inf."""
        always = self.weights.new_full((*stack.classes.shape, 1), -torch.inf)
        if not self.masked:
            always.masked_fill_(self.seen[stack.classes, None], 0)
        elif self.mask == "client":
            always[stack.owner, stack.y] = 0
        return lambda labels: always[-labels.shape[0] :].scatter(1, labels.unsqueeze(2), 0)

    def penalty(self, clients: Sequence[Client]) -> Penalty | None:
        return None

    def upload(self, client: Client, weights: Tensor, round: Round) -> Update:
        """What a client does with the weights that it has trained."""
        return {"weights": weights, "rows": len(client.y)}

    def merge(self, uploads: Sequence[Update]) -> None:
        self.weights = mean_by_rows(uploads, "weights")


def mean_by_rows(uploads: Sequence[Update], key: str) -> Any:
    rows = sum(upload["rows"] for upload in uploads)
    return sum(upload[key] * (upload["rows"] / rows) for upload in uploads)

"""CCVR, classifier calibration with virtual representations (Luo et al., 2021), task by task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fclkit._utils import devices
from fclkit._utils.checks import Count, Whole
from fclkit.baselines.fedavg import FedAvg, Update
from fclkit.baselines.network import Classifier, Layers, class_moments, cross_entropy_errors
from fclkit.baselines.stack import Stack
from fclkit.method import Client, Round, Setup, setting

SERVER_BATCH = 256


@dataclass(eq=False, kw_only=True)
class CCVR(FedAvg):
    """After each average, the server trains the head on draws from the classes' Gaussians.

    A class is a mixture of diagonal Gaussians, one for each client and task that has held it.
    """

    draws: Count = setting(256, "paper")  # for each class, in an epoch of the server's
    server_epochs: Whole = setting(5, "paper")

    keeps = "network weights; a Gaussian for each class, client and task"
    sends = "network weights; each class's count, mean and variances"
    learned = (*FedAvg.learned, "gaussians")

    def start(self, setup: Setup) -> None:
        super().start(setup)
        self.gaussians: dict[str, dict[str, Tensor]] = {}  # by task and client

    def upload(self, client: Client, weights: Tensor, round: Round) -> Update:
        features, _ = self.network.outputs(weights, client.x)
        labels, counts, means, variances = class_moments(features, client.y)
        gaussians = {"labels": labels, "counts": counts, "means": means, "variances": variances}
        return super().upload(client, weights, round) | {"id": client.id, "gaussians": gaussians}

    def server_step(self, uploads: Sequence[Update], round: Round) -> None:
        super().server_step(uploads, round)
        for upload in uploads:
            self.gaussians[f"{round.task} {upload['id']}"] = upload["gaussians"]
        head, body = self.weights.tensor_split([self.network.head_size])
        self.weights = torch.cat([self.calibrated(head), body])

    def calibrated(self, head: Tensor) -> Tensor:
        """The head after training on draws, in which every class is as likely as any other."""
        labels, counts, means, variances = (
            torch.cat([sent[part] for sent in self.gaussians.values()])
            for part in ("labels", "counts", "means", "variances")
        )
        totals = counts.new_zeros(len(self.seen)).index_add_(0, labels, counts)
        stack, deviations = Stack([Client(0, means, labels)], totals[None] > 0), variances.sqrt()
        size, generator = self.draws * stack.classes.shape[1], self.setup.generator
        chosen = (counts / totals[labels]).cpu().multinomial(size, True, generator=generator)
        network = Classifier(self.network.hidden, len(self.seen))

        def gradient(layers: Layers, rows: Tensor, shares: Tensor) -> list[Tensor]:
            x, parts = network.batch(means, chosen.take(rows))
            noise = torch.randn(x.shape, generator=generator, dtype=x.dtype)
            x.addcmul_(devices.send(noise, x.device), torch.embedding(deviations, parts))
            errors = cross_entropy_errors(network.head(layers, x), stack.y.take(parts), shares)
            return network.head_gradients(x, errors)

        trainer = replace(
            self.trainer, network=network, epochs=self.server_epochs, batch_size=SERVER_BATCH
        )
        return trainer.fit(head, [size], gradient, classes=stack.classes)[0]

"""FedSpace's parts that need images: rotation labels, and fractal pre-training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fclkit._utils.checks import Count, NonNegative, Whole
from fclkit.baselines.endtoend import fractals
from fclkit.baselines.endtoend.augmentation import Augmentation
from fclkit.baselines.endtoend.methods import ImageFedAvg
from fclkit.baselines.endtoend.network import ImageClassifier
from fclkit.baselines.fedavg import Update
from fclkit.baselines.fedspace import FedSpace
from fclkit.method import Client, Round, setting


@dataclass(eq=False, kw_only=True)
class ImageFedSpace(ImageFedAvg, FedSpace):
    """Class y at k right angles is class 4y + k. The server may first pre-train on fractals."""

    prototype_weight: NonNegative = setting(0.01, "paper")
    # Fractals stand in for real pre-training, and would overwrite it.
    fractal_classes: Whole = setting(0)
    fractal_images: Count = setting(200)

    label = "FedSpace (resnet18)"
    augmentation = Augmentation(cutout=True)
    turns = 4

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Update]:
        # Not in `start`, which is off the clock, and which a resumed run calls again.
        if self.fractal_classes and not self.scale:
            self.weights = self.after_fractals(self.fractal_classes, self.fractal_images)
        return super().client_step(clients, round)

    def targets(self, labels: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        turned = torch.cat([self.turns * labels + turn for turn in range(self.turns)], 1)
        return turned, shares.repeat(1, self.turns) / self.turns

    def after_fractals(self, classes: int, images: int) -> Tensor:
        """The global weights, with a body that has learned to tell fractals apart."""
        own, generator = self.network, self.setup.generator
        network = ImageClassifier(own.body, classes, generator, own.augmentation)
        head, body = self.weights[: own.head_size], self.weights[own.head_size :]
        weights = fractals.learn(
            fractals.Fractals(classes, self.image_size, generator),
            images,
            replace(self.trainer, network=network, epochs=1),
            torch.cat([body.new_zeros(network.head_size), body]),
        )
        return torch.cat([head, weights[network.head_size :]])

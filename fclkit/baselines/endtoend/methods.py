"""What turns any baseline into its image form, and the four that need little else."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field

from fclkit._utils.checks import Count, NonNegative
from fclkit.baselines.central import Central
from fclkit.baselines.endtoend.augmentation import Augmentation
from fclkit.baselines.endtoend.network import MEAN, STD, ImageClassifier, ImageTrainer, resnet18
from fclkit.baselines.ewc import EWC
from fclkit.baselines.fedavg import FedAvg
from fclkit.baselines.fedprox import FedProx
from fclkit.baselines.stack import Stack
from fclkit.baselines.trainer import Trainer
from fclkit.method import Client, Setup, setting

Side = Annotated[Count, Field(ge=8, le=1024)]


@dataclass(eq=False, kw_only=True)
class ImageFedAvg(FedAvg):
    weight_decay: NonNegative = setting(2e-4)
    # The pretrained stem quarters the side at once, which leaves too little of 32 pixels.
    image_size: Side = setting(64)
    augment: bool = setting(True)
    hidden: int = field(init=False, default=0)  # the body decides it
    network: ImageClassifier = field(init=False, repr=False)

    label = "FedAvg (resnet18)"
    takes = "images"
    pretrained: ClassVar[bool] = True
    trainer_class: ClassVar[type[Trainer]] = ImageTrainer
    augmentation: ClassVar[Augmentation] = Augmentation()
    turns: ClassVar[int] = 1

    def build_network(self, setup: Setup) -> ImageClassifier:
        body = resnet18(self.pretrained, self.image_size, setup.generator)
        augmentation = self.augmentation if self.augment else None
        return ImageClassifier(body, setup.classes, setup.generator, augmentation, self.turns)

    def agree_on_scale(self, clients: Sequence[Client]) -> list[Any]:
        self.scale = list(self.weights.new_tensor([MEAN, STD]))
        return []

    def standardised(self, x: Any) -> Any:
        return x  # batch by batch, in the network

    def stacked(self, clients: Sequence[Client]) -> Stack:
        """With every class in its own place, as the head is a tiny part of the work."""
        return Stack(clients, torch.ones_like(self.seen)[None])


@dataclass(eq=False, kw_only=True)
class ImageFedProx(ImageFedAvg, FedProx):
    label = "FedProx (resnet18)"


class ImageCentral(ImageFedAvg, Central):
    label = "Central (resnet18)"


@dataclass(eq=False, kw_only=True)
class ImageEWC(ImageFedAvg, EWC):
    label = "FedAvg+EWC (resnet18)"

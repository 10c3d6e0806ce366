"""What turns any baseline into its image form, and the four that need little else."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor

from fclkit.baselines.central import Central
from fclkit.baselines.endtoend.augmentation import Augmentation
from fclkit.baselines.endtoend.network import MEAN, STD, ImageNetwork, ImageTrainer, resnet18
from fclkit.baselines.ewc import EWC
from fclkit.baselines.fedavg import FedAvg
from fclkit.baselines.fedprox import FedProx
from fclkit.baselines.trainer import Trainer
from fclkit.method import Client, Setup


@dataclass(eq=False, kw_only=True)
class ImageFedAvg(FedAvg):
    pretrained: bool
    image_size: int
    augment: bool
    hidden: int = field(init=False, default=0)  # the body decides it
    network: ImageNetwork = field(init=False, repr=False)

    takes = "images"
    trainer_class: ClassVar[type[Trainer]] = ImageTrainer
    augmentation: ClassVar[Augmentation] = Augmentation()
    turns: ClassVar[int] = 1

    def build_network(self, setup: Setup) -> ImageNetwork:
        body = resnet18(self.pretrained, self.image_size, setup.generator)
        augmentation = self.augmentation if self.augment else None
        built = ImageNetwork(body, setup.classes, setup.generator, augmentation, self.turns)
        self.hidden = built.hidden
        return built

    def input_scale(self, clients: Sequence[Client]) -> list[Tensor]:
        return list(self.weights.new_tensor([MEAN, STD]))

    def standardised(self, x: Any) -> Any:
        return x  # batch by batch, in the network


@dataclass(eq=False, kw_only=True)
class ImageFedProx(ImageFedAvg, FedProx):
    pass


class ImageCentral(ImageFedAvg, Central):
    pass


@dataclass(eq=False, kw_only=True)
class ImageEWC(ImageFedAvg, EWC):
    """The Fisher information costs more than an epoch, so it waits until the task is over."""

    def evidence(self, client: Client, weights: Tensor) -> dict[str, Any]:
        return {"x": client.x, "seen": self.seen}

    def fisher(self, latest: dict[str, Any]) -> Tensor:
        return self.network.fisher(latest["anchor"], latest["x"], latest["seen"])

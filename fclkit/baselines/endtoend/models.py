"""The baselines on images, by the value of `model`: pretrained, or from random weights."""

from dataclasses import dataclass
from typing import ClassVar

from fclkit._utils.checks import Whole
from fclkit.baselines.endtoend.fedspace import ImageFedSpace
from fclkit.baselines.endtoend.glfc import ImageGLFC
from fclkit.baselines.endtoend.methods import (
    ImageCentral,
    ImageEWC,
    ImageFedAvg,
    ImageFedProx,
    Side,
)
from fclkit.method import setting


@dataclass(eq=False, kw_only=True)
class ScratchFedAvg(ImageFedAvg):
    image_size: Side = setting(32)

    label = "FedAvg (resnet18-scratch)"
    pretrained: ClassVar[bool] = False


@dataclass(eq=False, kw_only=True)
class ScratchFedProx(ScratchFedAvg, ImageFedProx):
    label = "FedProx (resnet18-scratch)"


@dataclass(eq=False, kw_only=True)
class ScratchEWC(ScratchFedAvg, ImageEWC):
    label = "FedAvg+EWC (resnet18-scratch)"


@dataclass(eq=False, kw_only=True)
class ScratchGLFC(ScratchFedAvg, ImageGLFC):
    label = "GLFC (resnet18-scratch)"


@dataclass(eq=False, kw_only=True)
class ScratchFedSpace(ScratchFedAvg, ImageFedSpace):
    fractal_classes: Whole = setting(1000, "paper")

    label = "FedSpace (resnet18-scratch)"


class ScratchCentral(ScratchFedAvg, ImageCentral):
    label = "Central (resnet18-scratch)"


MODELS: dict[str, dict[str, type]] = {
    "resnet18": {
        "fedavg": ImageFedAvg,
        "fedprox": ImageFedProx,
        "ewc": ImageEWC,
        "glfc": ImageGLFC,
        "fedspace": ImageFedSpace,
        "central": ImageCentral,
    },
    "resnet18-scratch": {
        "fedavg": ScratchFedAvg,
        "fedprox": ScratchFedProx,
        "ewc": ScratchEWC,
        "glfc": ScratchGLFC,
        "fedspace": ScratchFedSpace,
        "central": ScratchCentral,
    },
}

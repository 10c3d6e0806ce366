"""The baselines on images, by the value of `model`: pretrained, or from random weights."""

from dataclasses import make_dataclass
from typing import Any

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

PRETRAINED: dict[str, type[Any]] = {
    "fedavg": ImageFedAvg,
    "fedprox": ImageFedProx,
    "ewc": ImageEWC,
    "glfc": ImageGLFC,
    "fedspace": ImageFedSpace,
    "central": ImageCentral,
}


def _from_scratch(method: type[ImageFedAvg]) -> type:
    """The same method from random weights, with the defaults that go with those."""
    fields: list[tuple[str, Any, Any]] = [("image_size", Side, setting(32))]
    if method is ImageFedSpace:
        fields.append(("fractal_classes", Whole, setting(1000, "paper")))
    label = method.label.replace("resnet18", "resnet18-scratch")
    traits = {"label": label, "pretrained": False, "__module__": __name__}
    name = method.__name__.replace("Image", "Scratch")
    return make_dataclass(name, fields, bases=(method,), namespace=traits, eq=False, kw_only=True)


MODELS: dict[str, dict[str, type]] = {
    "resnet18": PRETRAINED,
    "resnet18-scratch": {name: _from_scratch(method) for name, method in PRETRAINED.items()},
}
# By name too, so that a user can `torch.save` a trained one.
globals().update({method.__name__: method for method in MODELS["resnet18-scratch"].values()})

"""FedMGP's settings. Free of torch, so that a wrong value is refused at once."""

import os
from dataclasses import dataclass
from typing import Any

from fclkit._utils.rules import COUNT, Builtin, Choice, Flag, Number, Setting
from fclkit.data.backbones import transformer
from fclkit.errors import FclkitError


@dataclass(frozen=True)
class Model:
    def check(self, name: str, value: Any) -> str:
        if not isinstance(value, str | os.PathLike):
            raise FclkitError(f"{name} must be a name or a path, not {value!r}.")
        transformer.check(os.fspath(value))
        return os.fspath(value)


# "paper" marks the values of its authors' configuration for CIFAR-100.
METHODS = {
    "fedmgp": Builtin(
        "FedMGP (ViT)",
        "fclkit.baselines.fedmgp.method:FedMGP",
        {
            "vit": Setting(transformer.VIT, Model(), "paper"),
            "image_size": Setting(224, Number(1, 1024, whole=True), "paper"),
            "learning_rate": Setting(0.001875, Number(0, above=True), "paper"),
            "batch_size": Setting(16, COUNT, "paper"),
            "weight_decay": Setting(1e-3, Number(0), "paper"),
            "augment": Setting(True, Flag(), "paper"),
            "pool": Setting(1, Number(1, 1024, whole=True), "paper"),
            "top": Setting(1, Number(1, 64, whole=True), "paper"),
            "length": Setting(15, Number(1, 256, whole=True), "paper"),
            "pull": Setting(0.1, Number(0), "paper"),
            "proxy": Setting(20, COUNT, "paper"),
            "fusion_epochs": Setting(5, COUNT, "paper"),
            "scoring": Setting("clients", Choice(("clients", "server"))),
        },
    )
}

"""The baselines' settings on images. Free of torch, so that a wrong value is refused at once."""

from fclkit._utils.rules import COUNT, Builtin, Flag, Number, Setting
from fclkit.baselines.settings import METHODS as ON_FEATURES

_WHOLE = Number(0, whole=True)


def _methods(model: str, pretrained: bool) -> dict[str, Builtin]:
    shared = {
        "weight_decay": Setting(2e-4, Number(0)),
        # The pretrained stem quarters the side at once, which leaves too little of 32 pixels.
        "image_size": Setting(64 if pretrained else 32, Number(8, 1024, whole=True)),
        "augment": Setting(True, Flag()),
    }
    own = {
        "glfc": {
            "perturbation_steps": Setting(50, _WHOLE, "paper"),
            "inversion_steps": Setting(250, COUNT, "paper"),
        },
        "fedspace": {
            "prototype_weight": Setting(0.01, Number(0), "paper"),
            # Fractals stand in for real pre-training, and would overwrite it.
            "fractal_classes": Setting(0, _WHOLE) if pretrained else Setting(1000, _WHOLE, "paper"),
            "fractal_images": Setting(200, COUNT),
        },
    }
    methods = {}
    for name, plain in ON_FEATURES.items():
        module = name if name in own else "methods"
        settings = {key: setting for key, setting in plain.settings.items() if key != "hidden"}
        methods[name] = Builtin(
            plain.label.replace("(features)", f"({model})"),
            f"fclkit.baselines.endtoend.{module}:Image{plain.path.partition(':')[2]}",
            settings | shared | own.get(name, {}),
        )
    return methods


PRETRAINED = {"resnet18": True, "resnet18-scratch": False}  # by the value of `model`
METHODS = {model: _methods(model, pretrained) for model, pretrained in PRETRAINED.items()}

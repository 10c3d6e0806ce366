"""From an image of any size to a backbone's input."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from timm.data import create_transform
from torch import Tensor
from torchvision import transforms
from torchvision.transforms.functional import resize, to_pil_image

from fclkit.data.options import Preprocessing, Transform
from fclkit.errors import FclkitError


class Preprocessor(NamedTuple):
    resize: Callable[[Tensor], Tensor]  # of one image, (3, height, width) in [0, 1]
    sides: list[int]  # the height and width that it ends with
    mean: list[float]
    std: list[float]
    how: str

    def __str__(self) -> str:
        """Equal at two sites if their features are comparable."""
        size = "x".join(map(str, self.sides))
        return f"RGB in [0, 1], {self.how} to {size}, mean {self.mean}, std {self.std}"


def preprocessor(config: dict[str, Any], choice: Preprocessing, size: int | None) -> Preprocessor:
    """`config` is the model's, in timm's form."""
    sides = [size, size] if size else list(config["input_size"][1:])
    mean, std = list(config["mean"]), list(config["std"])
    if isinstance(choice, Transform):
        return _own(choice, size, sides, mean, std)
    if choice == "stretch":
        stretch = partial(resize, size=sides, antialias=False)
        return Preprocessor(stretch, sides, mean, std, "bilinear")
    if choice == "antialiased":
        smooth = partial(antialiased, sides=sides)
        return Preprocessor(smooth, sides, mean, std, "antialiased bilinear")
    keys = ("interpolation", "crop_pct", "crop_mode")
    evaluation = {key: config[key] for key in keys if config.get(key)}
    # These are the steps up to ToTensor, after which timm normalises.
    steps = create_transform((3, sides[0], sides[1]), **evaluation).transforms[:-2]
    how = ", ".join(f"{key} {value}" for key, value in evaluation.items())
    return Preprocessor(_through_pillow(*steps), sides, mean, std, f"Pillow with {how},")


def antialiased(image: Tensor, sides: list[int]) -> Tensor:
    """Only shrinking can alias, so a small image gets the very bits that "stretch" gives it."""
    return resize(image, sides, antialias=bool(np.greater(image.shape[1:], sides).any()))


def _own(
    choice: Transform, size: int | None, sides: list[int], mean: list[float], std: list[float]
) -> Preprocessor:
    mean, std = (
        usual if given is None else np.broadcast_to(given, 3).tolist()
        for given, usual in ((choice.mean, mean), (choice.std, std))
    )
    mode = transforms.InterpolationMode(choice.interpolation)
    if choice.crop is None:
        sides = [choice.size] * 2 if choice.size and not size else sides
        how, steps = f"Pillow {mode.value}", [transforms.Resize(sides, mode)]
    else:
        if choice.crop > (choice.size or choice.crop):
            raise FclkitError(
                f"preprocessing crops {choice.crop} pixels from {choice.size}. Give a crop that "
                "is no larger than its size."
            )
        sides = [size or choice.crop] * 2
        shorter = round((choice.size or choice.crop) * sides[0] / choice.crop)
        how = f"Pillow {mode.value} to a shorter side of {shorter}, cropped"
        steps = [transforms.Resize(shorter, mode), transforms.CenterCrop(sides)]
    return Preprocessor(_through_pillow(*steps), sides, mean, std, how)


def _through_pillow(*steps: Any) -> Callable[[Tensor], Tensor]:
    """Published figures rest on Pillow's filters, and on its rounding to bytes."""
    pipeline = transforms.Compose([*steps, transforms.ToTensor()])
    return lambda image: pipeline(to_pil_image((255 * image).round_().byte())).to(image.device)

"""From an image of any size to a backbone's input."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from timm.data import create_transform
from torch import Tensor
from torchvision import transforms
from torchvision.transforms.functional import resize

from fclkit.data.images import Item, pixels
from fclkit.data.options import Preprocessing, Transform
from fclkit.errors import FclkitError


class Preprocessor(NamedTuple):
    sides: list[int]  # the height and width that it ends with
    mean: list[float]
    std: list[float]
    how: str
    # One of these two resizes: `read` one image on the CPU, or `resize` a batch on the device.
    read: Callable[[Item], np.ndarray] = pixels
    resize: Callable[[Tensor], Tensor] = lambda x: x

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
        return Preprocessor(sides, mean, std, "bilinear", resize=stretch)
    if choice == "antialiased":
        smooth = partial(antialiased, sides=sides)
        return Preprocessor(sides, mean, std, "antialiased bilinear", resize=smooth)
    keys = ("interpolation", "crop_pct", "crop_mode")
    evaluation = {key: config[key] for key in keys if config.get(key)}
    # These are the steps up to ToTensor, after which timm normalises.
    steps = create_transform((3, sides[0], sides[1]), **evaluation).transforms[:-2]
    how = ", ".join(f"{key} {value}" for key, value in evaluation.items())
    return Preprocessor(sides, mean, std, f"Pillow with {how},", read=_through_pillow(*steps))


def antialiased(images: Tensor, sides: list[int]) -> Tensor:
    """Only shrinking can alias, so a small image gets the very bits that "stretch" gives it."""
    return resize(images, sides, antialias=bool(np.greater(images.shape[2:], sides).any()))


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
    return Preprocessor(sides, mean, std, how, read=_through_pillow(*steps))


def _through_pillow(*steps: Any) -> Callable[[Item], np.ndarray]:
    """Published figures rest on Pillow's filters, and on its rounding to bytes."""
    pipeline = transforms.Compose(steps)

    def read(item: Item) -> np.ndarray:
        x = pixels(item)
        x = x if x.dtype == np.uint8 else np.round(255 * x.astype(np.float32)).astype(np.uint8)
        return np.asarray(pipeline(Image.fromarray(x).convert("RGB")))

    return read

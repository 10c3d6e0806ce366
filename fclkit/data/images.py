"""Images, on disk or in memory, decoded only when they are needed."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from fclkit.errors import FclkitError


@dataclass(frozen=True)
class Deep:
    """An image file, and how many bits its camera used if it has 16 for each value."""

    path: Path
    bits: int

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__


# A file, or an array (height, width) or (height, width, 3): bytes, or floats in [0, 1].
Item = Path | Deep | np.ndarray
CHUNK = 256
DARK = 0.25  # of white: no value of a camera with up to 14 bits reaches it


@dataclass(frozen=True)
class Images:
    items: list[Item]
    labels: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Images":
        return Images([self.items[i] for i in np.arange(len(self.items))[rows]], self.labels[rows])

    def with_bits(self, bits: int) -> "Images":
        return Images([Deep(Path(str(file)), bits) for file in self.items], self.labels)

    def chunks(self) -> Iterator[slice]:
        """Short runs of rows, cut between classes so that a changed class leaves the rest alone."""
        sizes = [len(list(run)) for _, run in groupby(self.labels.tolist())]
        if len(sizes) > len(np.unique(self.labels)):  # the classes are mixed
            sizes = [len(self.items)]
        start = 0
        for size in sizes:
            end = start + size
            yield from (slice(at, min(at + CHUNK, end)) for at in range(start, end, CHUNK))
            start = end


class Pictures(NamedTuple):
    """What a reader of images finds, before any backbone."""

    parts: dict[str, Images]
    class_names: tuple[str, ...] | None  # by integer label
    notes: list[str]


@contextmanager
def _reading(path: Path | Deep) -> Iterator[None]:
    try:
        yield
    except FclkitError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        cause = getattr(error, "strerror", None) or error
        raise FclkitError(
            f"Could not read the image {path} ({cause}). Replace or remove it, and run again."
        ) from error


def digest(item: Item) -> bytes:
    if isinstance(item, np.ndarray):
        return hashlib.sha256(str(item.shape).encode() + item.tobytes()).digest()
    with _reading(item):
        return hashlib.sha256(Path(item).read_bytes() + bytes(getattr(item, "bits", 0))).digest()


def is_grey(item: Item) -> bool:
    if isinstance(item, np.ndarray):
        return item.ndim == 2
    with _reading(item), Image.open(item) as image:
        return image.mode != "P" and Image.getmodebase(image.mode) == "L"


def decode(item: Item) -> np.ndarray:
    """(3, height, width) float32 in [0, 1], as a viewer shows it: upright, and on white."""
    if isinstance(item, np.ndarray):
        pixels = item
    else:
        with _reading(item), Image.open(item) as image:
            pixels = _pixels(image, item)
    scaled = np.atleast_3d(pixels).astype(np.float32)
    if pixels.dtype == np.uint8:
        scaled /= 255
    return (scaled if pixels.ndim == 3 else scaled.repeat(3, axis=2)).transpose(2, 0, 1)


def _pixels(image: Any, file: Path | Deep) -> np.ndarray:
    bits = getattr(file, "bits", None)
    # Of 16 bits in colour, Pillow keeps the upper 8.
    halved = image.mode[0] not in "IF" and any(";16" in str(tile[3]) for tile in image.tile)
    halved = halved and image.format in ("PNG", "TIFF")
    image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":  # Pillow would clip these at 255
        white = 1 if image.mode == "F" else 2 ** (bits or 16) - 1
        pixels = np.asarray(image, dtype=np.float32) / white
        if not ((pixels >= 0) & (pixels <= 1)).all():
            raise ValueError(f"its values are not between 0 and {white}")
        if image.mode != "F" and not bits and 0 < pixels.max() < DARK:
            raise FclkitError(
                f"{file} has 16 bits a value, but none above {white * pixels.max():,.0f}, so it "
                "would be read as nearly black. Say how many bits the camera used, as in "
                "--bits 12, or bits=12 in Python. If the picture is simply dark, say 16."
            )
        return pixels
    if halved and bits != 16 and 0 < np.asarray(image.convert("RGB")).max() < 255 * DARK:
        raise FclkitError(
            f"{file} has 16 bits a colour, of which only the upper 8 can be read, and those are "
            "nearly black. Save it with 8 bits. If the picture is simply dark, add --bits 16, or "
            "bits=16 in Python."
        )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))

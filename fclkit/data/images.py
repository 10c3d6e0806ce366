"""Images, on disk or in memory, decoded only when they are needed."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fclkit.errors import FclkitError

# A file, or an array (height, width) or (height, width, 3): bytes, or floats in [0, 1].
Item = Path | np.ndarray
CHUNK = 256


@dataclass(frozen=True)
class Images:
    items: list[Item]
    labels: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Images":
        return Images([self.items[i] for i in np.arange(len(self.items))[rows]], self.labels[rows])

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


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pillow's decoders raise many kinds
        cause = getattr(error, "strerror", None) or error
        raise FclkitError(
            f"Could not read the image {path} ({cause}). Replace or remove it, and run again."
        ) from error


def digest(item: Item) -> bytes:
    if isinstance(item, np.ndarray):
        return hashlib.sha256(str(item.shape).encode() + item.tobytes()).digest()
    with _reading(item):
        return hashlib.sha256(item.read_bytes()).digest()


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
            pixels = _pixels(ImageOps.exif_transpose(image))
    scaled = np.atleast_3d(pixels).astype(np.float32)
    if pixels.dtype == np.uint8:
        scaled /= 255
    return (scaled if pixels.ndim == 3 else scaled.repeat(3, axis=2)).transpose(2, 0, 1)


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode[0] in "IF":  # Pillow would clip these at 255
        white = 1 if image.mode == "F" else 65535
        pixels = np.asarray(image, dtype=np.float32) / white
        if not ((pixels >= 0) & (pixels <= 1)).all():
            raise ValueError(f"its values are not between 0 and {white}")
        return pixels
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))

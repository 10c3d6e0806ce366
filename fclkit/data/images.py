"""Images, on disk or in memory, decoded only when they are needed."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fclkit._utils.digests import sha256
from fclkit.errors import FclkitError

SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
CHUNK = 256
DARK = 0.25  # of white: no value of a camera with up to 14 bits reaches it


@dataclass(frozen=True)
class ImageFile:
    """An image file of which more is known than its path."""

    name: str  # its path, or its place in the table that holds it
    bits: int = 0  # how many its camera used, if it has 16 for each value
    content: bytes | None = field(default=None, repr=False)  # if a table holds it

    def __str__(self) -> str:
        return self.name


# A file; an array (height, width) or (height, width, 3) of bytes, or of floats in [0, 1]; or, for
# a text encoder, a sentence.
Item = Path | ImageFile | np.ndarray | str


@dataclass(frozen=True)
class Images:
    """What a backbone takes, with its labels: images, or for a text encoder sentences."""

    items: list[Item]
    labels: np.ndarray
    roles: dict[str, np.ndarray] = field(default_factory=dict)  # as a `Batch` has them

    def __getitem__(self, rows: np.ndarray | slice) -> "Images":
        if isinstance(rows, slice):
            items = self.items[rows]
        else:
            items = [self.items[i] for i in np.arange(len(self.items))[rows]]
        return Images(items, self.labels[rows], {k: each[rows] for k, each in self.roles.items()})

    def with_bits(self, bits: int) -> "Images":
        files = [ImageFile(str(one), bits, getattr(one, "content", None)) for one in self.items]
        return replace(self, items=list(files))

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


@dataclass(frozen=True)
class Pictures:
    """What a reader of images or sentences finds, before any backbone."""

    parts: dict[str, Images]
    class_names: tuple[str, ...] | None  # by integer label
    notes: Sequence[str]
    root: Path | None = None  # the folder that holds them, if they are the user's files


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


@contextmanager
def _opened(item: Item) -> Iterator[IO[bytes]]:
    content = getattr(item, "content", None)
    try:
        with Path(str(item)).open("rb") if content is None else io.BytesIO(content) as file:
            yield file
    except FclkitError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        cause = getattr(error, "strerror", None) or error
        cause = "it is of no known kind" if isinstance(error, UnidentifiedImageError) else cause
        raise FclkitError(
            f"Could not read the image {item} ({cause}). Replace or remove it, and run again."
        ) from error


def digest(item: Item) -> bytes:
    if isinstance(item, np.ndarray):
        return sha256([str(item.shape).encode(), item.tobytes()])
    if isinstance(item, str):
        return sha256([item.encode(errors="replace")])
    with _opened(item) as file:
        return sha256([file.read(), bytes(getattr(item, "bits", 0))])


def is_grey(item: Item) -> bool:
    if isinstance(item, np.ndarray):
        return item.ndim == 2
    with _opened(item) as file, Image.open(file) as image:
        return image.mode != "P" and Image.getmodebase(image.mode) == "L"


def pixels(item: Item) -> np.ndarray:
    """(height, width) or (height, width, 3), as bytes or as floats in [0, 1]."""
    if isinstance(item, np.ndarray):
        return item
    with _opened(item) as file, Image.open(file) as image:
        return _pixels(image, item)


def decode(item: Item) -> np.ndarray:
    """(3, height, width) float32 in [0, 1], as a viewer shows it: upright, and on white."""
    values = pixels(item)
    scaled = np.atleast_3d(values).astype(np.float32)
    if values.dtype == np.uint8:
        scaled /= 255
    return (scaled if values.ndim == 3 else scaled.repeat(3, axis=2)).transpose(2, 0, 1)


def _pixels(image: Any, file: Item) -> np.ndarray:
    bits = getattr(file, "bits", None)
    # Of 16 bits in colour, Pillow keeps the upper 8.
    halved = image.mode[0] not in "IF" and any(";16" in str(tile[3]) for tile in image.tile)
    halved = halved and image.format in ("PNG", "TIFF")
    image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":  # Pillow would clip these at 255
        white = 1 if image.mode == "F" else 2 ** (bits or 16) - 1
        values = np.asarray(image, dtype=np.float32) / white
        if not ((values >= 0) & (values <= 1)).all():
            raise ValueError(f"its values are not between 0 and {white}")
        if image.mode != "F" and not bits and 0 < values.max() < DARK:
            raise FclkitError(
                f"{file} has 16 bits a value, but none above {white * values.max():,.0f}, so it "
                "would be read as nearly black. Say how many bits the camera used, as in "
                "--bits 12, or bits=12 in Python. If the picture is simply dark, say 16."
            )
        return values
    if halved and bits != 16 and 0 < np.asarray(image.convert("RGB")).max() < 255 * DARK:
        raise FclkitError(
            f"{file} has 16 bits a colour, of which only the upper 8 can be read, and those are "
            "nearly black. Save it with 8 bits. If the picture is simply dark, add --bits 16, or "
            "bits=16 in Python."
        )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))

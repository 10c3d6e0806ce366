"""The one reader of data: a name or a path, as a stream of features."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from fclkit._utils.files import StrPath
from fclkit._utils.rules import check_size
from fclkit.data import named
from fclkit.data.backbones import cache
from fclkit.data.backbones.checkpoints import check_backbone, open_network
from fclkit.data.batches import Batch, Source
from fclkit.data.images import Images, Item, decode, is_grey
from fclkit.data.names import NAMES, check_dataset
from fclkit.data.options import Options
from fclkit.data.readers import folders
from fclkit.data.readers.arrays import open_npz
from fclkit.data.slices import Slice
from fclkit.errors import FclkitError

__all__ = ["Batch", "Source", "open_source"]


def open_source(
    path: StrPath,
    options: Options = Options(),
    *,
    labelled: bool = True,
    columns: Sequence[str] | None = None,
    blocks: bool = False,
    cut: Slice | None = None,
) -> Source:
    """Open a named dataset, a folder of images, a .npz file or a table.

    Without `labelled`, labels need not be there and are not read. `columns` picks a table's
    features by name, in that order. `cut` applies to images alone, which are dear to read.
    """
    text, backbone = check_dataset(path), check_backbone(options.backbone)
    file, names = Path(text), None
    if text in NAMES:
        parts, names, notes = named.read(text)
        backbone = "pixels" if backbone == "auto" and text in ("digits", "mnist") else backbone
    elif file.is_dir():
        parts, notes = folders.labelled(file) if labelled else folders.unlabelled(file)
    elif folders.is_image(file) and not labelled:
        parts, notes, file = {"test": Images([file], np.zeros(1))}, [], file.parent
    else:
        source = _open_file(file, options, labelled, columns)
        if backbone != "auto":
            unused = f"backbone={Path(backbone).name} was not used: this file holds features."
            source = replace(source, notes=(*source.notes, unused))
        return source

    if cut and "train" in parts:
        masks = cut.masks({part: images.labels for part, images in parts.items()})
        parts = {part: images[masks[part]] for part, images in parts.items()}
    root = None if text in NAMES else file
    source = (
        _pixels(parts)
        if backbone == "pixels"
        else _embedded(parts, backbone, options.device, blocks)
    )

    def batches() -> Iterator[Batch]:
        chunks = ((images, rows) for images in parts.values() for rows in images.chunks())
        for batch, (images, rows) in zip(source.batches(), chunks, strict=True):
            files = root and [Path(str(i)).relative_to(root).as_posix() for i in images.items[rows]]
            yield replace(batch, y=images.labels[rows] if labelled else None, files=files or None)

    items = {part: images.items for part, images in parts.items()}
    return replace(source, batches=batches, notes=tuple(notes), class_names=names, images=items)


def _open_file(
    file: Path, options: Options, labelled: bool, columns: Sequence[str] | None
) -> Source:
    if file.suffix.lower() == ".npz":
        return open_npz(file, labelled)
    from fclkit.data.readers import tables  # Arrow is slow to import

    if tables.is_table(file):
        return tables.open_table(file, options, labelled, columns)
    raise FclkitError(
        f"{file} is not a kind of data that is read. Give a folder of class folders (unpack an "
        f"archive first), or save it as one of: .npz, .csv, .tsv, .xlsx, .parquet."
    )


def _embedded(parts: dict[str, Images], backbone: str, device: str, blocks: bool) -> Source:
    network = open_network("resnet18" if backbone == "auto" else backbone, device)
    widths = network.block_widths if blocks else {}

    def batches() -> Iterator[Batch]:
        for part, images in parts.items():
            for batch in cache.features(images, network, bool(widths)):
                yield replace(batch, part=part)

    return Source(
        batches, description=network.description, backbone=network.name, block_widths=widths
    )


def _pixels(parts: dict[str, Images]) -> Source:
    items = [item for images in parts.values() for item in images.items]
    channels = 1 if all(map(is_grey, items)) else 3
    size = decode(items[0]).shape[1:]
    shape = size if channels == 1 else (3, *size)
    check_size(prod(shape))

    def flat(item: Item) -> np.ndarray:
        pixels = decode(item)
        if pixels.shape[1:] != size:
            raise FclkitError(
                f"{item} is {pixels.shape[2]} × {pixels.shape[1]} pixels, but {items[0]} is "
                f"{size[1]} × {size[0]}. Resize the images alike, or use backbone=resnet18."
            )
        return pixels[:channels].ravel()

    def batches() -> Iterator[Batch]:
        for part, images in parts.items():
            for rows in images.chunks():
                yield Batch(np.stack([flat(item) for item in images.items[rows]]), part=part)

    description = {"backbone": "pixels", "preprocessing": f"{'x'.join(map(str, shape))} in [0, 1]"}
    return Source(batches, description=description, backbone="pixels", image_shape=shape)

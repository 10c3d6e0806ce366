"""The one reader of data: a name or a path, as a stream of features."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf, prod
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import interpolate

from fclkit._utils.files import StrPath
from fclkit._utils.limits import check_size
from fclkit.data import named
from fclkit.data.backbones import cache
from fclkit.data.backbones.checkpoints import check_backbone, open_network
from fclkit.data.batches import Batch, Source
from fclkit.data.images import Images, Item, Pictures, decode, is_grey
from fclkit.data.names import NAMES, check_dataset
from fclkit.data.options import Options
from fclkit.data.readers import folders
from fclkit.data.readers.arrays import open_npz
from fclkit.data.slices import Slice
from fclkit.errors import FclkitError

FOR_IMAGES = ("backbone", "preprocessing", "size", "precision", "bits")
FOR_COLUMNS = ("client", "task", "group", "ignore", "keep", "categories")
SIDES = {"digits": 8, "mnist": 28, "cifar10": 32, "cifar100": 32, "tiny-imagenet": 64}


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
    found, root = _read(text, options, labelled, columns)
    is_table = isinstance(found, Source) and found.columns is not None
    if labelled and not is_table and (roles := options.given(*FOR_COLUMNS)):
        raise FclkitError(f"{text} is no table, so it has no use for {roles}. Leave that out.")
    if isinstance(found, Source):
        unused = options.given(*FOR_IMAGES if labelled else ["backbone"])
        notes = (f"{unused} was not used: this file holds features.",) if unused else ()
        return replace(found, notes=found.notes + notes)

    parts = found.parts
    if cut and "train" in parts:
        masks = cut.masks({part: images.labels for part, images in parts.items()})
        parts = {part: images[masks[part]] for part, images in parts.items()}
    if options.bits and root:
        parts = {part: images.with_bits(options.bits) for part, images in parts.items()}
    if backbone == "pixels" or (backbone == "auto" and text in ("digits", "mnist")):
        source = _pixels(parts, options)
    else:
        source = _embedded(parts, text, backbone, options, blocks)

    def batches() -> Iterator[Batch]:
        chunks = ((images, rows) for images in parts.values() for rows in images.chunks())
        for batch, (images, rows) in zip(source.batches(), chunks, strict=True):
            files = root and [Path(str(i)).relative_to(root).as_posix() for i in images.items[rows]]
            yield replace(batch, y=images.labels[rows] if labelled else None, files=files or None)

    return replace(
        source,
        batches=batches,
        notes=tuple(found.notes),
        class_names=found.class_names,
        images={part: images.items for part, images in parts.items()},
    )


def _read(
    text: str, options: Options, labelled: bool, columns: Sequence[str] | None
) -> tuple[Source | Pictures, Path | None]:
    """Features or images, and the folder that holds the images if they are the user's files."""
    file = Path(text)
    if text in NAMES:
        return named.read(text), None
    if file.is_dir():
        return folders.labelled(file, options.label) if labelled else folders.unlabelled(file), file
    if folders.is_image(file) and not labelled:
        return Pictures({"test": Images([file], np.zeros(1))}, None, []), file.parent
    if file.suffix.lower() == ".npz":
        return open_npz(file, labelled), None
    from fclkit.data.readers import tables  # Arrow is slow to import

    if tables.is_table(file):
        return tables.open_table(file, options, labelled, columns), None
    raise FclkitError(
        f"{file} is not a kind of data that is read. Give a folder of class folders (unpack an "
        "archive first), or save it as one of: .npz, .csv, .tsv, .xlsx, .parquet."
    )


def _embedded(
    parts: dict[str, Images], name: str, backbone: str, options: Options, blocks: bool
) -> Source:
    backbone = "resnet18" if backbone == "auto" else backbone
    how = {name: getattr(options, name) for name in ("preprocessing", "size", "precision")}
    network = open_network(backbone, options.device, **how)
    widths, made = network.block_widths if blocks else {}, network.description
    if options.preprocessing == "antialiased" and SIDES.get(name, inf) <= network.side:
        # Nothing shrinks, so the features are those of "stretch", and share its entries.
        made = made | {"preprocessing": str(network.preprocessor._replace(how="bilinear"))}

    def batches() -> Iterator[Batch]:
        for part, images in parts.items():
            for batch in cache.features(images, network, made, bool(widths)):
                yield replace(batch, part=part)

    return Source(
        batches, description=network.description, backbone=network.name, block_widths=widths
    )


def _pixels(parts: dict[str, Images], options: Options) -> Source:
    if options.preprocessing not in ("antialiased", "stretch"):
        raise FclkitError(
            "The backbone is pixels, which has no such preprocessing. Leave that out, or name a "
            "network, as in backbone=resnet18."
        )
    items = [item for images in parts.values() for item in images.items]
    channels = 1 if all(map(is_grey, items)) else 3
    size = (options.size,) * 2 if options.size else decode(items[0]).shape[1:]
    shape = size if channels == 1 else (3, *size)
    check_size(prod(shape))

    def flat(item: Item) -> np.ndarray:
        pixels = decode(item)[:channels]
        if options.size:
            image, smooth = torch.from_numpy(pixels)[None], options.preprocessing != "stretch"
            pixels = interpolate(image, size, mode="bilinear", antialias=smooth)[0].numpy()
        if pixels.shape[1:] != size:
            raise FclkitError(
                f"{item} is {pixels.shape[2]} × {pixels.shape[1]} pixels, but {items[0]} is "
                f"{size[1]} × {size[0]}. Give one size, as in size=32, or use backbone=resnet18."
            )
        return pixels.ravel()

    def batches() -> Iterator[Batch]:
        for part, images in parts.items():
            for rows in images.chunks():
                yield Batch(np.stack([flat(item) for item in images.items[rows]]), part=part)

    description = {"backbone": "pixels", "preprocessing": f"{'x'.join(map(str, shape))} in [0, 1]"}
    return Source(batches, description=description, backbone="pixels", image_shape=shape)

"""The one reader of data: a name or a path, as a stream of features."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf, prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import interpolate

from fclkit._utils import digests
from fclkit._utils.files import StrPath
from fclkit._utils.limits import check_size
from fclkit._utils.wording import counted, listing
from fclkit.data import named
from fclkit.data.backbones import cache
from fclkit.data.backbones.checkpoints import check_backbone, open_network
from fclkit.data.batches import Batch, Source
from fclkit.data.images import Images, Item, Pictures, decode, digest, is_grey, is_image
from fclkit.data.names import NAMES, ON_PIXELS, TABLES, check_dataset
from fclkit.data.options import Options
from fclkit.data.readers import folders
from fclkit.data.readers.arrays import open_npz
from fclkit.data.slices import Slice
from fclkit.errors import FclkitError

FOR_IMAGES = ("backbone", "preprocessing", "size", "precision", "bits")
FOR_COLUMNS = (
    *("header", "text", "image", "part", "domain", "client", "task", "group"),
    *("ignore", "keep", "categories"),
)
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
    features by name, in that order. `cut` applies to images and sentences, which are dear to read.
    """
    name, backbone = check_dataset(path), check_backbone(options.backbone)
    found = _read(name, options, labelled, columns)
    if isinstance(found, Source):
        unused = options.given(*FOR_IMAGES if labelled else ["backbone"])
        notes = (f"{unused} was not used: this file holds features.",) if unused else ()
        return replace(found, notes=found.notes + notes)

    parts, root = found.parts, found.root
    is_text = any(isinstance(item, str) for images in parts.values() for item in images.items[:1])
    uncut = _listing_digest(parts) if cut and name not in NAMES else ""
    if cut and "train" in parts:
        masks = cut.masks({part: images.labels for part, images in parts.items()})
        parts = {part: images[masks[part]] for part, images in parts.items()}
    if options.bits and root and not is_text:
        parts = {part: images.with_bits(options.bits) for part, images in parts.items()}
    if is_text:
        source, root = _encoded(parts, backbone, options), None
    elif backbone == "pixels" or (backbone == "auto" and name in ON_PIXELS):
        source = _pixels(parts, options)
    else:
        source = _embedded(parts, name, backbone, options, blocks)

    def batches() -> Iterator[Batch]:
        chunks = (images[rows] for images in parts.values() for rows in images.chunks())
        for batch, images in zip(source.batches(), chunks, strict=True):
            files = _files(images.items, root) if root else None
            yield replace(
                batch, y=images.labels if labelled else None, files=files, roles=images.roles
            )

    return replace(
        source,
        batches=batches,
        notes=(*found.notes, *source.notes),
        class_names=found.class_names,
        images={part: images.items for part, images in parts.items()},
        is_text=is_text,
        uncut=uncut,
    )


def _listing_digest(parts: dict[str, Images]) -> str:
    """Files count by their names and sizes, since a slice is there to save reading them all."""

    def mark(item: Item) -> object:
        if isinstance(item, Path) and item.is_file():
            return [item.name, item.stat().st_size]
        return digest(item).hex()

    found = {part: [one.labels.tolist(), list(map(mark, one.items))] for part, one in parts.items()}
    return digests.digest(found)


def _files(items: list[Item], root: Path) -> list[str] | None:
    """The images' paths from `root`. Those that a table holds have none."""
    if any(getattr(item, "content", None) for item in items):
        return None
    paths = [Path(str(item)) for item in items]
    return [
        (one.relative_to(root) if one.is_relative_to(root) else one).as_posix() for one in paths
    ]


def _read(
    name: str, options: Options, labelled: bool, columns: Sequence[str] | None
) -> Source | Pictures:
    """Features, or the images or sentences that they are to be made of."""
    path = Path(name)
    if name not in NAMES and path.is_dir():
        return _folder(path, options, labelled, columns)
    if name.lower().endswith(TABLES):
        return _table({path: "train"}, options, labelled, columns)
    _require_no_columns(name, options, labelled)
    if name in NAMES:
        return named.read(name)
    if is_image(path) and not labelled:
        return Pictures({"test": Images([path], np.zeros(1))}, None, (), path.parent)
    if path.suffix.lower() == ".npz":
        return open_npz(path, labelled)
    raise FclkitError(
        f"{path} is not a kind of data that is read. Give a folder of class folders (unpack an "
        "archive first), or save it as one of: .npz, .csv, .tsv, .xlsx, .parquet."
    )


def _folder(
    root: Path, options: Options, labelled: bool, columns: Sequence[str] | None
) -> Source | Pictures:
    """Its class folders; or its tables, if those are the data or list the images' labels."""
    if not labelled:
        return folders.unlabelled(root)
    is_chosen = options.label in ("outer", "inner")
    files = [] if is_chosen else folders.tables(root)
    if files and (options.given("label", *FOR_COLUMNS) or not folders.has_classes(root)):
        parts = folders.table_parts(files)
    elif lists := [path for path in files if _overrules_folders(path, options)]:
        parts = folders.table_parts(lists)
    else:
        _require_no_columns(str(root), options, labelled)
        for path in [] if is_chosen else sorted({*files, *root.glob("*.txt")}):
            from fclkit.data.readers import contents  # Arrow is slow to import

            contents.require_no_other_classes(path, options)
        return folders.labelled(root, options.label)
    found = _table(parts, options, labelled, columns)
    others = listing([path.name for path in files if path not in parts])
    notes = [f"Tables passed over: {others}."] if others else []
    return replace(found, notes=(*found.notes, *notes))


def _overrules_folders(path: Path, options: Options) -> bool:
    """Whether a table lists images of one folder under several labels, so that it is no class."""
    try:
        found = _table({path: "train"}, options)
    except FclkitError:  # it is some other table
        return False
    listed = found.parts.values() if isinstance(found, Pictures) else ()
    pairs = {
        (Path(str(item)).parent, label)
        for images in listed
        for item, label in zip(images.items, images.labels.tolist(), strict=True)
    }
    return len(pairs) > len(dict(pairs))


def _table(
    files: dict[Path, str],
    options: Options,
    labelled: bool = True,
    columns: Sequence[str] | None = None,
) -> Source | Pictures:
    from fclkit.data.readers import contents, features, tables  # Arrow is slow to import

    needed = features.origins(columns or (), options.categories)
    table = tables.open_table(files, options, labelled, needed)
    return contents.contents(table) if table.roles.content else features.features(table, columns)


def _require_no_columns(name: str, options: Options, labelled: bool) -> None:
    if labelled and (given := options.given(*FOR_COLUMNS)):
        raise FclkitError(f"{name} is no table, so it has no use for {given}. Leave that out.")


def _encoded(parts: dict[str, Images], backbone: str, options: Options) -> Source:
    from fclkit.data.backbones.text import open_encoder

    encoder = open_encoder(backbone, options.device, options.precision)
    sentences = [str(item) for images in parts.values() for item in images.items]
    notes = []
    if unused := options.given("preprocessing", "size", "bits"):
        notes.append(f"{unused} was not used: this data holds text.")
    if cut := encoder.count_cut(sentences):
        notes.append(
            f"{cut:,} of {counted(len(sentences), 'sentence')} had more than the encoder's "
            f"{encoder.max_tokens:,} tokens, and {'was' if cut == 1 else 'were'} cut there."
        )
    return replace(_extracted(parts, encoder, encoder.description), notes=tuple(notes))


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
    return replace(_extracted(parts, network, made, bool(widths)), block_widths=widths)


def _extracted(
    parts: dict[str, Images], network: Any, made: dict[str, str], blocks: bool = False
) -> Source:
    def batches() -> Iterator[Batch]:
        for part, images in parts.items():
            for batch in cache.features(images, network, made, blocks):
                yield replace(batch, part=part)

    return Source(batches, description=network.description, backbone=network.name)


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

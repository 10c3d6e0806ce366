"""Features or images in a .npz file, read a few rows at a time."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from fclkit._utils.limits import check_size
from fclkit._utils.wording import listing
from fclkit.data.batches import Batch, Source, batch_rows
from fclkit.data.images import Images, Pictures
from fclkit.data.names import SPLIT
from fclkit.data.screening import require_finite, require_whole
from fclkit.errors import FclkitError

Shape = tuple[int, ...]
KEYS = {  # by spelling, in lower case and by preference
    **{key: key for key in ("train_x", "train_y", "test_x", "test_y", "classes")},
    **{f"{axis}_{part}": f"{part}_{axis}" for part in ("train", "test") for axis in "xy"},
    **{f"{part}_images": f"{part}_x" for part in SPLIT},  # as MedMNIST has them
    **{f"{part}_labels": f"{part}_y" for part in SPLIT},
    **{axis: f"train_{axis}" for axis in "xy"},
}


def open_npz(path: Path, labelled: bool) -> Source | Pictures:
    with _reading(path), ZipFile(path) as archive:
        held = [name.removesuffix(".npy") for name in archive.namelist()]
    spelt = {name.lower(): name for name in sorted(held)}
    keys = {KEYS[spelling]: spelt[spelling] for spelling in reversed(KEYS) if spelling in spelt}
    parts = [part for part in SPLIT if {f"{part}_x", f"{part}_y"} & set(keys)]
    needed = [
        f"{part}_{axis}" for part in parts or ["train"] for axis in ("xy" if labelled else "x")
    ]
    if missing := [key for key in needed if key not in keys]:
        raise FclkitError(
            f"{path} lacks {' and '.join(missing)}; it has: {listing(held)}. Save train_x and "
            "train_y, and if you wish test_x, test_y and classes."
        )
    shapes, types = {}, set()
    for key in needed:
        with _member(path, keys[key], "biuf" if key.endswith("_x") else "biufSU") as member:
            _, shapes[key], _, dtype = member
            types |= {dtype.name} if key.endswith("_x") else set()
    row = _check_shapes(path, shapes, types == {"uint8"})
    labels, names = _labels(path, keys, parts) if labelled else ({}, None)
    others = [name for name in held if name not in keys.values()]
    notes = [f"These arrays were passed over: {listing(others)}."] if others else []
    parts = [part for part in parts if shapes[f"{part}_x"][0]]

    def batches() -> Iterator[Batch]:
        step = batch_rows(row[0])
        for part in parts:
            with _unpacked(path, name := keys[f"{part}_x"]) as mapped:
                for start in range(0, shapes[f"{part}_x"][0], step):
                    x = mapped()[
                        start : start + step
                    ]  # mapped anew, so that no rows stay in memory
                    is_single = np.can_cast(x.dtype, np.float32)
                    x = np.array(x, np.float32 if is_single else np.float64, order="C")
                    require_finite(x, f"{path}: {name}", start)
                    y = labels[part][start : start + step] if labelled else None
                    yield Batch(x, y, part=part)

    if len(row) == 1:
        return Source(batches, notes=tuple(notes), class_names=names)
    found = {}
    for part in parts:
        with _unpacked(path, keys[f"{part}_x"]) as mapped:
            pixels = np.asarray(mapped()[..., 0] if row[2:] == (1,) else mapped())
        found[part] = Images(list(pixels), labels.get(part, np.zeros(len(pixels))))
    return Pictures(found, names, notes)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FclkitError:
        raise
    except Exception as error:  # those of zipfile and of NumPy's header parser share no base
        raise FclkitError(
            f"Could not read {path} as a .npz file ({error}). Copy it again, or save it again "
            "with numpy.savez."
        ) from error


@contextmanager
def _member(
    path: Path, name: str, kinds: str = "biufSU"
) -> Iterator[tuple[IO[bytes], Shape, bool, np.dtype]]:
    """An array's bytes, its shape, whether it is stored column by column, and its type."""
    with _reading(path), ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, by_column, dtype = header(file)
        if dtype.kind not in kinds:
            raise FclkitError(
                f"{path}: {name} has the type {dtype}, which is not read. "
                f"Save it as numpy.asarray({name}, dtype={'str' if 'U' in kinds else 'float'})."
            )
        yield file, shape, by_column, dtype


@contextmanager
def _unpacked(path: Path, name: str) -> Iterator[Callable[[], np.ndarray]]:
    """A function that maps an array from a temporary file, since it may not fit in memory."""
    with _member(path, name) as (file, shape, by_column, dtype), TemporaryFile() as spool:
        shutil.copyfileobj(file, spool)
        yield partial(np.memmap, spool, dtype, "r", 0, shape, "F" if by_column else "C")


def _labels(
    path: Path, keys: dict[str, str], parts: list[str]
) -> tuple[dict[str, np.ndarray], tuple[str, ...] | None]:
    """Each part's labels, and the name of each integer label if `classes` gives those."""

    def read(key: str) -> np.ndarray:
        with _member(path, keys[key]) as (file, _, _, dtype):
            values = np.frombuffer(file.read(), dtype)
            return np.char.decode(values, "utf-8") if dtype.kind == "S" else values

    labels = {part: read(f"{part}_y") for part in parts}
    for part, y in labels.items():
        require_whole(y, f"{path}: {keys[f'{part}_y']}")
        labels[part] = y.astype(str if y.dtype.kind in "bU" else np.int64)
    every = np.concatenate(list(labels.values()))
    if "classes" not in keys or every.dtype.kind == "U":
        return labels, None
    classes = read("classes")
    if classes.dtype.kind in "iuf" and np.isin(every, classes).all():  # as np.unique lists them
        return labels, None
    if len(wrong := every[(every < 0) | (every >= len(classes))]):
        raise FclkitError(
            f"{path} has the label {wrong[0]}. With {len(classes)} names in classes, labels must "
            f"be 0 to {len(classes) - 1}."
        )
    return labels, tuple(classes.astype(str).tolist())


def _check_shapes(path: Path, shapes: dict[str, Shape], holds_bytes: bool) -> Shape:
    """The shape of a row, which all parts share."""
    row, *others = {shape[1:] for key, shape in shapes.items() if key.endswith("_x")}
    pairs = [(shapes[f"{key[:-1]}x"], y) for key, y in shapes.items() if key.endswith("_y")]
    found = ", ".join(f"{key} is {shape}" for key, shape in shapes.items())
    if any(len(y) == 2 and y[1] > 1 for _, y in pairs):
        raise FclkitError(
            f"{path}: {found}. Labels of several columns are multi-label, and a row can have "
            "only one class here. Save one column, or for one-hot labels their argmax."
        )
    is_image = holds_bytes and len(row) > 1 and row[2:] in ((), (1,), (3,))
    labels_fit = all(y in (x[:1], (*x[:1], 1)) for x, y in pairs)
    if others or not (len(row) == 1 or is_image) or not all(row) or not labels_fit:
        raise FclkitError(
            f"{path}: {found}. Features must be (rows, width), and images uint8 of (rows, height, "
            "width) or (rows, height, width, 3). All parts need one shape, and one label a row."
        )
    if not any(shape[0] for shape in shapes.values()):
        raise FclkitError(f"{path} has no rows. Check what was saved.")
    if not is_image:
        check_size(row[0])
    return row

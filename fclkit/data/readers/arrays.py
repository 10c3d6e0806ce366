"""Features or images in a .npz file, read a few rows at a time."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from math import prod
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
from fclkit.errors import FclkitError

Shape = tuple[int, ...]
PARTS = ("train", "val", "test")
KEYS = {  # by spelling, in lower case and by preference
    **{key: key for key in ("train_x", "train_y", "test_x", "test_y", "classes")},
    **{f"{axis}_{part}": f"{part}_{axis}" for part in ("train", "test") for axis in "xy"},
    **{f"{part}_images": f"{part}_x" for part in PARTS},  # as MedMNIST has them
    **{f"{part}_labels": f"{part}_y" for part in PARTS},
    **{axis: f"train_{axis}" for axis in "xy"},
}


def open_npz(path: Path, labelled: bool) -> Source | Pictures:
    with _opened(path) as archive:
        held, keys = _held(archive), _keys(archive)
        parts = [part for part in PARTS if {f"{part}_x", f"{part}_y"} & set(keys)]
        needed = [f"{part}_{axis}" for part in parts or ["train"] for axis in "xy"[: 1 + labelled]]
        if missing := [key for key in needed if key not in keys]:
            raise FclkitError(
                f"{path} lacks {' and '.join(missing)}; it has: {listing(held)}. Save train_x and "
                "train_y, and if you wish test_x, test_y and classes."
            )
        shapes = {key: _shape(path, archive, key) for key in needed}
        row = _check_shapes(path, shapes, _holds_bytes(archive, parts))
        names = _class_names(path, archive, parts) if labelled and "classes" in keys else None
    others = [name for name in held if name not in keys.values()]
    notes = [f"These arrays were passed over: {listing(others)}."] if others else []

    def labels(archive: ZipFile, part: str, step: int) -> Iterator[np.ndarray]:
        for index, y in enumerate(_rows(archive, f"{part}_y", step)):
            yield _labels(y.ravel(), names, f"{path}: {keys[f'{part}_y']}", index * step)

    def images(archive: ZipFile, part: str) -> Images:
        pixels = _mapped(archive, f"{part}_x")
        y = next(labels(archive, part, len(pixels))) if labelled else np.zeros(len(pixels))
        return Images(list(pixels[..., 0] if row[2:] == (1,) else pixels), y)

    def batches() -> Iterator[Batch]:
        step = batch_rows(row[0])
        with _opened(path) as archive:
            for part in parts:
                xs = _rows(archive, f"{part}_x", step)
                ys = labels(archive, part, step) if labelled else repeat(None)
                for index, (x, y) in enumerate(zip(xs, ys, strict=labelled)):
                    x = _features(x, f"{path}: {keys[f'{part}_x']}", index * step)
                    yield Batch(x, y, part=part)

    if len(row) == 1:
        return Source(batches, notes=tuple(notes), class_names=names)
    with _opened(path) as archive:
        found = {part: images(archive, part) for part in parts if shapes[f"{part}_x"][0]}
    if "val" in found and "test" not in found:
        found["test"] = found.pop("val")
    return Pictures(found, names, notes)


@contextmanager
def _opened(path: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(path) as archive:
            yield archive
    except FclkitError:
        raise
    except Exception as error:  # those of zipfile and of NumPy's header parser share no base
        raise FclkitError(
            f"Could not read {path} as a .npz file ({error}). Copy it again, or save it again "
            "with numpy.savez."
        ) from error


def _held(archive: ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist()]


def _keys(archive: ZipFile) -> dict[str, str]:
    """What the file calls each array that is read."""
    spelt = {name.lower(): name for name in sorted(_held(archive))}
    return {KEYS[spelling]: spelt[spelling] for spelling in reversed(KEYS) if spelling in spelt}


def _array(archive: ZipFile, key: str) -> IO[bytes]:
    return archive.open(f"{_keys(archive)[key]}.npy")


def _class_names(path: Path, archive: ZipFile, parts: list[str]) -> tuple[str, ...] | None:
    """Names by integer label, or None if `classes` only lists the labels, as np.unique does."""
    _shape(path, archive, "classes")
    with _array(archive, "classes") as file:
        classes = npy.read_array(file).ravel()
    is_list = classes.dtype.kind in "iuf"
    for part in parts:
        for y in _rows(archive, f"{part}_y", batch_rows(1)):
            if y.dtype.kind in "bSU":
                return None
            is_list = is_list and bool(np.isin(y, classes).all())
    return None if is_list else tuple(_text(classes).tolist())


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)


def _shape(path: Path, archive: ZipFile, key: str) -> tuple[int, ...]:
    with _array(archive, key) as file:
        shape, _, dtype = _header(file)
    kinds, mend = ("biuf", "float") if key.endswith("_x") else ("biufSU", "str")
    if dtype.kind not in kinds:
        raise FclkitError(
            f"{path}: {key} has the type {dtype}, which is not read. "
            f"Save it as numpy.asarray({key}, dtype={mend})."
        )
    return shape


def _holds_bytes(archive: ZipFile, parts: list[str]) -> bool:
    with _array(archive, f"{parts[0]}_x") as file:
        return _header(file)[2] == np.uint8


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


def _mapped(archive: ZipFile, key: str) -> np.ndarray:
    """Unpacked to a temporary file, since images may not fit in memory."""
    with _array(archive, key) as file, TemporaryFile() as spool:
        shape, by_column, dtype = _header(file)
        shutil.copyfileobj(file, spool)
        return np.asarray(np.memmap(spool, dtype, "r", 0, shape, "F" if by_column else "C"))


def _rows(archive: ZipFile, key: str, step: int) -> Iterator[np.ndarray]:
    with _array(archive, key) as file:
        (count, *rest), by_column, dtype = _header(file)
        shapes = ((at, (min(step, count - at), *rest)) for at in range(0, count, step))
        size = dtype.itemsize
        if not by_column:
            for _, shape in shapes:
                yield np.frombuffer(file.read(size * prod(shape)), dtype).reshape(shape)
            return
        # As pandas gives them. A row is spread over the whole array, and a zip file seeks slowly.
        with TemporaryFile() as spool:
            shutil.copyfileobj(file, spool)
            for at, shape in shapes:
                pieces = []
                for column in range(prod(rest)):
                    spool.seek(size * (column * count + at))
                    pieces.append(spool.read(size * shape[0]))
                yield np.frombuffer(b"".join(pieces), dtype).reshape(shape, order="F")


def _features(x: np.ndarray, where: str, start: int) -> np.ndarray:
    x = x.astype(np.float32 if np.can_cast(x.dtype, np.float32) else np.float64, order="C")
    if not np.isfinite(x).all():
        row, column = np.argwhere(~np.isfinite(x))[0]
        raise FclkitError(
            f"{where}[{start + row}, {column}] is {x[row, column]}. Fill it in, or remove the row."
        )
    return x


def _text(array: np.ndarray) -> np.ndarray:
    return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array.astype(str)


def _labels(y: np.ndarray, names: tuple[str, ...] | None, where: str, start: int) -> np.ndarray:
    if y.dtype.kind in "bSU":
        return _text(y)
    with np.errstate(invalid="ignore"):
        whole = y.astype(np.int64)
    wrong, rule = whole != y, "Labels must be whole numbers or text."
    if names is not None and not wrong.any():
        wrong = (whole < 0) | (whole >= len(names))
        rule = f"With {len(names)} names in classes, labels must be 0 to {len(names) - 1}."
    if wrong.any():
        raise FclkitError(f"{where}[{start + wrong.argmax()}] is {y[wrong.argmax()]}. {rule}")
    return whole

"""Features in a .npz file, read a few rows at a time."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from math import prod
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from fclkit.data.batches import Batch, Source, batch_rows, listing
from fclkit.errors import FclkitError
from fclkit.rules import check_size

KEYS = ("train_x", "train_y", "test_x", "test_y", "classes")


def open_npz(path: Path, labelled: bool) -> Source:
    with _opened(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
        parts = [part for part in ("train", "test") if {f"{part}_x", f"{part}_y"} & set(keys)]
        needed = [f"{part}_{axis}" for part in parts or ["train"] for axis in "xy"[: 1 + labelled]]
        if missing := [key for key in needed if key not in keys]:
            raise FclkitError(
                f"{path} lacks {' and '.join(missing)}; it has: {listing(keys)}. Save train_x and "
                "train_y, and if you wish test_x, test_y and classes."
            )
        shapes = {key: _shape(path, archive, key) for key in needed}
        width = _check_shapes(path, shapes)
        names = None
        if labelled and "classes" in keys:
            _shape(path, archive, "classes")
            with archive.open("classes.npy") as file:
                names = tuple(_text(npy.read_array(file)).ravel().tolist())

    def batches() -> Iterator[Batch]:
        step = batch_rows(width)
        with _opened(path) as archive:
            for part in parts:
                xs = _rows(archive, f"{part}_x", step)
                ys = _rows(archive, f"{part}_y", step) if labelled else repeat(None)
                for index, (x, y) in enumerate(zip(xs, ys, strict=labelled)):
                    x = _features(x, f"{path}: {part}_x", index * step)
                    if y is not None:
                        y = _labels(y.ravel(), names, f"{path}: {part}_y", index * step)
                    yield Batch(x, y, part=part)

    others = [key for key in keys if key not in KEYS]
    notes = (f"These arrays were passed over: {listing(others)}.",) if others else ()
    return Source(batches, notes=notes, class_names=names)


@contextmanager
def _opened(path: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(path) as archive:
            yield archive
    except FclkitError:
        raise
    except (OSError, EOFError, KeyError, ValueError, BadZipFile, zlib.error) as error:
        raise FclkitError(
            f"Could not read {path} as a .npz file ({error}). Copy it again, or save it again "
            "with numpy.savez."
        ) from error


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)


def _shape(path: Path, archive: ZipFile, key: str) -> tuple[int, ...]:
    with archive.open(f"{key}.npy") as file:
        shape, _, dtype = _header(file)
    kinds, mend = ("biuf", "float") if key.endswith("_x") else ("biufSU", "str")
    if dtype.kind not in kinds:
        raise FclkitError(
            f"{path}: {key} has the type {dtype}, which is not read. "
            f"Save it as numpy.asarray({key}, dtype={mend})."
        )
    return shape


def _check_shapes(path: Path, shapes: dict[str, tuple[int, ...]]) -> int:
    """The width that all parts share."""
    widths = {shape[1:] for key, shape in shapes.items() if key.endswith("_x")}
    width = widths.pop()
    labels_fit = all(
        shape in (shapes[f"{key[:-1]}x"][:1], (*shapes[f"{key[:-1]}x"][:1], 1))
        for key, shape in shapes.items()
        if key.endswith("_y")
    )
    if widths or len(width) != 1 or not width[0] or not labels_fit:
        found = ", ".join(f"{key} is {shape}" for key, shape in shapes.items())
        raise FclkitError(
            f"{path}: {found}. Features must be (rows, width), of one width, with one label a row."
        )
    if not any(shape[0] for shape in shapes.values()):
        raise FclkitError(f"{path} has no rows. Check what was saved.")
    check_size(width[0])
    return width[0]


def _rows(archive: ZipFile, key: str, step: int) -> Iterator[np.ndarray]:
    with archive.open(f"{key}.npy") as file:
        (count, *rest), by_column, dtype = _header(file)
        if by_column:  # as pandas gives them; a row is then spread over the whole file
            whole = np.frombuffer(file.read(), dtype).reshape((count, *rest), order="F")
            yield from (whole[at : at + step] for at in range(0, count, step))
            return
        for at in range(0, count, step):
            shape = (min(step, count - at), *rest)
            yield np.frombuffer(file.read(dtype.itemsize * prod(shape)), dtype).reshape(shape)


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
